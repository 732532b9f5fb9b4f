// The list of rejects and errors. While someone uses it, new parts wait behind a button.
import { callForUrl, callJson } from "./api.js";
import { $, make, setText } from "./dom.js";
import { openViewer } from "./viewer.js";
import { MARKS, joined, numberOf, verdictOf, when } from "./words.js";

const PAGE = 20, REST_MS = 15_000, PICTURE_TRIES = 4;
const USUAL = ["reject", "review", "error"].map(verdict => ["verdict", verdict]);

let search = USUAL;
let pages = []; // for each page turned, the number before which it starts
let rows = new Map(); // those that show, by number
let pointerInside = false, lastUse = -REST_MS, turn = 0;

class Row {
  #picture = make("img", { alt: "" });
  #lines = [make("span"), make("span"), make("span")];
  #tries = 0;
  #asked = false; // for the picture, and not refused
  #button = make("button", { onclick: () => openViewer(this.part, part => this.show(part)) }, this.#picture, ...this.#lines);
  element = make("li", {}, this.#button);

  show(part) {
    this.part = part;
    this.#button.className = part.verdict;
    [joined(`${numberOf(part)} ${verdictOf(part)}`, MARKS[part.mark], part.serial), joined(when(part.time), part.bundle), part.reason]
      .forEach((text, index) => setText(this.#lines[index], text));
    // A picture is stored a moment after its verdict.
    if (part.verdict !== "error" && !this.#asked && this.#tries++ < PICTURE_TRIES) {
      this.#asked = true;
      callForUrl(`v1/parts/${part.number}/overlay.jpg`).then(src => {
        const release = () => URL.revokeObjectURL(src);
        Object.assign(this.#picture, { src, onload: release, onerror: release });
      }, () => { this.#asked = false; });
    }
  }
}

const inUse = () => pointerInside || $("viewer").open || performance.now() - lastUse < REST_MS;

/** One more than a page, to see whether there is another. */
function fetchPage(before) {
  const query = new URLSearchParams([...search, ["limit", PAGE + 1]]);
  if (before) query.set("before", before);
  return callJson("v1/parts", { query });
}

function showRows(parts) {
  rows = new Map(parts.slice(0, PAGE).map(({ number }) => [number, rows.get(number) ?? new Row()]));
  const elements = [...rows.values()].map(row => row.element), shown = $("parts").children;
  if (elements.length !== shown.length || elements.some((element, index) => element !== shown[index])) {
    $("parts").replaceChildren(...elements);
  }
  $("parts").dataset.empty = search === USUAL ? "There are none." : "Nothing matches.";
  $("older").disabled = parts.length <= PAGE;
  $("newer").disabled = !pages.length;
}

/** Unless the user `asked` for it, a list in use keeps its rows, and only their marks and pictures change. */
export async function showHistory(asked = false) {
  const thisTurn = asked ? ++turn : turn, [top] = rows.keys();
  const still = () => !asked && top && (pages.length > 0 || inUse());
  try {
    const newest = await fetchPage();
    const parts = still() && newest[0]?.number !== top ? await fetchPage(top + 1)
      : pages.length ? await fetchPage(pages.at(-1)) : newest;
    if (thisTurn !== turn) return;
    if (!still()) showRows(parts);
    for (const part of parts) rows.get(part.number)?.show(part);
    const waiting = !pages.length && newest.length > 0 && !rows.has(newest[0].number);
    setText($("newest"), waiting ? "Show new" : "Newest");
    $("newest").classList.toggle("primary", waiting);
  } catch (error) {
    if (asked) showRows([]);
    $("parts").dataset.empty = `The list cannot be read: ${error.message}.`;
  }
}

function turnTo(newPages) {
  pages = newPages;
  $("parts").scrollTop = 0;
  return showHistory(true);
}

/** `pairs` are the parameters of `v1/parts`. Without any, the list is the usual one. */
export function searchHistory(pairs) {
  const ownVerdicts = pairs.some(([key]) => ["verdict", "serial", "after"].includes(key));
  search = !pairs.length ? USUAL : ownVerdicts ? pairs : [...USUAL, ...pairs];
  setText($("history").querySelector("h2"), pairs.length ? "Search results" : "Rejects and errors");
  $("find").classList.toggle("primary", pairs.length > 0);
  return turnTo([]);
}

$("older").onclick = () => turnTo([...pages, [...rows.keys()].at(-1)]);
$("newer").onclick = () => turnTo(pages.slice(0, -1));
$("newest").onclick = () => turnTo([]);
$("history").onpointerenter = () => { pointerInside = true; };
$("history").onpointerleave = () => { pointerInside = false; };
for (const use of ["touchstart", "touchend", "keydown"]) {
  for (const area of [$("history"), $("viewer")]) area.addEventListener(use, () => { lastUse = performance.now(); }, { passive: true });
}
