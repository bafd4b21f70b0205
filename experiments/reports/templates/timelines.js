// The report's chart: one row of levels and aircraft counts for each sector, under a shared time axis.

// A row's heights and margins, in pixels.
const ROW = { height: 44, left: 120, right: 30, levelTop: 7, levelBottom: 22, countTop: 25, countBottom: 41 };
const MAX_NAME_LENGTH = 15;

const getRating = (minute, name) =>
  minute && name in minute.scene.rated ? getCell(minute.scene.rated[name], minute.index) : null;

// Returns [first index, length, value] of each run of equal `values`.
function findRuns(values) {
  const runs = [];
  values.forEach((value, index) => (index && value === values[index - 1] ? runs.at(-1)[1]++ : runs.push([index, 1, value])));
  return runs;
}

class Timelines {
  // `onSelect` is called with the sector and time_s that the user picks.
  constructor(onSelect) {
    Object.assign(this, { onSelect, container: getElement("timelines"), rowBySector: new Map() });
    this.container.addEventListener("scroll", () => this.showVisibleRows());
  }

  // States which rows are in view, since a browser may hide the scroll bar.
  showVisibleRows() {
    const { scrollTop, clientHeight } = this.container;
    const [first, last] = [scrollTop, scrollTop + clientHeight].map((y) => Math.round(y / ROW.height));
    const count = this.rowBySector.size;
    getElement("visible-rows").textContent = last - first < count ? `${first ? "▲" : ""}${last < count ? "▼" : ""} ${first + 1}–${last} of ${count}` : "";
  }

  // Draws the sectors whose names contain `filterText`, from `first_s` to `last_s`.
  draw(first_s, last_s, filterText) {
    const width = this.container.clientWidth;
    const minuteWidth = (60 * (width - ROW.left - ROW.right)) / (last_s - first_s + 60);
    Object.assign(this, { first_s, last_s, width, minuteWidth, selectedSector: undefined });
    const sectors = [...MINUTES.keys()].filter((name) => name.toLowerCase().includes(filterText.toLowerCase()));
    this.rowBySector = new Map(sectors.map((sector) => [sector, this.createRow(sector)]));
    this.container.replaceChildren(...(sectors.length ? this.rowBySector.values() : ["No sector name contains this text."]));
    const tick_s = 60 * ([1, 5, 15, 30, 60, 120, 180, 360].find((n) => n * minuteWidth > 48) ?? 720);
    const ticks = [];
    for (let time_s = tick_s * Math.ceil(first_s / tick_s); time_s <= last_s; time_s += tick_s) {
      const x = this.getX(time_s);
      ticks.push(
        createSvg("line", { x1: x, x2: x, y1: 0, y2: 4 }),
        createSvg("text", { x, y: 14, "text-anchor": "middle" }, formatClock(time_s)),
      );
    }
    getElement("axis").setAttribute("viewBox", `0 0 ${width} 16`);
    getElement("axis").replaceChildren(...ticks);
    this.showVisibleRows();
  }

  getX(time_s) {
    return ROW.left + (this.minuteWidth * (time_s - this.first_s)) / 60;
  }

  createRow(sector) {
    const { first_s, last_s, minuteWidth } = this;
    const minutes = Array.from({ length: (last_s - first_s) / 60 + 1 }, (_, n) => MINUTES.get(sector).get(first_s + 60 * n));
    const counts = minutes.map((minute) => getRating(minute, "aircraft"));
    const maxCount = Math.max(0, ...counts);
    const bars = Array(DATA.num_levels + 1).fill("");
    for (const [index, length, level] of findRuns(minutes.map((minute) => getRating(minute, "level")))) {
      const top = ROW.levelBottom - (level ? level / DATA.num_levels : 1) * (ROW.levelBottom - ROW.levelTop);
      bars[level ?? 0] += `M${ROW.left + index * minuteWidth},${ROW.levelBottom}V${top}h${length * minuteWidth}V${ROW.levelBottom}Z`;
    }
    let countPath = "";
    for (const [index, length, count] of findRuns(counts).filter((run) => run[2] !== null)) {
      const y = ROW.countBottom - (count / (maxCount || 1)) * (ROW.countBottom - ROW.countTop);
      countPath += `${(counts[index - 1] ?? null) === null ? "M" : "L"}${ROW.left + index * minuteWidth},${y}h${length * minuteWidth}`;
    }
    const overloads = DATA.overloads
      .filter(([name, from_s, to_s]) => name === sector && to_s >= first_s && from_s <= last_s)
      .map(([, from_s, to_s]) => [this.getX(Math.max(from_s, first_s)), this.getX(Math.min(to_s, last_s) + 60)])
      .map(([x, end]) => createSvg("rect", { class: "overload", x, y: ROW.levelTop - 4, width: end - x, height: 3 }));
    const name = sector.length > MAX_NAME_LENGTH ? `${sector.slice(0, 7)}…${sector.slice(-7)}` : sector;
    const row = createSvg(
      "svg",
      { height: ROW.height, viewBox: `0 0 ${this.width} ${ROW.height}`, preserveAspectRatio: "none", role: "img" },
      createSvg("title", {}, `Level and aircraft count of ${sector}`),
      createSvg("text", { class: "name", x: 4, y: 26 }, name),
      ...bars.map((d, level) => createSvg("path", level ? { d, fill: RAMP[getRampIndex(level, DATA.num_levels)] } : { d, class: "gap" })),
      createSvg("path", { class: "count", d: countPath }),
      ...overloads,
      createSvg("text", { x: this.getX(last_s + 60) + 4, y: ROW.countTop + 6 }, maxCount || ""),
    );
    const selectMinute = (event) => {
      const x = event.clientX - row.getBoundingClientRect().left - ROW.left;
      this.onSelect(sector, x < 0 ? this.time_s : Math.min(first_s + 60 * Math.floor(x / minuteWidth), last_s));
    };
    // A touch selects by `click`, which the browser omits if the gesture scrolls. Only a mouse drags.
    row.addEventListener("click", selectMinute);
    row.addEventListener("pointerdown", (event) => event.pointerType === "mouse" && event.button === 0 && row.setPointerCapture(event.pointerId));
    row.addEventListener("pointermove", (event) => event.pointerType === "mouse" && row.hasPointerCapture(event.pointerId) && selectMinute(event));
    return row;
  }

  // Moves the cursor to `time_s`, and scrolls the row of a newly selected `sector` into view.
  select(sector, time_s) {
    this.time_s = time_s;
    getElement("cursor").style.left = `${(100 * (this.getX(time_s + 30) - 1)) / this.container.offsetWidth}%`;
    if (sector === this.selectedSector) return;
    this.rowBySector.get(this.selectedSector)?.classList.remove("selected");
    this.selectedSector = sector;
    if (!this.rowBySector.has(sector)) return;
    this.rowBySector.get(sector).classList.add("selected");
    const top = ROW.height * [...this.rowBySector.keys()].indexOf(sector);
    this.container.scrollTop = clamp(this.container.scrollTop, top + ROW.height - this.container.clientHeight, top);
  }
}
