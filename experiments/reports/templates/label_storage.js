// The label page's ratings in localStorage, and the merging of ratings from elsewhere.

// Returns the value stored under `storageKey`, or null if it is absent or unreadable.
function readStore(storageKey) {
  try {
    const stored = JSON.parse(localStorage.getItem(storageKey));
    const sheets = new Map(stored.sheets.map(([name, levels]) => [name, new Map(levels)]));
    for (const [name, key] of stored.cleared ?? []) sheets.set(name, (sheets.get(name) ?? new Map()).set(key, CLEARED));
    return { ...stored, sheets: [...sheets], json: JSON.stringify(stored.sheets) };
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

// Cleared minutes are stored beside `sheets`, which the pages of earlier versions also read.
function storeRatings() {
  const entries = [...ratingsByRater].map(([name, ratings]) => [name, [...ratings]]);
  const sheets = entries.map(([name, levels]) => [name, levels.filter(([, level]) => level)]).filter(([, levels]) => levels.length);
  const cleared = entries.flatMap(([name, levels]) => levels.filter(([, level]) => !level).map(([key]) => [name, key]));
  ratingUndo = importUndo = undefined;
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify({ rater, sheets, cleared, offered: offeredByKey }));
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
  const hasNewRating = ([name, ratings]) => [...ratings].some(([key, level]) => level && isInRecording(key) && getRatings(findRater(name)).get(key) !== level);
  return storageKeys.sort().flatMap((storageKey) => {
    const stored = readStore(storageKey);
    const sheets = stored?.sheets.filter(hasNewRating);
    return sheets?.length ? [{ ...stored, sheets, storageKey }] : [];
  });
}

// Copies the ratings of other pages, after a question: equal sector names and times do not prove equal traffic.
async function offerOtherStores(stores) {
  for (const { storageKey, sheets, json, rater: storedRater } of stores) {
    const summary = sheets.map(([name, ratings]) => describeRatings(ratings, name)).join(", ");
    const answer = await askQuestion(
      `This browser holds ${summary} from another page with the same sector names and dates. Add them if that page showed this recording.`,
      { add: "Add them", ignore: "It showed other traffic" },
    );
    if (!answer) continue;
    if (answer === "add") {
      for (const [name, ratings] of sheets) await mergeRatings(ratings, findRater(name), "the other page");
      if (!countRatings()) rater = findRater(countRatings(getRatings(findRater(storedRater))) ? storedRater : sheets[0][0]);
    }
    offeredByKey[storageKey] = json;
    storeRatings();
    showNextUnrated(0);
  }
  getElement("recover").hidden = !findOtherStores().length;
}

// Returns the radio buttons that choose between the two levels of the minute with `key`.
function createConflictField(key, ownLevel, level, origin) {
  const labels = Object.entries({ keep: `${ownLevel || "cleared"} here`, replace: `${level || "cleared"} in ${origin}` }).map(([value, text]) =>
    createHtml("label", Object.assign(createHtml("input"), { type: "radio", name: key, value, required: true }), text),
  );
  return createHtml("fieldset", createHtml("legend", KEYS.includes(key) ? `Minute ${KEYS.indexOf(key) + 1}` : key), ...labels);
}

// Adds `ratings` from `origin` to those of `name`, asking about each conflict. Resolves to false if cancelled.
async function mergeRatings(ratings, name, origin) {
  const conflicts = [...ratings].filter(([key, level]) => (getRatings(name).get(key) ?? level) !== level);
  const merged = new Map([...ratings].filter(([, level]) => level));
  const replacements = [];
  if (conflicts.length) {
    const fields = conflicts.map(([key, level]) => createConflictField(key, getRatings(name).get(key), level, origin));
    const answer = await askQuestion(
      `These minutes${name ? ` of ${name}` : ""} differ. Choose the level of each.`,
      { each: "Apply my choices", replace: `Use all in ${origin}`, keep: "Keep all here" },
      fields,
    );
    if (!answer) return false;
    const getChoice = (n) => (answer === "each" ? fields[n].querySelector(":checked").value : answer);
    replacements.push(...conflicts.filter((_, n) => getChoice(n) === "replace"));
  }
  ratingsByRater.set(name, new Map([...merged, ...getRatings(name), ...replacements]));
  return true;
}
