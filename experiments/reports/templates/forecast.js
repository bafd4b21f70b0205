// The forecast page: a grid of sectors by time ahead, for any of the recent minutes.

const { sectors: SECTORS, horizons_min: HORIZONS_MIN } = DATA;
const SECTOR_INDICES = [...SECTORS.keys()];
const FLIGHT_COLUMNS = ["Flight", "Chance inside", "Entry", "Share of load", "Measure"];
// Maps a minute, then "sector-horizon_min", to the `advice` and `flights` of a warning.
let flightsByMinute;
// The fields of forecast_history.History, flattened, and the index in them of each minute.
let columns, indexByMinute;
// What the reader chose. Without a `minute` the page follows the latest, and without a `sector` the first row.
const view = { minute: null, sector: null, horizon_min: HORIZONS_MIN.findLast((n) => n <= 15) ?? HORIZONS_MIN[0], filter: "", ...history.state?.view };

const getMinute = () => (indexByMinute.has(view.minute) ? view.minute : columns.minutes.at(-1));
const isWarning = (forecast) => forecast?.percent >= DATA.warning_percent;
const formatPercent = (percent) => (percent < 1 ? "<1%" : percent > 99 ? ">99%" : `${percent}%`);
const createElement = (tag, className, ...children) => Object.assign(createHtml(tag, ...children), { className });
const listMinutes = (first, last) => Array.from({ length: last - first + 1 }, (_, n) => first + n);

// Returns what was observed in `sector` in `minute`, or null.
function getObservation(minute, sector) {
  const at = indexByMinute.get(minute) * SECTORS.length + sector;
  if (!(columns.observed_load[at] >= 0)) return null;
  return { aircraft: columns.observed_aircraft[at], load: columns.observed_load[at] / 100, causes: DATA.cause_names[columns.causes[at]] };
}

// Returns the forecast made in `minute` for `sector` at the horizon with index `h`, or null.
function getForecast(minute, h, sector) {
  const at = (indexByMinute.get(minute) * HORIZONS_MIN.length + h) * SECTORS.length + sector;
  if (!(columns.load[at] >= 0)) return null;
  const { aircraft, low, high, load, percent } = columns;
  return { aircraft: aircraft[at] / 10, low: low[at], high: high[at], load: load[at] / 100, percent: percent[at], horizon_min: HORIZONS_MIN[h] };
}

// Returns a row for each sector: the earliest warnings, then present overloads, then by chance and load.
function listRows(minute) {
  const rows = SECTOR_INDICES.map((sector) => {
    const forecasts = HORIZONS_MIN.map((_, h) => getForecast(minute, h, sector));
    const [percent, load] = ["percent", "load"].map((name) => Math.max(...forecasts.map((forecast) => forecast?.[name] ?? -1)));
    return { sector, now: getObservation(minute, sector), forecasts, warning: forecasts.find(isWarning), percent, load };
  });
  const getRank = ({ warning, now }) => warning?.horizon_min ?? (now?.causes ? 1e4 : 1e5);
  return rows.sort((a, b) => getRank(a) - getRank(b) || b.percent - a.percent || b.load - a.load);
}

function createCell(record, missingText) {
  if (!record) return createElement("td", "cell level0", missingText);
  const { aircraft, low, high, load, percent, causes } = record;
  const level = 1 + [0.34, 0.67, 1].filter((cut) => load >= cut).length;
  const isAlert = isWarning(record) || causes;
  const chance = percent === undefined ? causes && "overload" : formatPercent(percent);
  return createElement(
    "td",
    `cell level${level}${isAlert ? " warning" : ""}`,
    createHtml("div", createHtml("span", createHtml("b", Math.round(aircraft)), low === undefined ? " aircraft" : ` (${low}–${high})`)),
    createHtml("div", createHtml("span", `load ${load.toFixed(2)}`), createElement("span", "chance", chance)),
  );
}

