// The label page: one keystroke rates a minute. Ratings persist in localStorage and export as CSV.

const CHOICES = [...document.querySelectorAll(".choice")];
const STORAGE_PREFIX = "hgrl_jax ratings ";
const STORAGE_KEY = STORAGE_PREFIX + DATA.fingerprint;
const KEYS = DATA.items.map((item) => makeKey(...item));
// No level is accepted for this long after a rating or a dialog, so that an unseen minute is not rated.
const DEBOUNCE_MS = 700;

const radar = new Radar({ speed: 40, step_s: 15 });
// Maps rater, then key, to a level or CLEARED, so that several raters can share a browser.
let ratingsByRater = new Map();
// Maps the storage key of another page to the JSON of its ratings when they were last offered.
let offeredByKey = {};
let rater = "";
let currentIndex = 0;
let lastRatedIndex;
// The `level` that the minute at `lastRatedIndex` had before, until another minute is selected.
let ratingUndo;
// The `ratingsByRater` and `rater` before a file was loaded, until the next change.
let importUndo;
let debounceTimer;
// True if a write to localStorage has failed since the last export.
let hasUnsavedRatings = false;

const getRatings = (name = rater) => ratingsByRater.get(name) ?? ratingsByRater.set(name, new Map()).get(name);
const countRatings = (ratings = getRatings()) => [...ratings.values()].filter(Boolean).length;
const listRaters = () => [...ratingsByRater].filter(([name, ratings]) => name && countRatings(ratings)).map(([name]) => name);
const describeRatings = (ratings, name) => {
  const count = countRatings(ratings);
  return `${count} rating${count === 1 ? "" : "s"} ${name ? `by ${name}` : "without a name"}`;
};

// Returns the spelling under which `name` has ratings, ignoring case; otherwise `name`.
function findRater(name) {
  const names = [...listRaters(), rater];
  const isEqual = (other) => other.localeCompare(name, "en", { sensitivity: "accent" }) === 0;
  return names.includes(name) ? name : (names.find(isEqual) ?? name);
}

function showMessage(text) {
  getElement("message").textContent = text;
  getElement("message").hidden = !text;
}

function endDebounce() {
  clearTimeout(debounceTimer);
  for (const choice of CHOICES) choice.ariaDisabled = false;
}

function startDebounce() {
  clearTimeout(debounceTimer);
  for (const choice of CHOICES) choice.ariaDisabled = true;
  debounceTimer = setTimeout(endDebounce, DEBOUNCE_MS);
}

// Shows `dialog`, and resolves to the value of the button that closed it; "" if it was cancelled.
function showDialog(dialog) {
  const { promise, resolve } = Promise.withResolvers();
  dialog.returnValue = "";
  dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true });
  dialog.showModal();
  return promise;
}

// `answers` maps each result to the text of its button. Only the first needs the `fields` filled in.
function askQuestion(text, answers, fields = []) {
  const buttons = Object.entries(answers).map(([value, label], n) => Object.assign(createHtml("button", label), { value, formNoValidate: n > 0 }));
  getElement("question-text").textContent = text;
  getElement("fields").replaceChildren(...fields);
  getElement("answers").replaceChildren(...buttons);
  return showDialog(getElement("question"));
}

// Resolves to the name entered, or to null. The dialog is modal, so level keys never edit a name.
async function askName(initialName) {
  getElement("raters").replaceChildren(...listRaters().map((name) => new Option(name)));
  getElement("rater").value = initialName;
  const result = showDialog(getElement("name-dialog"));
  getElement("rater").select();
  return (await result) ? getElement("rater").value.trim() : null;
}

