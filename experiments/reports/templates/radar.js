// The radar replay of the rating report and the label page.

const AIRSPACES = new Map(DATA.airspaces);
const TRAIL_S = 180;
// The distances in pixels at which a label may be from its aircraft.
const LABEL_GAPS = [9, 24, 40, 60, 85];
const OVERPRINT_COST = 1e6;
const CONCERNS = ["other", "inbound", "inside"];
// Ordered from light to dark, to stay legible with colour blindness and in print.
const RAMP = ["#d2e5ef", "#b4d3de", "#e8bf58", "#e89c42", "#e07830", "#c44a26", "#9e1a24"];
const RAMP_STEPS = { 3: [0, 3, 6], 4: [0, 2, 4, 6], 5: [0, 1, 2, 4, 6], 6: [0, 1, 2, 4, 5, 6] };

const getCell = (column, row) => (column.codes ? column.texts[column.codes[row]] : column[row]);
const getRampIndex = (level, count) =>
  RAMP_STEPS[count]?.[level - 1] ?? Math.round((6 * (level - 1)) / (count - 1));

function applyLevelColor(element, level, count) {
  const step = getRampIndex(level, count);
  element.style.background = level ? RAMP[step] : "";
  element.style.color = level && step >= 5 ? "#fff" : "";
  return element;
}

function applyLevelColors(count) {
  for (const element of document.querySelectorAll("[data-level]")) {
    applyLevelColor(element, Number(element.dataset.level), count);
  }
}

// Maps sector, then time_s, to a minute: an index into the columns of a scene.
const MINUTES = new Map([...AIRSPACES.keys()].map((name) => [name, new Map()]));

function addScene(scene) {
  const minuteByRow = [];
  scene.time_s.forEach((time_s, index) => {
    const minute = { scene, index, time_s, first: minuteByRow.length, drivers: [], named: [], pairs: [] };
    for (let n = 0; n < scene.counts[index]; n++) minuteByRow.push(minute);
    MINUTES.get(getCell(scene.sector, index))?.set(time_s, minute);
  });
  for (const row of scene.drivers ?? []) minuteByRow[row].drivers.push(row);
  for (const row of scene.named ?? []) minuteByRow[row].named.push(row);
  for (const pair of scene.pairs ?? []) minuteByRow[pair[0]].pairs.push(pair);
}

// Returns the aircraft of `minute`, keyed by flight; empty if `minute` is undefined.
function getAircraft(minute) {
  const aircraftByFlight = new Map();
  if (!minute) return aircraftByFlight;
  const { scene, index, first } = minute;
  for (let row = first; row < first + scene.counts[index]; row++) {
    aircraftByFlight.set(getCell(scene.flight, row), {
      row,
      callsign: getCell(scene.callsign, row),
      x_nm: scene.x_tenth_nm[row] / 10,
      y_nm: scene.y_tenth_nm[row] / 10,
      vx_kt: scene.vx_kt[row],
      vy_kt: scene.vy_kt[row],
      flightLevel: scene.flight_level[row],
      trend: scene.trend[row],
      concern: CONCERNS[scene.concern[row]],
      instructions: scene.orders[row],
    });
  }
  return aircraftByFlight;
}

// Returns the position `after_s` seconds after `from`; extrapolates if `to` is undefined.
function interpolatePosition(from, to, after_s) {
  if (!to) return [from.x_nm + (from.vx_kt * after_s) / 3600, from.y_nm + (from.vy_kt * after_s) / 3600];
  const fraction = after_s / 60;
  return [from.x_nm + fraction * (to.x_nm - from.x_nm), from.y_nm + fraction * (to.y_nm - from.y_nm)];
}

