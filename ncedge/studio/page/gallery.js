// Images as tiles. A tile's picture loads, and its layout is worked out, only when it comes into sight.
import { $, make, makeSvg, setChildren, setText } from "./dom.js";
import { address, get, nameOf, state } from "./project.js";

export function view({ path }) {
  $("large").replaceWith(make("img", { id: "large", alt: "This file cannot be read.", src: address("picture", { path }) }));
  $("viewed").textContent = path;
  $("viewer").showModal();
}

export const corner = (label, onclick) => make("button", { className: "corner", type: "button", onclick }, label);

export class Gallery {
  images = [];
  #tiles = new Map();

  /** `extras` gives further elements for an image's tile. */
  constructor(element, { onPress = view, extras = () => [], caption = ({ kind, path }) => [kind, nameOf(path)].filter(Boolean).join(" · ") } = {}) {
    Object.assign(this, { element, onPress, extras, caption });
  }

  show(images) {
    if (images === this.images) return;
    const keyOf = image => `${image.path} ${image.stamp} ${image.places}`;
    this.images = images;
    this.#tiles = new Map(images.map(image => [keyOf(image), this.#tiles.get(keyOf(image)) ?? this.#make(image)]));
    setChildren(this.element, [...this.#tiles.values()]);
  }

  /** Each tile has its `image`. */
  get tiles() {
    return [...this.#tiles.values()];
  }

  /** Give a class to the tiles of these paths, and take it from the others. */
  flag(name, paths) {
    for (const tile of this.tiles) tile.classList.toggle(name, paths.has(tile.image.path));
  }

  /** Frame what the bundle objects to, or perhaps else the oddest spot, and caption each tile with `describe(result, tile)`. */
  async judge(describe, orOddest = false) {
    if (this.judging) return;
    this.judging = true;
    for (const tile of this.tiles) {
      if (!state.bundle || tile.judgedBy === state.bundle.checksum || !this.element.checkVisibility()) continue;
      tile.judgedBy = state.bundle.checksum;
      const result = await get("verdict", { path: tile.image.path }).catch(() => null);
      if (!result) continue;
      tile.querySelector("svg")?.remove();
      tile.firstChild.append(framesOf(orOddest && !result.regions.length ? result.oddest : result.regions, result.size));
      setText(tile.querySelector("figcaption"), describe(result, tile));
    }
    this.judging = false;
  }

  #make(image) {
    const { path, stamp } = image, onerror = ({ target }) => target.alt = "This file cannot be read.";
    const picture = make("img", { loading: "lazy", fetchPriority: "low", alt: "", draggable: false, onerror, src: address("thumbnail", { path, stamp }) });
    const face = make("button", { className: "face", type: "button", ariaLabel: nameOf(path), onclick: event => this.onPress(image, event) }, picture);
    return make("figure", { className: "tile", image }, face, make("figcaption", {}, this.caption(image)), ...this.extras(image));
  }
}

function framesOf(regions, size) {
  const room = 0.015 * Math.max(...size);
  return makeSvg("svg", { viewBox: `0 0 ${size.join(" ")}` }, ...regions.map(({ box: [x, y, width, height] }) =>
    makeSvg("rect", { x: x - room, y: y - room, width: width + 2 * room, height: height + 2 * room, rx: room })));
}

/** A gallery in which a click chooses an image, and a click with Shift all since the last. */
export class Chooser extends Gallery {
  chosen = new Set();
  #last;

  constructor(element, onChange = () => {}) {
    super(element, { extras: image => [corner("Enlarge", () => view(image))] });
    this.onChange = onChange;
    this.onPress = ({ path }, { shiftKey }) => {
      const paths = this.images.map(image => image.path), ends = [path, this.#last].map(each => paths.indexOf(each));
      const range = shiftKey && ends[1] >= 0 ? paths.slice(Math.min(...ends), Math.max(...ends) + 1) : [path];
      this.#last = path;
      this.choose(this.chosen.has(path) && !shiftKey ? [...this.chosen].filter(other => other !== path) : [...this.chosen, ...range]);
    };
  }

  show(images) {
    if (images === this.images) return;
    super.show(images);
    this.choose(images.map(image => image.path).filter(path => this.chosen.has(path)));
  }

  choose(paths) {
    this.flag("chosen", this.chosen = new Set(paths));
    this.onChange();
  }
}