function showProgress() {
  const ratedCount = KEYS.filter((key) => getRatings().get(key)).length;
  const otherCount = countRatings() - ratedCount;
  getElement("position").textContent = `Minute ${currentIndex + 1} of ${KEYS.length}`;
  getElement("rated-count").textContent = `${ratedCount} rated${otherCount ? `, and ${otherCount} from other pages` : ""}`;
  getElement("progress").value = ratedCount;
  getElement("name").textContent = rater ? `Rater: ${rater}` : "Enter your name";
  const lastLevel = getRatings().get(KEYS[lastRatedIndex]);
  const levelName = CHOICES[lastLevel - 1]?.querySelector("b").textContent;
  getElement("record").textContent = lastLevel ? `Minute ${lastRatedIndex + 1} rated ${lastLevel}, ${levelName}.` : "";
  getElement("change").hidden = !lastLevel;
  getElement("clear-text").textContent = ratingUndo ? "Undo" : "Clear";
  getElement("undo-import").hidden = !importUndo;
  for (const choice of CHOICES) choice.ariaPressed = Number(choice.value) === getRatings().get(KEYS[currentIndex]);
}

function showMinute(index) {
  ratingUndo = undefined;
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
  const offset = KEYS.findIndex((_, n) => !getRatings().get(KEYS[(startIndex + n) % KEYS.length]));
  if (offset >= 0) return showMinute(startIndex + offset);
  showMinute(currentIndex);
  radar.seek(radar.last_s);
  showMessage("Every minute has a level. Save the ratings.");
}

function rateMinute(level) {
  if (CHOICES[0].ariaDisabled === "true") return;
  const earlier = { level: getRatings().get(KEYS[currentIndex]) };
  startDebounce();
  showMessage("");
  getRatings().set(KEYS[currentIndex], level);
  lastRatedIndex = currentIndex;
  storeRatings();
  showNextUnrated(currentIndex + 1);
  ratingUndo = earlier;
  showProgress();
}

// Shows the minute at `index`, which the rater has seen, and accepts its level at once.
function returnToMinute(index) {
  endDebounce();
  showMinute(index);
}

// Undoes the rating just given, if any; otherwise clears the level of the minute shown.
function clearLevel() {
  const index = ratingUndo ? lastRatedIndex : currentIndex;
  const level = ratingUndo ? ratingUndo.level : CLEARED;
  if (!getRatings().get(KEYS[index])) return;
  if (level === undefined) getRatings().delete(KEYS[index]);
  else getRatings().set(KEYS[index], level);
  storeRatings();
  showMessage(level ? `Minute ${index + 1} has level ${level} again.` : `Minute ${index + 1} has no level now.`);
  returnToMinute(index);
}