// Returns [west, south, east, north] of the outline of `sector`, or else of its traffic.
function getExtentNm(sector) {
  const airspace = AIRSPACES.get(sector);
  if (!airspace.extent_nm) {
    let points = airspace.rings_nm.flat();
    if (!points.length) {
      const allAircraft = [...MINUTES.get(sector).values()].flatMap((m) => [...getAircraft(m).values()]);
      points = allAircraft.filter((aircraft) => aircraft.concern === "inside").map((aircraft) => [aircraft.x_nm, aircraft.y_nm]);
    }
    const extendBounds = ([w, s, e, n], [x, y]) => [Math.min(w, x), Math.min(s, y), Math.max(e, x), Math.max(n, y)];
    airspace.extent_nm = points.reduce(extendBounds, [-5, -5, 5, 5]);
  }
  return airspace.extent_nm;
}

const getOverlapArea = (a, b) =>
  Math.max(Math.min(a.x + a.width, b.x + b.width) - Math.max(a.x, b.x), 0) *
  Math.max(Math.min(a.y + a.height, b.y + b.height) - Math.max(a.y, b.y), 0);

class Radar {
  // `speed` is the initial playback rate relative to real time, and `step_s` the interval of the
  // step buttons. `onShow` is called after each frame.
  constructor({ speed, step_s, onShow = () => {} }) {
    Object.assign(this, { step_s, onShow, screen: getElement("radar"), scrub: getElement("scrub") });
    this.labelSides = new Map();
    this.scrub.addEventListener("input", () => this.seek(Number(this.scrub.value)));
    getElement("play").addEventListener("click", () => this.toggle());
    getElement("step-back").addEventListener("click", () => this.step(-1));
    getElement("step-forward").addEventListener("click", () => this.step(1));
    getElement("speed").value = speed;
    getElement("speed").addEventListener("change", () => this.frameRequestId && this.play(this.time_s));
    new ResizeObserver(() => this.sector === undefined || this.draw()).observe(this.screen);
  }

  // Sets the sector and the slider's time range.
  load(sector, first_s, last_s, resolution_s) {
    Object.assign(this, { sector, first_s, last_s });
    Object.assign(this.scrub, { min: first_s, max: last_s, step: resolution_s });
  }

  seek(time_s) {
    this.pause();
    this.show(time_s);
  }

  step(stepCount) {
    this.seek(this.step_s * (Math.floor(this.time_s / this.step_s) + stepCount));
  }

  pause() {
    cancelAnimationFrame(this.frameRequestId);
    this.frameRequestId = 0;
    getElement("play").textContent = "Play";
  }

  toggle() {
    if (this.frameRequestId) this.pause();
    else this.play(this.time_s < this.last_s ? this.time_s : this.first_s);
  }

  play(from_s) {
    this.seek(from_s);
    const [start_ms, speed] = [performance.now(), Number(getElement("speed").value)];
    const showFrame = () => {
      this.show(from_s + (speed * (performance.now() - start_ms)) / 1000);
      if (this.time_s < this.last_s) this.frameRequestId = requestAnimationFrame(showFrame);
      else this.pause();
    };
    this.frameRequestId = requestAnimationFrame(showFrame);
    getElement("play").textContent = "Pause";
  }

  show(time_s) {
    this.time_s = clamp(time_s, this.first_s, this.last_s);
    this.minute_s = 60 * Math.floor(this.time_s / 60);
    this.scrub.value = this.time_s;
    getElement("clock").textContent = `${formatIsoTime(this.time_s).replace("T", " ")} UTC`;
    this.draw();
    this.onShow();
  }

