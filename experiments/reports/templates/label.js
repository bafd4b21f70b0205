// The label page: one keystroke rates a minute. Ratings persist in localStorage and export as CSV.

const CHOICES = [...document.querySelectorAll(".choice")];
const STORAGE_PREFIX = "hgrl_jax ratings ";
const STORAGE_KEY = STORAGE_PREFIX + DATA.fingerprint;
const KEYS = DATA.items.map((item) => makeKey(...item));
// The level buttons ignore clicks for this long after a rating or a dialog: a double click rates once.
const DEBOUNCE_MS = 700;

const radar = new Radar({ speed: 40, step_s: 15 });
// Maps rater, then key, to a level, so that several raters can share a browser.
let ratingsByRater = new Map();
// Maps the storage key of another page to the JSON of its ratings when they were last offered.
let offeredByKey = {};
let rater = "";
let currentIndex = 0;
let lastRatedIndex;
let debounceTimer;
// True if a write to localStorage has failed since the last export.
let hasUnsavedRatings = false;

const getRatings = (name = rater) => ratingsByRater.get(name) ?? ratingsByRater.set(name, new Map()).get(name);
const formatCount = (count) => `${count} rating${count === 1 ? "" : "s"}`;
const describeRatings = (count, name) => `${formatCount(count)} ${name ? `by ${name}` : "without a name"}`;

function showMessage(text) {
  getElement("message").textContent = text;
  getElement("message").hidden = !text;
}

function startDebounce() {
  clearTimeout(debounceTimer);
  for (const choice of CHOICES) choice.ariaDisabled = true;
  debounceTimer = setTimeout(() => CHOICES.forEach((choice) => (choice.ariaDisabled = false)), DEBOUNCE_MS);
}

// Shows `dialog`, and resolves to the value of the button that closed it; "" if it was cancelled.
function showDialog(dialog) {
  const { promise, resolve } = Promise.withResolvers();
  dialog.returnValue = "";
  dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  dialog.showModal();
  return promise;
}

// `answers` maps each result to the text of its button.
function askQuestion(text, answers) {
  const buttons = Object.entries(answers).map(([value, label]) => Object.assign(createHtml("button", label), { value }));
  getElement("question-text").textContent = text;
  getElement("answers").replaceChildren(...buttons);
  return showDialog(getElement("question"));
}

// Resolves to the name entered, or to null. The dialog is modal, so level keys never edit a name.
async function askName(initialName) {
  const names = [...ratingsByRater].filter(([name, ratings]) => name && ratings.size).map(([name]) => name);
  getElement("raters").replaceChildren(...names.map((name) => new Option(name)));
  getElement("rater").value = initialName;
  const result = showDialog(getElement("name-dialog"));
  getElement("rater").select();
  return (await result) ? getElement("rater").value.trim() : null;
}

// Returns the value stored under `storageKey`, or null if it is absent or unreadable.
function readStore(storageKey) {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey));
    return { ...stored, sheets: stored.sheets.map(([name, levels]) => [name, new Map(levels)]), json: JSON.stringify(stored.sheets) };
  } catch {
    return null;
  }
}

// Loads this page's ratings, and returns the stored rater.
function loadRatings() {
  const stored = readStore(STORAGE_KEY);
  if (stored) [ratingsByRater, offeredByKey] = [new Map(stored.sheets), stored.offered ?? {}];
  return stored?.rater ?? "";
}

function storeRatings() {
  const sheets = [...ratingsByRater].filter(([, ratings]) => ratings.size).map(([name, ratings]) => [name, [...ratings]]);
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify({ rater, sheets, offered: offeredByKey }));
  } catch {
    hasUnsavedRatings = true;
    getElement("storage-warning").hidden = false;
  }
}

function isInRecording(key) {
  const { sector, time_s } = parseKey(key);
  return AIRSPACES.has(sector) && time_s >= DATA.span_s[0] && time_s <= DATA.span_s[1];
}

// Returns the stores of other pages, reduced to the raters with a rating that this page lacks for its recording.
function findOtherStores() {
  let storageKeys = [];
  try {
    storageKeys = Object.keys(localStorage).filter((key) => key.startsWith(STORAGE_PREFIX) && key !== STORAGE_KEY);
  } catch {
    // Storage is disabled, which storeRatings reports.
  }
  const hasNewRating = ([name, ratings]) => [...ratings].some(([key, level]) => isInRecording(key) && getRatings(name).get(key) !== level);
  return storageKeys.sort().flatMap((storageKey) => {
    const stored = readStore(storageKey);
    const sheets = stored?.sheets.filter(hasNewRating);
    return sheets?.length ? [{ ...stored, sheets, storageKey }] : [];
  });
}