// Asks whether the current ratings belong to `name`, and moves them if so. Resolves to false if cancelled.
async function confirmTransfer(name) {
  const answer = await askQuestion(`This page holds ${describeRatings(getRatings(), rater)}. Is ${name || "the unnamed rater"} the same person?`, {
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
  const enteredName = await askName(rater);
  if (enteredName === null || enteredName === rater) return;
  // Another spelling of the current rater's name is a correction of it.
  const name = findRater(enteredName) === rater ? enteredName : findRater(enteredName);
  const isFirstName = !rater && !countRatings(getRatings(name));
  if (countRatings() && !(await (isFirstName ? transferRatings(name) : confirmTransfer(name)))) return;
  rater = name;
  showMessage("");
  storeRatings();
  if (isFirstName) showProgress();
  else showNextUnrated(0);
}

function exportRatings() {
  if (!getRatings().size) return showMessage("There is nothing to save yet.");
  // The file will hold the last rating, so undoing it must be recorded as a clearance.
  if (ratingUndo) ratingUndo.level ??= CLEARED;
  const href = URL.createObjectURL(new Blob([formatRatings(getRatings(), rater)], { type: "text/csv" }));
  Object.assign(createHtml("a"), { href, download: "ratings.csv" }).click();
  hasUnsavedRatings = false;
  showMessage(`Your browser is saving ratings.csv, with ${describeRatings(getRatings(), rater)}.`);
}

// Resolves to the rater whose ratings the parsed `file` holds, or to null if cancelled.
async function resolveRater(file) {
  if (file.rater) {
    const name = findRater(file.rater);
    return name === rater || !countRatings() || (await confirmTransfer(name)) ? name : null;
  }
  if (!rater && !countRatings()) return "";
  const answer = await askQuestion(`The file holds ${describeRatings(file.ratings, "")}. Whose are they?`, {
    same: rater ? `${rater}'s` : "Mine",
    other: "Another rater's",
  });
  if (answer === "other") return findRater((await askName("")) ?? "") || null;
  return answer ? rater : null;
}

// Merges the ratings in the CSV `text`. Rows for minutes of other pages are retained and exported again.
async function importRatings(text) {
  const file = parseRatings(text, CHOICES.length);
  if (file.error) return showMessage(`Nothing was loaded: ${file.error}.`);
  if (![...file.ratings.keys()].some(isInRecording)) return showMessage("Nothing was loaded: the file rates no minute of this recording.");
  const earlier = structuredClone({ ratingsByRater, rater });
  const name = await resolveRater(file);
  if (name === null || !(await mergeRatings(file.ratings, name, "the file"))) {
    showProgress();
    return showMessage("Nothing was loaded.");
  }
  rater = name;
  storeRatings();
  importUndo = earlier;
  showNextUnrated(0);
  const rated = [...file.ratings].filter(([, level]) => level);
  const loadedCount = rated.filter(([key, level]) => getRatings().get(key) === level).length;
  const foreignKeys = rated.map(([key]) => key).filter((key) => !isInRecording(key));
  if (file.rater && file.rater !== name) file.notes.push(`The file spells the name "${file.rater}".`);
  if (foreignKeys.length) file.notes.push(`Kept ${foreignKeys.length} with a sector or time outside this recording, such as "${foreignKeys[0]}".`);
  showMessage([`Loaded ${loadedCount} of ${describeRatings(file.ratings, name)}.`, ...file.notes].join(" "));
}

function undoImport() {
  ({ ratingsByRater, rater } = importUndo);
  storeRatings();
  showNextUnrated(0);
  showMessage("The file's ratings were removed again.");
}

const ACTIONS = {
  0: clearLevel,
  ArrowLeft: () => returnToMinute(currentIndex - 1),
  Backspace: () => returnToMinute(currentIndex - 1),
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
  const action = digit >= 1 && digit <= CHOICES.length ? () => rateMinute(digit) : ACTIONS[digit === 0 ? 0 : event.key];
  if (!action) return;
  event.preventDefault();
  // Ignore auto-repeat, which would rate minutes before they are shown.
  if (!event.repeat) action();
});
for (const choice of CHOICES) {
  choice.addEventListener("click", (event) => {
    // A clicked button would keep the focus, and Enter would give its level to the next minute.
    if (event.detail) choice.blur();
    rateMinute(Number(choice.value));
  });
}
for (const dialog of document.querySelectorAll("dialog")) {
  // The second click of a double click must not answer the next question, or rate a minute behind it.
  dialog.addEventListener("click", (event) => event.detail > 1 && event.target.matches("button") && event.preventDefault());
  dialog.addEventListener("submit", startDebounce);
}
getElement("back").addEventListener("click", ACTIONS.ArrowLeft);
getElement("skip").addEventListener("click", ACTIONS.ArrowRight);
getElement("clear").addEventListener("click", (event) => event.detail > 1 || clearLevel());
getElement("undo-import").addEventListener("click", undoImport);
getElement("change").addEventListener("click", () => returnToMinute(lastRatedIndex));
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
  ratingUndo = importUndo = undefined;
  showProgress();
});
window.addEventListener("beforeunload", (event) => hasUnsavedRatings && event.preventDefault());

DATA.scenes.forEach(addScene);
applyLevelColors(CHOICES.length);
rater = loadRatings();
showNextUnrated(0);
offerOtherStores(findOtherStores().filter(({ storageKey, json }) => offeredByKey[storageKey] !== json));