// Returns a row with the advice and flights of the warning for `sector` at `horizon_min`; "" without them.
function createAdviceRow(minute, sector, horizon_min) {
  const key = `${sector}-${horizon_min}`;
  const { advice, flights } = flightsByMinute[minute]?.[key] ?? {};
  if (!flights) return "";
  const createRow = (tag, cells) => createHtml("tr", ...cells.map((cell) => createHtml(tag, cell)));
  const names = flights.slice(0, 3).map(([name]) => name).join(", ");
  const summary = createHtml(
    "summary",
    createHtml("b", `${formatClock(60 * (minute + horizon_min))} `),
    `Advice: ${advice} `.replace("Advice: none:", "No measure:"),
    createElement("span", "muted", flights.length ? `(${flights.length} tracked, led by ${names})` : "(no tracked flight)"),
  );
  const table = flights.length ? createHtml("table", createRow("th", FLIGHT_COLUMNS), ...flights.map((cells) => createRow("td", cells))) : "";
  const details = Object.assign(createHtml("details", summary, table), { id: `flights-${key}`, open: getElement(`flights-${key}`)?.open });
  return createElement("tr", "advice", createHtml("td"), Object.assign(createHtml("td", details), { colSpan: 1 + HORIZONS_MIN.length }));
}

function createRowGroup({ sector, now, forecasts }, minute, selectedSector) {
  const link = Object.assign(createHtml("a", SECTORS[sector]), { href: "#", id: `sector-${sector}` });
  link.dataset.sector = sector;
  const cells = [createCell(now, "not observed"), ...forecasts.map((forecast) => createCell(forecast, "no forecast"))];
  const advice = forecasts.filter(isWarning).map(({ horizon_min }) => createAdviceRow(minute, sector, horizon_min));
  return createElement("tbody", sector === selectedSector ? "selected" : "", createHtml("tr", createHtml("th", link), ...cells), ...advice);
}

function describeOutlook(rows, minute) {
  const [{ sector, warning }] = rows;
  const known = rows.filter(({ percent }) => percent >= 0);
  if (!known.length) return "No forecast: no sector is observed in this minute.";
  const unknownText = known.length < rows.length ? ` No forecast for ${rows.length - known.length} of ${rows.length} sectors.` : "";
  if (warning) {
    const time = formatClock(60 * (minute + warning.horizon_min));
    const otherCount = rows.filter((row) => row.warning).length - 1;
    return `Overload likely in ${SECTORS[sector]} at ${time} (${formatPercent(warning.percent)})${otherCount ? `, and in ${otherCount} more` : ""}.${unknownText}`;
  }
  const highest = known.reduce((best, row) => (row.percent > best.percent ? row : best));
  const chanceText = highest.percent ? ` The highest chance of overload is ${highest.percent}%, in ${SECTORS[highest.sector]}.` : "";
  return `No warning up to ${formatClock(60 * (minute + HORIZONS_MIN.at(-1)))}.${chanceText}${unknownText}`;
}

function drawGrid(rows, minute, selectedSector) {
  const createHeading = (text, at) => createHtml("th", `${text} `, createHtml("small", formatClock(60 * at)));
  const headings = [createHtml("th", "Sector"), createHeading("Now", minute), ...HORIZONS_MIN.map((n) => createHeading(`+${n}\u00a0min`, minute + n))];
  const shown = rows.filter(({ sector }) => SECTORS[sector].toLowerCase().includes(view.filter.trim().toLowerCase()));
  getElement("grid").replaceChildren(createHtml("thead", createHtml("tr", ...headings)), ...shown.map((row) => createRowGroup(row, minute, selectedSector)));
}

function drawOutlook(minute, sector) {
  const [first, last] = [minute - Math.max(HORIZONS_MIN.at(-1), 15), minute + HORIZONS_MIN.at(-1)];
  const now = getObservation(minute, sector);
  const forecasts = [[minute, now && { ...now, low: now.aircraft, high: now.aircraft }], ...HORIZONS_MIN.map((n, h) => [minute + n, getForecast(minute, h, sector)])];
  const observations = listMinutes(first, last).map((at) => [at, getObservation(at, sector)]);
  getElement("outlook-title").textContent = `Outlook for ${SECTORS[sector]}`;
  drawCharts(getElement("outlook"), 3, sector, observations, forecasts, { first, last, now: minute, hasDots: true });
}

