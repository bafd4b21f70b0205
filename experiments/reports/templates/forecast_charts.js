// The forecast page's charts. A series is a list of [minute, value], with null for an unknown value.

const CHART = { height: 150, left: 34, right: 16, top: 22, bottom: 18 };

// Returns the parts of `series` that have no unknown value.
function splitSeries(series) {
  const parts = [[]];
  for (const point of series) point[1] === null ? parts.push([]) : parts.at(-1).push(point);
  return parts.filter((part) => part.length);
}

// Returns a chart of the minutes `first` to `last`, which is `width` pixels wide. `limit` is 0 for
// none. `bars` maps a class name to the minutes that it marks, and `now` is a minute to mark.
function createChart({ width, title, first, last, now, observed = [], forecast, low = [], high = [], limit, minTop = 1, bars = {}, hasDots }) {
  const top = [...observed, ...forecast, ...high].reduce((highest, [, value]) => Math.max(highest, value), Math.max(minTop, 1.05 * limit));
  const bottom = CHART.height - CHART.bottom;
  const minuteWidth = (width - CHART.left - CHART.right) / Math.max(last - first, 1);
  const getX = (minute) => CHART.left + minuteWidth * (minute - first);
  const getY = (value) => bottom - (value / top) * (bottom - CHART.top);
  const formatPoints = (points) => points.map(([minute, value]) => `${getX(minute).toFixed(1)},${getY(value).toFixed(1)}`).join("L");
  const createPath = (name, parts) => createSvg("path", { class: name, d: parts.map((points) => `M${formatPoints(points)}h0`).join("") });
  const createRule = (name, value) => createPath(name, [[[first, value], [last, value]]]);
  const highParts = splitSeries(high);
  const children = [createSvg("text", { class: "heading", x: 0, y: 12 }, title)];
  const valueStep = [0.5, 1, 2, 5, 10, 25, 50, 100, 250].find((step) => top / step <= 4) ?? 1000;
  for (let value = 0; value <= top; value += valueStep) {
    children.push(createRule("rule", value), createSvg("text", { x: CHART.left - 5, y: getY(value) + 4, "text-anchor": "end" }, value));
  }
  const step_min = [1, 5, 15, 30, 60, 120, 180].find((n) => n * minuteWidth > 48) ?? 360;
  for (let minute = step_min * Math.ceil(first / step_min); minute <= last; minute += step_min) {
    children.push(createSvg("text", { x: getX(minute), y: CHART.height - 3, "text-anchor": "middle" }, formatClock(60 * minute)));
  }
  children.push(
    createPath("range", splitSeries(low).map((part, n) => [...part, ...highParts[n].toReversed()])),
    limit ? createRule("limit", limit) : "",
    now >= first ? createPath("now", [[[now, 0], [now, top]]]) : "",
    createPath("observed", splitSeries(observed)),
    createPath("forecast", splitSeries(forecast)),
    ...(hasDots ? forecast : []).filter(([minute, value]) => minute > now && value !== null).map(([minute, value]) => createSvg("circle", { cx: getX(minute), cy: getY(value), r: 2.5 })),
    ...Object.entries(bars).map(([name, minutes], n) =>
      createSvg("path", { class: name, d: minutes.map((minute) => `M${getX(minute - 0.5)},${CHART.top + 7 * n}h${Math.max(minuteWidth, 1.5)}`).join("") }),
    ),
  );
  return createSvg("svg", { viewBox: `0 0 ${width} ${CHART.height}`, role: "img", "aria-label": title }, ...children);
}

// Draws the aircraft, load and chance of overload of `sector` in `container`. `observations` and
// `forecasts` are lists of [minute, record], and `options` are passed to createChart.
function drawCharts(container, columnCount, sector, observations, forecasts, options) {
  const getSeries = (records, name) => records.map(([minute, record]) => [minute, record?.[name] ?? null]);
  const findMinutes = (records, predicate) => records.filter(([, record]) => record && predicate(record)).map(([minute]) => minute);
  const create = (title, name, extra) =>
    createChart({ width: container.clientWidth / columnCount, title, observed: getSeries(observations, name), forecast: getSeries(forecasts, name), ...options, ...extra });
  const bars = { overloaded: findMinutes(observations, ({ causes }) => causes), warned: findMinutes(forecasts, isWarning) };
  container.replaceChildren(
    create("Aircraft", "aircraft", { low: getSeries(forecasts, "low"), high: getSeries(forecasts, "high"), limit: DATA.peak_occupancy[sector], minTop: 4 }),
    create("Load", "load", { limit: DATA.load_limit[sector] }),
    create("Chance of overload, %", "percent", { limit: DATA.warning_percent, minTop: 115, bars }),
  );
}