  draw() {
    const { width, height } = this.screen.getBoundingClientRect();
    const [west, south, east, north] = getExtentNm(this.sector);
    const margin_nm = clamp(0.15 * (north - south), 8, 20);
    const scale = Math.min(width / (east - west + 2 * margin_nm), height / (north - south + 2 * margin_nm));
    const toScreen = ([x, y]) => [
      width / 2 + scale * (x - (west + east) / 2),
      height / 2 - scale * (y - (south + north) / 2),
    ];
    const { rings_nm, floor_ft, ceiling_ft, omits_traffic } = AIRSPACES.get(this.sector);
    const heights = [floor_ft, ceiling_ft].map((ft) => (ft < 10000 ? `${ft} ft` : `FL${Math.round(ft / 100)}`));
    const bar_nm = [5, 10, 20, 50, 100, 200, 500].find((nm) => nm * scale > 40) ?? 1000;
    const view = { width, height, scale, toScreen };
    // With a view box, the picture scales to a printed page.
    this.screen.setAttribute("viewBox", `0 0 ${width} ${height}`);
    this.screen.replaceChildren(
      createSvg("path", { class: "outline", d: rings_nm.map((ring) => `M${ring.map(toScreen).join("L")}Z`).join("") }),
      createSvg(
        "g",
        { class: "note" },
        createSvg("text", { x: 14, y: 22 }, `${this.sector}, ${heights.join(" to ")}`),
        createSvg("text", { x: 14, y: 40 }, omits_traffic ? "This sector's traffic is omitted; rate it with --select." : ""),
        createSvg("line", { x1: 14, x2: 14 + bar_nm * scale, y1: height - 10, y2: height - 10 }),
        createSvg("text", { x: 14, y: height - 16 }, `${bar_nm} NM`),
      ),
      ...this.renderTraffic(view),
    );
  }

  // Returns the SVG elements of the pairs, then those of the aircraft.
  renderTraffic(view) {
    const minutes = MINUTES.get(this.sector);
    const minute = minutes.get(this.minute_s);
    if (!minute) return [];
    const aircraftByTime = new Map();
    for (let at_s = this.minute_s - TRAIL_S; at_s <= this.minute_s + 60; at_s += 60) {
      aircraftByTime.set(at_s, getAircraft(minutes.get(at_s)));
    }
    const getScreenPosition = (flight, time_s) => {
      const at_s = 60 * Math.floor(time_s / 60);
      const from = aircraftByTime.get(at_s).get(flight);
      return from && view.toScreen(interpolatePosition(from, aircraftByTime.get(at_s + 60).get(flight), time_s - at_s));
    };
    const byRow = new Map();
    for (const [flight, aircraft] of aircraftByTime.get(this.minute_s)) {
      const [x, y] = getScreenPosition(flight, this.time_s);
      const ages_s = Array.from({ length: TRAIL_S / 30 }, (_, n) => 30 * (n + 1));
      const trail = ages_s.map((age_s) => getScreenPosition(flight, this.time_s - age_s)).filter(Boolean);
      const tip = [x + (view.scale * aircraft.vx_kt) / 60, y - (view.scale * aircraft.vy_kt) / 60];
      const [driver, named] = [minute.drivers, minute.named].map((rows) => rows.includes(aircraft.row));
      byRow.set(aircraft.row, { ...aircraft, flight, x, y, tip, trail, driver, named });
    }
    const pairs = minute.pairs.map(([first, second]) => {
      const [a, b] = [byRow.get(first), byRow.get(second)];
      return createSvg("line", { class: "pair converging", x1: a.x, y1: a.y, x2: b.x, y2: b.y });
    });
    const getPriority = (aircraft) => 3 * (aircraft.driver + aircraft.named) + CONCERNS.indexOf(aircraft.concern);
    const sortedAircraft = [...byRow.values()].sort((a, b) => getPriority(b) - getPriority(a));
    const notes = [{ x: 10, y: 8, width: 7.3 * (this.sector.length + 20), height: 20, isText: true }, { x: 10, y: view.height - 30, width: 60, height: 24, isText: true }];
    const symbols = sortedAircraft.filter(getPriority).flatMap(({ x, y, tip }) => [
      { x: x - 8, y: y - 8, width: 16, height: 16 },
      ...[0.6, 1].map((fraction) => ({ x: x + fraction * (tip[0] - x) - 6, y: y + fraction * (tip[1] - y) - 6, width: 12, height: 12 })),
    ]);
    const obstacles = [...notes, ...symbols];
    return [...pairs, ...sortedAircraft.map((aircraft) => this.renderAircraft(aircraft, obstacles, view)).reverse()];
  }

