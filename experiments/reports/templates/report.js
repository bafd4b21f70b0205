// The rating report: keeps the chart, the replay and the rating panel on the same sector and minute.

const COUNT_LABELS = {
  aircraft: "aircraft",
  entries: "entries",
  dynamic_density: "dynamic density",
  climbing: "climbing",
  descending: "descending",
  converging_pairs: "converging pairs",
};

const radar = new Radar({ speed: 90, step_s: 60, onShow: showRating });
const timelines = new Timelines(showMinute);
// [first_s, last_s] of each day.
let days;
let shownDay;
let shownMinute;
let isPointerInput = false;

const getView = () => [radar.sector, radar.minute_s];
const isValidView = (view) => MINUTES.has(view?.[0]) && view[1] >= days[0][0] && view[1] <= days.at(-1)[1];

// A recording of at most 30 hours counts as one day.
function listDays() {
  const times_s = [...MINUTES.values().next().value.keys()];
  if (times_s.at(-1) - times_s[0] <= 30 * 3600) return [[times_s[0], times_s.at(-1)]];
  return [...Map.groupBy(times_s, (time_s) => Math.floor(time_s / 86400)).values()].map((day) => [day[0], day.at(-1)]);
}

// Returns `scene` with the inverse of replay.encode_scene_differences applied.
function decodeScene(scene) {
  const { flight, sector, counts } = scene;
  const [columns, planeColumns] = [[scene.callsign.codes, scene.flight_level, scene.trend], [scene.x_tenth_nm, scene.y_tenth_nm, scene.vx_kt, scene.vy_kt, scene.concern]];
  const [rowByFlight, rowBySectorFlight] = [1, sector.texts.length].map((count) => new Int32Array(count * flight.texts.length).fill(-1));
  const addPrevious = (rowByKey, key, row, arrays) => {
    const previous = rowByKey[key];
    if (previous >= 0) for (const values of arrays) values[row] += values[previous];
    rowByKey[key] = row;
  };
  let row = 0;
  counts.forEach((count, index) => {
    for (const end = row + count; row < end; row++) {
      addPrevious(rowByFlight, flight.codes[row], row, columns);
      addPrevious(rowBySectorFlight, sector.codes[index] * flight.texts.length + flight.codes[row], row, planeColumns);
    }
  });
  return scene;
}

function showMinute(sector, time_s) {
  const day = days.findLastIndex(([first_s]) => first_s <= time_s);
  getElement("sector").value = sector;
  getElement("day").selectedIndex = day;
  radar.load(sector, ...days[day], 60);
  if (day !== shownDay) timelines.draw(...days[day], getElement("filter").value.trim());
  shownDay = day;
  radar.seek(time_s);
}

function redrawTimelines() {
  timelines.draw(...days[shownDay], getElement("filter").value.trim());
  showRating();
}

