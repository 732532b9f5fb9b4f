// A list of parts from the record, a page at a time. While someone uses it, new parts wait behind a button.
import { callForUrl, callJson } from "./api.js";
import { $, make, setChildren, setText } from "./dom.js";
import { openViewer } from "./viewer.js";
import { joined, markOf, titleOf, when } from "./words.js";

const PAGE = 20, REST_MS = 15_000, PICTURE_TRIES = 4;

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
    [joined(titleOf(part), markOf(part), part.serial), joined(when(part.time), part.bundle), part.reason]
      .forEach((text, index) => setText(this.#lines[index], text));
    if (part.verdict !== "error" && !this.#asked && this.#tries++ < PICTURE_TRIES) {
      this.#asked = true;
      callForUrl(`v1/parts/${part.number}/overlay.jpg`).then(src => {
        const release = () => URL.revokeObjectURL(src);
        Object.assign(this.#picture, { src, onload: release, onerror: release });
      }, () => { this.#asked = false; });
    }
  }
}

export class PartList {
  #query;
  #pages = []; // for each page turned, the number before which it starts
  #rows = new Map(); // those that show, by number
  #seen = 0; // the highest number that has shown
  #pointerInside = false;
  #lastUse = -REST_MS;
  #turn = 0;
  #newer = make("button", { className: "turn", ariaLabel: "Newer", onclick: () => this.#turnTo(this.#pages.slice(0, -1)) }, "‹");
  #newest = make("button", { className: "newest", onclick: () => this.#turnTo([]) }, "Newest");
  #older = make("button", { className: "turn", ariaLabel: "Older", onclick: () => this.#turnOn() }, "›");

  /** `element` is an empty list, which shows `whenEmpty` if there is no part. */
  constructor(element, whenEmpty) {
    Object.assign(this, { element, whenEmpty });
    element.after(make("div", { className: "bar" }, this.#newer, this.#newest, this.#older));
    const area = element.parentElement;
    area.onpointerenter = () => { this.#pointerInside = true; };
    area.onpointerleave = () => { this.#pointerInside = false; };
    for (const use of ["touchstart", "touchend", "keydown"]) {
      for (const each of [area, $("viewer")]) each.addEventListener(use, () => { this.#lastUse = performance.now(); }, { passive: true });
    }
  }

  /** `query` holds the parameters of `v1/parts`, as pairs. */
  find(query) {
    [this.#query, this.#seen] = [query, 0];
    this.#showRows([], "");
    return this.#turnTo([]);
  }

  /** Unless the user `asked` for it, a list in use keeps its rows, and only their marks and pictures change. */
  async refresh(asked = false) {
    const turn = asked ? ++this.#turn : this.#turn, [top] = this.#rows.keys(), start = this.#pages.at(-1);
    const still = () => !asked && top && (start || this.#inUse());
    try {
      const newest = await this.#fetch();
      const parts = still() && newest[0]?.number !== top ? await this.#fetch(top + 1) : start ? await this.#fetch(start) : newest;
      if (turn !== this.#turn) return;
      if (!still()) this.#showRows(parts, this.whenEmpty);
      for (const part of parts) this.#rows.get(part.number)?.show(part);
      const waiting = newest[0]?.number > this.#seen;
      setText(this.#newest, waiting ? "Show new" : "Newest");
      this.#newest.classList.toggle("primary", waiting);
    } catch (error) {
      if (asked || !top) this.#showRows([], `The list cannot be read: ${error.message}.`);
    }
  }

  #inUse() {
    if ($("search").open && !$("search").contains(this.element)) return false; // it is in sight, but out of reach
    return this.#pointerInside || $("viewer").open || performance.now() - this.#lastUse < REST_MS;
  }

  /** One more than a page, to see whether there is another. */
  #fetch(before) {
    const query = new URLSearchParams([...this.#query, ["limit", PAGE + 1]]);
    if (before) query.set("before", before);
    return callJson("v1/parts", { query });
  }

  #showRows(parts, whenEmpty) {
    this.#rows = new Map(parts.slice(0, PAGE).map(({ number }) => [number, this.#rows.get(number) ?? new Row()]));
    this.#seen = Math.max(this.#seen, ...this.#rows.keys());
    setChildren(this.element, [...this.#rows.values()].map(row => row.element));
    this.element.dataset.empty = whenEmpty;
    this.#older.disabled = parts.length <= PAGE;
    this.#newer.disabled = !this.#pages.length;
  }

  #turnOn() {
    return this.#turnTo([...this.#pages, [...this.#rows.keys()].at(-1)]);
  }

  #turnTo(pages) {
    this.#pages = pages;
    this.element.scrollTop = 0;
    return this.refresh(true);
  }
}