function drawTrackRecord(minute, sector) {
  const h = Math.max(HORIZONS_MIN.indexOf(view.horizon_min), 0);
  const [first, last] = [columns.minutes[0], columns.minutes.at(-1) + HORIZONS_MIN[h]];
  const minutes = listMinutes(first, last);
  getElement("horizon").selectedIndex = h;
  getElement("track-record-title").textContent = `${SECTORS[sector]}: forecasts ${HORIZONS_MIN[h]} minutes ahead, and what followed`;
  const observations = minutes.map((at) => [at, getObservation(at, sector)]);
  const forecasts = minutes.map((at) => [at, getForecast(at - HORIZONS_MIN[h], h, sector)]);
  drawCharts(getElement("track-record"), 1, sector, observations, forecasts, { first, last, now: minute });
}

// Returns the first minute of the nearest run of minutes with a warning, in `direction` (1 or -1) from the minute shown.
function findWarningMinute(direction) {
  const size = HORIZONS_MIN.length * SECTORS.length;
  const hasWarning = (index) => index >= 0 && columns.percent.subarray(index * size, (index + 1) * size).some((percent) => percent >= DATA.warning_percent);
  for (let index = indexByMinute.get(getMinute()) + direction; index in columns.minutes; index += direction) {
    if (hasWarning(index) && !hasWarning(index - 1)) return columns.minutes[index];
  }
}

function updateView(changes) {
  Object.assign(view, changes);
  if (view.minute === columns.minutes.at(-1)) view.minute = null;
  const minute = getMinute();
  const rows = listRows(minute);
  const sector = SECTORS.includes(view.sector) ? SECTORS.indexOf(view.sector) : rows[0].sector;
  const warningCount = rows.filter((row) => row.warning).length;
  const isLatest = minute === columns.minutes.at(-1);
  getElement("made").textContent = `Made at ${formatIsoTime(60 * minute).slice(0, 16).replace("T", " ")} UTC${isLatest ? "" : ": not the latest forecast"}`;
  getElement("made").className = isLatest ? "muted" : "missed";
  getElement("warning-count").textContent = warningCount;
  getElement("warning-noun").textContent = `sector${warningCount === 1 ? "" : "s"} with a warning`;
  getElement("headline").textContent = describeOutlook(rows, minute);
  getElement("minute-slider").value = indexByMinute.get(minute);
  getElement("latest").disabled = isLatest;
  getElement("previous-warning").disabled = !findWarningMinute(-1);
  getElement("next-warning").disabled = !findWarningMinute(1);
  drawGrid(rows, minute, sector);
  drawOutlook(minute, sector);
  drawTrackRecord(minute, sector);
  saveView(() => view);
}

function followLink(event) {
  const link = event.target.closest("a[data-sector]");
  if (!link) return;
  event.preventDefault();
  const { sector, minute } = link.dataset;
  const isInGrid = link.closest("#grid");
  updateView({ sector: SECTORS[sector], ...(minute && { minute: Number(minute), filter: (getElement("filter").value = "") }) });
  if (isInGrid) {
    getElement(link.id).focus({ preventScroll: true });
    getElement("outlook").scrollIntoView({ block: "nearest" });
  } else if (minute) {
    getElement(`sector-${sector}`).scrollIntoView({ block: "center" });
    scrollTo(0, 0);
  } else getElement("track-record-title").scrollIntoView();
}

startPage(DATA.packed, (unpacked) => {
  [columns, flightsByMinute] = [unpacked.history, unpacked.flights];
  indexByMinute = new Map([...columns.minutes].map((minute, index) => [minute, index]));
  Object.assign(getElement("filter"), { hidden: SECTORS.length <= 4, value: view.filter, oninput: ({ target }) => updateView({ filter: target.value }) });
  Object.assign(getElement("minute-slider"), { max: columns.minutes.length - 1, oninput: ({ target }) => updateView({ minute: columns.minutes[target.value] }) });
  getElement("grid").style.setProperty("--columns", 2 + HORIZONS_MIN.length);
  getElement("horizon").append(...HORIZONS_MIN.map((n) => new Option(`${n} minutes ahead`)));
  getElement("horizon").addEventListener("change", ({ target }) => updateView({ horizon_min: HORIZONS_MIN[target.selectedIndex] }));
  getElement("previous-warning").addEventListener("click", () => updateView({ minute: findWarningMinute(-1) }));
  getElement("next-warning").addEventListener("click", () => updateView({ minute: findWarningMinute(1) }));
  getElement("latest").addEventListener("click", () => updateView({ minute: null }));
  document.addEventListener("click", followLink);
  addEventListener("resize", () => updateView({}));
  updateView({});
});