function showRating() {
  timelines.select(radar.sector, radar.minute_s);
  getElement("minute").textContent = `${formatClock(radar.minute_s)} UTC`;
  const minute = MINUTES.get(radar.sector).get(radar.minute_s);
  if (minute === shownMinute) return;
  shownMinute = minute;
  saveView(getView);
  const getField = (name) => getRating(minute, name);
  const [level, low, high] = ["level", "level_low", "level_high"].map(getField);
  applyLevelColor(getElement("level"), level, DATA.num_levels);
  getElement("level").textContent = level ? `Level ${level}` : (getField("source") ?? "no data");
  // Round down, so that a load below 1 never reads as 1.00.
  const load = (Math.floor(100 * getField("load") + 1e-4) / 100).toFixed(2);
  getElement("load").textContent = getField("load") === null ? "" : `load ${load}`;
  getElement("range").textContent = low < high ? `likely range ${low} to ${high}` : "";
  getElement("overload").hidden = !getField("overload");
  getElement("overload").textContent = `Overload: ${getField("overload")?.replaceAll("+", ", ").replaceAll("_", " ")}`;
  getElement("unfamiliar").hidden = !getField("unfamiliar");
  getElement("unfamiliar").textContent = `Unlike the model's training traffic in: ${getField("unfamiliar")}.`;
  const levels = getField("p1") === null ? [] : Array.from({ length: DATA.num_levels }, (_, n) => n + 1);
  getElement("probabilities").replaceChildren(
    ...levels.map((n) => {
      const bar = applyLevelColor(createHtml("i"), n, DATA.num_levels);
      bar.style.width = `${100 * getField(`p${n}`)}%`;
      return createHtml("div", createHtml("span", n), bar, createHtml("span", `${Math.round(100 * getField(`p${n}`))}%`));
    }),
  );
  getElement("counts").replaceChildren(
    ...Object.entries(COUNT_LABELS).map(([name, label]) => createHtml("div", createHtml("dt", label), createHtml("dd", getField(name) ?? "–"))),
  );
  const drivers = (minute?.drivers ?? []).map((row) => createHtml("span", getCell(minute.scene.callsign, row)));
  getElement("reasons").hidden = !level || !("why" in minute.scene.rated) || AIRSPACES.get(radar.sector).omits_traffic;
  getElement("drivers").replaceChildren(...(drivers.length ? drivers : ["No aircraft stands out."]));
  getElement("why").replaceChildren(...(getField("why") ?? "").split("; ").filter(Boolean).map((line) => createHtml("li", line)));
}

// Returns the first sector and the time of its highest level; ties go to the highest load.
function findBusiestMinute() {
  const getScore = (minute) => 1e6 * getRating(minute, "level") + getRating(minute, "load");
  const [sector, minutes] = MINUTES.entries().next().value;
  return [sector, [...minutes.values()].reduce((best, minute) => (getScore(minute) > getScore(best) ? minute : best)).time_s];
}

startPage(DATA.scenes, (scenes) => {
  scenes.map(decodeScene).forEach(addScene);
  days = listDays();
  applyLevelColors(DATA.num_levels);
  getElement("sector").append(...[...MINUTES.keys()].sort().map((name) => new Option(name, name)));
  getElement("sector").addEventListener("change", ({ target }) => showMinute(target.value, radar.minute_s));
  getElement("day").append(...days.map(([first_s]) => new Option(formatIsoTime(first_s).slice(0, 10))));
  getElement("day").hidden = days.length === 1;
  getElement("day").addEventListener("change", ({ target }) => showMinute(radar.sector, days[target.selectedIndex][0]));
  getElement("filter").hidden = MINUTES.size <= 4;
  getElement("filter").addEventListener("input", redrawTimelines);
  for (const link of document.querySelectorAll("a[data-sector]")) {
    link.addEventListener("click", (event) => {
      event.preventDefault();
      const view = [link.dataset.sector, Number(link.dataset.time ?? radar.minute_s)];
      history.replaceState({ view: getView() }, "");
      history.pushState({ view }, "");
      showMinute(...view);
      window.scrollTo(0, 0);
    });
  }
  window.addEventListener("popstate", ({ state }) => isValidView(state?.view) && showMinute(...state.view));
  // A list that was used with a pointer releases the focus, so that the up and down keys scroll the page.
  document.addEventListener("pointerdown", () => (isPointerInput = true));
  document.addEventListener("change", ({ target }) => isPointerInput && target.matches("select") && target.blur());
  document.addEventListener("keydown", (event) => {
    isPointerInput = false;
    const stepCount = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!stepCount || event.altKey || event.metaKey || event.target === getElement("filter")) return;
    event.preventDefault();
    radar.step(stepCount);
  });
  showMinute(...(isValidView(history.state?.view) ? history.state.view : findBusiestMinute()));
  window.addEventListener("resize", redrawTimelines);
  // After Back, a browser may restore or reset the form controls once the script has run.
  window.addEventListener("pageshow", () => showMinute(radar.sector, radar.time_s));
});
