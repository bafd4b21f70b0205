// The ratings file of the label page. Ratings are a Map from a minute's key to its level.

// The level of a minute whose rating was removed; blank in the file. It stops the rating from returning.
const CLEARED = 0;
// Columns that only the outputs of `rate`, `forecast` and a run have. Their levels are not ratings.
const COMPUTED_COLUMNS = ["dynamic_density", "horizon_min", "true_level"];
const COLUMNS = ["time", "sector", "level", "rater"];
// Text that a spreadsheet would evaluate as a formula, as in data_tools/files.py.
const FORMULA_PATTERN = /^'*[=+\-@\t\r]/;
const TIME_PATTERN = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(?::00(?:\.0+)?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?$/;

const quoteCell = (text) => (/[",;\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
const formatCell = (text) => quoteCell(FORMULA_PATTERN.test(text) ? `'${text}` : text);
function parseCell(raw) {
  const text = raw.startsWith('"') ? raw.slice(1, -1).replaceAll('""', '"') : raw.trim();
  return text.startsWith("'") && FORMULA_PATTERN.test(text) ? text.slice(1) : text;
}

// A minute's key is the first two cells of its CSV row. Browsers store it, so it must not change.
const makeKey = (sector, time_s) => `${formatIsoTime(time_s)}Z,${formatCell(sector)}`;
const parseKey = (key) => ({ time_s: Date.parse(key.slice(0, 20)) / 1000, sector: parseCell(key.slice(21)) });

// Returns epoch seconds, or NaN. A time without an offset is UTC.
function parseTime(text) {
  const [, date, time, hours = "+00", minutes = "00"] = TIME_PATTERN.exec(text) ?? [];
  return date ? Date.parse(`${date}T${time}${hours}:${minutes}`) / 1000 : NaN;
}

// Without a `rater` the column is omitted, and the file counts as one rater.
function formatRatings(ratings, rater) {
  const suffix = rater ? `,${formatCell(rater)}\n` : "\n";
  const lines = [...ratings].map(([key, level]) => `${key},${level || ""}${suffix}`).sort();
  // The byte order mark makes spreadsheets decode the file as UTF-8.
  return `\ufefftime,sector,level${rater ? ",rater" : ""}\n${lines.join("")}`;
}

// Returns the cells of each non-blank row of `text`, split at the first delimiter that it contains.
function splitRows(text) {
  const delimiter = /[,;\t]/.exec(text)?.[0] ?? ",";
  const rows = [[]];
  const pattern = new RegExp(`("(?:[^"]|"")*"|[^${delimiter}\\r\\n]*)(${delimiter}|\\r\\n?|\\n|$)`, "g");
  for (const [, raw, terminator] of text.matchAll(pattern)) {
    rows.at(-1).push(parseCell(raw));
    if (terminator !== delimiter) rows.push([]);
  }
  return rows.filter((cells) => cells.some(Boolean));
}

// Returns the `ratings` and `rater` in the CSV `text` with `notes` on skipped input, or an `error`.
function parseRatings(text, levelCount) {
  if (text.includes("\ufffd")) return { error: "the file is not UTF-8. Save it as CSV UTF-8" };
  const rows = splitRows(text);
  const firstRow = (rows[0] ?? []).map((cell) => cell.toLowerCase());
  const header = firstRow.includes("level") ? firstRow : COLUMNS;
  if (header === firstRow) rows.shift();
  const computedColumn = COMPUTED_COLUMNS.find((name) => header.includes(name));
  if (computedColumn) return { error: `the file has the column ${computedColumn}, so its levels were computed and are not a person's ratings` };
  const [ratings, raters, blankRows, invalidRows] = [new Map(), new Set(), [], []];
  for (const cells of rows) {
    const [time, sector, levelText, rater] = COLUMNS.map((name) => cells[header.indexOf(name)] ?? "");
    const [time_s, level] = [parseTime(time), Number(levelText)];
    const hasMinute = Number.isFinite(time_s) && sector;
    if (hasMinute && !levelText) blankRows.push([makeKey(sector, time_s), rater]);
    else if (hasMinute && Number.isInteger(level) && level >= 1 && level <= levelCount) {
      const key = makeKey(sector, time_s);
      raters.add(rater);
      if (raters.size > 1) return { error: `the file holds the ratings of several raters, ${[...raters].map((name) => `"${name}"`).join(" and ")}` };
      if ((ratings.get(key) ?? level) !== level) return { error: `the file gives two levels for ${key}` };
      ratings.set(key, level);
    } else invalidRows.push(cells.join(",").slice(0, 80));
  }
  if (!ratings.size && !blankRows.length) return { error: `no row has a time such as 2024-03-14T10:00:00Z, a sector and a level from 1 to ${levelCount}` };
  const otherColumns = header.filter((name) => name && !COLUMNS.includes(name));
  const notes = [
    blankRows.length && `Found ${blankRows.length} with a blank level.`,
    invalidRows.length && `Skipped ${invalidRows.length} with an invalid time, sector or level, such as "${invalidRows[0]}".`,
    otherColumns.length && `Ignored columns: ${otherColumns.join(", ")}.`,
  ];
  const [rater] = raters.size ? raters : blankRows[0].slice(1);
  const cleared = blankRows.filter(([, name]) => name === rater).map(([key]) => [key, CLEARED]);
  return { ratings: new Map([...cleared, ...ratings]), rater, notes: notes.filter(Boolean) };
}