  renderAircraft(aircraft, obstacles, view) {
    const { x, y, tip } = aircraft;
    const height = String(Math.max(aircraft.flightLevel, 0)).padStart(3, "0") + "↓ ↑"[aircraft.trend + 1].trim();
    const lines = [aircraft.callsign, `${height} ${Math.round(Math.hypot(aircraft.vx_kt, aircraft.vy_kt))}`];
    if (aircraft.instructions) lines.push(aircraft.instructions);
    const group = createSvg(
      "g",
      { class: `aircraft ${aircraft.driver ? "driver" : aircraft.concern}` },
      createSvg("title", {}, lines.join("\n")),
      ...aircraft.trail.map(([cx, cy]) => createSvg("circle", { class: "trail", cx, cy, r: 1.1 })),
      createSvg("line", { x1: x, y1: y, x2: tip[0], y2: tip[1] }),
      createSvg("rect", { x: x - 2.5, y: y - 2.5, width: 5, height: 5 }),
    );
    if (aircraft.driver) group.append(createSvg("circle", { class: "ring", cx: x, cy: y, r: 8 }));
    const visible = x > 0 && x < view.width && y > 0 && y < view.height;
    const box = (aircraft.named || (visible && aircraft.concern !== "other")) && this.findLabelBox(aircraft, lines, obstacles, view);
    if (box) {
      const [x2, y2] = [clamp(x, box.x, box.x + box.width), clamp(y, box.y, box.y + box.height)];
      group.append(
        createSvg("line", { class: "leader", x1: x, y1: y, x2, y2 }),
        ...lines.map((line, n) => createSvg("text", { class: n > 1 ? "instruction" : "", x: box.x + 2, y: box.y + 10 + 12 * n }, line)),
      );
    }
    return group;
  }

  // Returns the label box in `view` with the least overlap, and appends it to `obstacles`. If every
  // box would cover other text, only an aircraft that the panel names gets one.
  findLabelBox(aircraft, lines, obstacles, view) {
    const width = 4 + 6.7 * Math.max(...lines.map((line) => line.length));
    const height = 2 + 12 * lines.length;
    const [anchorX, anchorY] = [clamp(aircraft.x, 0, view.width), clamp(aircraft.y, 0, view.height)];
    const reach = LABEL_GAPS.at(-1) + height;
    const nearbyObstacles = obstacles.filter((box) => getOverlapArea(box, { x: anchorX - reach - width, y: anchorY - reach, width: 2 * (reach + width), height: 2 * reach }));
    let best;
    for (let side = 0; side < 8 * LABEL_GAPS.length; side++) {
      const [right, down] = [Math.cos, Math.sin].map((f) => Math.round(f(((side - 1) * Math.PI) / 4)));
      const gap = LABEL_GAPS[Math.floor(side / 8)];
      const x = clamp(anchorX - width / 2 + right * (width / 2 + gap), 0, view.width - width);
      const y = clamp(anchorY - height / 2 + down * (height / 2 + gap), 0, view.height - height);
      const box = { x, y, width, height, isText: true };
      // Penalize a change of side, so that labels do not flicker.
      const movePenalty = side === this.labelSides.get(aircraft.flight) ? 0 : 60;
      const cost = nearbyObstacles.reduce((sum, other) => sum + (other.isText && getOverlapArea(box, other) ? OVERPRINT_COST : getOverlapArea(box, other)), movePenalty + 4 * gap);
      if (!best || cost < best.cost) best = { box, side, cost };
    }
    if (best.cost >= OVERPRINT_COST && !aircraft.named) return null;
    this.labelSides.set(aircraft.flight, best.side);
    obstacles.push(best.box);
    return best.box;
  }
}
