// What lies over a large picture: the pieces' numbers and the operator's places. All of it is in the image's own pixels.
import { makeSvg } from "./dom.js";

const TAP = 12; // screen pixels that a finger may slip before it draws a box
const RING = 0.035, LABEL = 0.04; // of the image's longer side

export class Layer {
  #size;
  #places = [];
  #shapes = makeSvg("g", { class: "places" });
  #start; // the press that began the stroke

  /** A place is [x, y] or [x, y, width, height]. `onAdd` gets a new one, and `onRemove` one that was tapped. */
  constructor(size, pieces, onAdd, onRemove) {
    this.#size = size;
    const labels = pieces.map(({ x, y, verdict }, index) =>
      makeSvg("text", { x, y, class: verdict, "font-size": LABEL * Math.max(...size) }, index + 1));
    this.element = Object.assign(makeSvg("svg", { viewBox: `0 0 ${size.join(" ")}` }, ...labels, this.#shapes), {
      onpointerdown: event => {
        if (!event.isPrimary || event.button) return;
        this.#start = event;
        this.element.setPointerCapture(event.pointerId);
      },
      onpointermove: event => this.#isStroke(event) && this.#draw(this.#placeUpTo(event)),
      onpointercancel: () => this.#endStroke(),
      onpointerup: event => {
        if (!this.#isStroke(event)) return;
        const place = this.#placeUpTo(event), tapped = place?.length === 2 && this.#places.findLast(each => this.#covers(each, place));
        this.#endStroke();
        if (tapped) onRemove(tapped);
        else if (place) onAdd(place);
      },
    });
    // Otherwise a quick stroke counts as a fling, which swallows the next tap.
    this.element.addEventListener("touchmove", event => event.preventDefault(), { passive: false });
  }

  show(places, mark) {
    this.#places = places;
    this.#shapes.classList.toggle("harmless", mark === "good");
    this.#draw();
  }

  #isStroke(event) {
    return event.pointerId === this.#start?.pointerId;
  }

  #endStroke() {
    this.#start = null;
    this.#draw();
  }

  /** Nothing if the stroke misses the image. A box is cut to it. */
  #placeUpTo(event) {
    const toImage = this.element.getScreenCTM().inverse(), [width, height] = this.#size;
    const [from, to] = [this.#start, event].map(({ clientX, clientY }) => new DOMPoint(clientX, clientY).matrixTransform(toImage));
    const tap = Math.hypot(event.clientX - this.#start.clientX, event.clientY - this.#start.clientY) < TAP, end = tap ? from : to;
    const [left, top] = ["x", "y"].map(axis => Math.max(0, Math.floor(Math.min(from[axis], end[axis]))));
    const [right, bottom] = [["x", width], ["y", height]].map(([axis, side]) => Math.min(side, Math.floor(Math.max(from[axis], end[axis])) + 1));
    if (left < right && top < bottom) return tap ? [left, top] : [left, top, right - left, bottom - top];
  }

  get #radius() {
    return RING * Math.max(...this.#size);
  }

  #covers([left, top, width, height], [x, y]) {
    if (!width) return Math.hypot(x - left, y - top) <= this.#radius;
    const slack = this.#radius / 2; // so that a thin box can be hit
    return x >= left - slack && x <= left + width + slack && y >= top - slack && y <= top + height + slack;
  }

  #draw(draft) {
    this.#shapes.replaceChildren(...[...this.#places, ...draft ? [draft] : []].map(([x, y, width, height]) =>
      width ? makeSvg("rect", { x, y, width, height }) : makeSvg("circle", { cx: x, cy: y, r: this.#radius })));
  }
}