// Copies the ratings of other pages, after a question: equal sector names and times do not prove equal traffic.
async function offerOtherStores(stores) {
  for (const { storageKey, sheets, json, rater: storedRater } of stores) {
    const summary = sheets.map(([name, ratings]) => describeRatings(ratings.size, name)).join(", ");
    const answer = await askQuestion(
      `This browser holds ${summary} from another page with the same sector names and dates. Add them if that page showed this recording.`,
      { add: "Add them", ignore: "It showed other traffic" },
    );
    if (!answer) continue;
    if (answer === "add") {
      for (const [name, ratings] of sheets) await mergeRatings(ratings, name, "the other page");
      if (!getRatings().size) rater = getRatings(storedRater).size ? storedRater : sheets[0][0];
    }
    offeredByKey[storageKey] = json;
    storeRatings();
    showNextUnrated(0);
  }
  getElement("recover").hidden = !findOtherStores().length;
}

// Adds `ratings` from `origin` to those of `name`, asking about conflicts. Resolves to false if cancelled.
async function mergeRatings(ratings, name, origin) {
  const conflicts = [...ratings].filter(([key, level]) => (getRatings(name).get(key) ?? level) !== level);
  let answer = "replace";
  if (conflicts.length) {
    const lines = conflicts.slice(0, 5).map(([key, level]) => {
      const label = KEYS.includes(key) ? `Minute ${KEYS.indexOf(key) + 1}` : key;
      return `${label}: ${getRatings(name).get(key)} here, ${level} in ${origin}`;
    });
    answer = await askQuestion([`Conflict in ${describeRatings(conflicts.length, name)}:`, ...lines].join("\n"), {
      replace: `Use the levels in ${origin}`,
      keep: "Keep the levels here",
    });
  }
  if (!answer) return false;
  ratingsByRater.set(name, new Map(answer === "keep" ? [...ratings, ...getRatings(name)] : [...getRatings(name), ...ratings]));
  return true;
}

function showProgress() {
  const ratedCount = KEYS.filter((key) => getRatings().has(key)).length;
  const otherCount = getRatings().size - ratedCount;
  getElement("position").textContent = `Minute ${currentIndex + 1} of ${KEYS.length}`;
  getElement("rated-count").textContent = `${ratedCount} rated${otherCount ? `, and ${otherCount} from other pages` : ""}`;
  getElement("progress").value = ratedCount;
  getElement("name").textContent = rater ? `Rater: ${rater}` : "Enter your name";
  const lastLevel = getRatings().get(KEYS[lastRatedIndex]);
  const levelName = CHOICES[lastLevel - 1]?.querySelector("b").textContent;
  getElement("record").textContent = lastLevel ? `Minute ${lastRatedIndex + 1} rated ${lastLevel}, ${levelName}.` : "";
  getElement("change").hidden = !lastLevel;
  for (const choice of CHOICES) choice.ariaPressed = Number(choice.value) === getRatings().get(KEYS[currentIndex]);
}

function showMinute(index) {
  currentIndex = (index + KEYS.length) % KEYS.length;
  const [sector, time_s] = DATA.items[currentIndex];
  let first_s = time_s;
  while (first_s > time_s - DATA.lead_s && MINUTES.get(sector).has(first_s - 60)) first_s -= 60;
  radar.load(sector, first_s, time_s, 1);
  radar.play(first_s);
  showProgress();
}

// Shows the first unrated minute at or after `startIndex`, wrapping around.
function showNextUnrated(startIndex) {
  const offset = KEYS.findIndex((_, n) => !getRatings().has(KEYS[(startIndex + n) % KEYS.length]));
  if (offset >= 0) return showMinute(startIndex + offset);
  showMinute(currentIndex);
  radar.seek(radar.last_s);
  showMessage("Every minute has a level. Save the ratings.");
}

function setLevel(level) {
  showMessage("");
  if (level) getRatings().set(KEYS[currentIndex], level);
  else getRatings().delete(KEYS[currentIndex]);
  lastRatedIndex = currentIndex;
  storeRatings();
  if (level) showNextUnrated(currentIndex + 1);
  else showProgress();
}

// Asks whether the current ratings belong to `name`, and moves them if so. Resolves to false if cancelled.
async function confirmTransfer(name) {
  const answer = await askQuestion(`This page holds ${describeRatings(getRatings().size, rater)}. Is ${name || "the unnamed rater"} the same person?`, {
    same: "Same person: move the ratings",
    other: "Another rater: keep them apart",
  });
  return answer === "same" ? transferRatings(name) : Boolean(answer);
}

async function transferRatings(name) {
  if (!(await mergeRatings(getRatings(), name, "the moved ratings"))) return false;
  ratingsByRater.delete(rater);
  rater = name;
  storeRatings();
  return true;
}

async function editRater() {
  const name = await askName(rater);
  if (name === null || name === rater) return;
  const isFirstName = !rater && !getRatings(name).size;
  if (getRatings().size && !(await (isFirstName ? transferRatings(name) : confirmTransfer(name)))) return;
  rater = name;
  showMessage("");
  storeRatings();
  if (isFirstName) showProgress();
  else showNextUnrated(0);
}

