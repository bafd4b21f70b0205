// What every page with a script shares. User-supplied text is inserted only as text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
// Browsers limit how often a page may write to its history.
const SAVE_INTERVAL_MS = 400;
let saveTimer, hasUnsavedView;

const getElement = (id) => document.getElementById(id);
const formatIsoTime = (time_s) => new Date(1000 * time_s).toISOString().slice(0, 19);
const formatClock = (time_s) => formatIsoTime(time_s).slice(11, 16);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function createHtml(tag, ...children) {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
}

function createSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Stores the result of `getView` as `history.state.view`, which survives a reload.
function saveView(getView) {
  hasUnsavedView = Boolean(saveTimer);
  if (saveTimer) return;
  history.replaceState({ ...history.state, view: getView() }, "");
  saveTimer = setTimeout(() => {
    saveTimer = undefined;
    if (hasUnsavedView) saveView(getView);
  }, SAVE_INTERVAL_MS);
}

function decompressText(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let n = 0; n < bytes.length; n++) bytes[n] = binary.charCodeAt(n);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate")));
}

async function unpackArray(text) {
  const bytes = new Uint8Array(await decompressText(text).arrayBuffer());
  const size = bytes.length / 4;
  const values = new Int32Array(size);
  for (let n = 0; n < size; n++) {
    const zigzag = bytes[n] | (bytes[n + size] << 8) | (bytes[n + 2 * size] << 16) | (bytes[n + 3 * size] << 24);
    values[n] = (zigzag >>> 1) ^ -(zigzag & 1);
  }
  return values;
}

// Resolves to the value that packing.pack_data was given, with each array as an Int32Array.
async function unpackData(packed) {
  const arrays = await Promise.all(packed.arrays.map(unpackArray));
  // A reviver for JSON.parse would be called for every number, which is several times slower.
  const insertArrays = (value) => {
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      if (value[key] && typeof value[key] === "object") value[key] = arrays[value[key].array_index] ?? insertArrays(value[key]);
    }
    return value;
  };
  return insertArrays(await decompressText(packed.json).json());
}

// Calls `start` with the value of `packed`. The body is busy until then, and then gets the event "ready".
async function startPage(packed, start) {
  document.body.ariaBusy = true;
  start(await unpackData(packed));
  document.body.ariaBusy = null;
  document.body.dispatchEvent(new Event("ready"));
}