function exportRatings() {
  if (!getRatings().size) return showMessage("There is nothing to save yet.");
  const href = URL.createObjectURL(new Blob([formatRatings(getRatings(), rater)], { type: "text/csv" }));
  Object.assign(createHtml("a"), { href, download: "ratings.csv" }).click();
  hasUnsavedRatings = false;
  showMessage(`Your browser is saving ratings.csv, with ${describeRatings(getRatings().size, rater)}.`);
}

// Resolves to the rater whose ratings the parsed `file` holds, or to null if cancelled.
async function resolveRater(file) {
  if (file.rater) return rater || !getRatings().size || (await confirmTransfer(file.rater)) ? file.rater : null;
  if (!rater && !getRatings().size) return "";
  const answer = await askQuestion(`The file holds ${describeRatings(file.ratings.size, "")}. Whose are they?`, {
    same: rater ? `${rater}'s` : "Mine",
    other: "Another rater's",
  });
  if (answer === "other") return (await askName("")) || null;
  return answer ? rater : null;
}

// Merges the ratings in the CSV `text`. Rows for minutes of other pages are retained and exported again.
async function importRatings(text) {
  const file = parseRatings(text, CHOICES.length);
  if (file.error) return showMessage(`Nothing was loaded: ${file.error}.`);
  if (![...file.ratings.keys()].some(isInRecording)) return showMessage("Nothing was loaded: the file rates no minute of this recording.");
  const name = await resolveRater(file);
  if (name === null || !(await mergeRatings(file.ratings, name, "the file"))) {
    showProgress();
    return showMessage("Nothing was loaded.");
  }
  rater = name;
  storeRatings();
  showNextUnrated(0);
  const loadedCount = [...file.ratings].filter(([key, level]) => getRatings().get(key) === level).length;
  const foreignKeys = [...file.ratings.keys()].filter((key) => !isInRecording(key));
  if (foreignKeys.length) file.notes.push(`Kept ${foreignKeys.length} with a sector or time outside this recording, such as "${foreignKeys[0]}".`);
  showMessage([`Loaded ${loadedCount} of ${describeRatings(file.ratings.size, name)}.`, ...file.notes].join(" "));
}

const ACTIONS = {
  ArrowLeft: () => showMinute(currentIndex - 1),
  Backspace: () => showMinute(currentIndex - 1),
  ArrowRight: () => showMinute(currentIndex + 1),
  " ": () => radar.toggle(),
  s: exportRatings,
  S: exportRatings,
};

document.addEventListener("keydown", (event) => {
  // Auto-repeat would click the focused button again, or answer the next dialog.
  if (event.repeat && event.key === "Enter") return event.preventDefault();
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  // Some keyboard layouts need Shift for digits, so the physical key code also matches.
  const digit = Number((/^\d$/.exec(event.key) ?? /^Digit(\d)$/.exec(event.code))?.at(-1));
  const action = digit <= CHOICES.length ? () => setLevel(digit) : ACTIONS[event.key];
  if (!action) return;
  event.preventDefault();
  // Ignore auto-repeat, which would rate minutes before they are shown.
  if (!event.repeat) action();
});
for (const choice of CHOICES) {
  choice.addEventListener("click", () => {
    if (choice.ariaDisabled === "true") return;
    startDebounce();
    setLevel(Number(choice.value));
  });
}
for (const dialog of document.querySelectorAll("dialog")) {
  // The second click of a double click must not answer the next question, or rate a minute behind it.
  dialog.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  dialog.addEventListener("submit", startDebounce);
}
getElement("back").addEventListener("click", ACTIONS.ArrowLeft);
getElement("skip").addEventListener("click", ACTIONS.ArrowRight);
getElement("clear").addEventListener("click", () => setLevel(0));
getElement("change").addEventListener("click", () => showMinute(lastRatedIndex));
getElement("name").addEventListener("click", editRater);
getElement("save").addEventListener("click", exportRatings);
getElement("recover").addEventListener("click", () => offerOtherStores(findOtherStores()));
getElement("resume").addEventListener("click", () => getElement("file").click());
getElement("file").addEventListener("change", async ({ target }) => {
  const text = await target.files[0]?.text();
  target.value = "";
  if (text !== undefined) importRatings(text);
});
// The same page may be open in another tab, which may rename the rater.
window.addEventListener("storage", ({ key }) => {
  if (key !== STORAGE_KEY) return;
  const hadRatings = getRatings().size > 0;
  const storedRater = loadRatings();
  if (hadRatings && !getRatings().size) rater = storedRater;
  showProgress();
});
window.addEventListener("beforeunload", (event) => hasUnsavedRatings && event.preventDefault());

applyLevelColors(CHOICES.length);
rater = loadRatings();
showNextUnrated(0);
offerOtherStores(findOtherStores().filter(({ storageKey, json }) => offeredByKey[storageKey] !== json));
