// The image with the shapes on top, and the way from the screen to its pixels.
import { $, makeSvg } from "./dom.js";
import { TITLES, clamp, corners } from "./shapes.js";

const HANDLE = 7, LABEL = 14; // screen pixels
const LEAST_ZOOM = 0.02, MOST_ZOOM = 64;

export class Stage {
  size = [1, 1]; // of the image that shows
  image; // its path
  zoom = 1;
  #origin = [0, 0]; // where its top left corner lies on the stage
  #content = { shapes: [] };

  /** `frame` is the size of the mask, and `painted` the address of its picture. */
  constructor(frame, painted) {
    Object.assign(this, { frame, painted });
    new ResizeObserver(() => this.fit()).observe($("stage"));
  }

  show(image, url, size) {
    const resized = `${size}` !== `${this.size}`;
    Object.assign(this, { image, size });
    $("photo").setAttribute("href", url);
    if (resized) this.fit();
  }

  /** The size of the picture in whose pixels a shape of this kind is measured. */
  sizeFor(kind) {
    return kind === "ignored" ? this.frame : this.size;
  }

  /** The corner of a pixel that is nearest to the pointer. */
  pointAt(event, kind) {
    const size = this.sizeFor(kind);
    return this.#onStage(event).map((place, axis) => {
      const share = (place - this.#origin[axis]) / this.zoom / this.size[axis];
      return clamp(Math.round(share * size[axis]), 0, size[axis]);
    });
  }

  fit() {
    const { width, height } = $("stage").getBoundingClientRect();
    if (!width) return; // another step of the studio shows
    this.zoom = 0.94 * Math.min(width / this.size[0], height / this.size[1]);
    this.#origin = [width, height].map((length, axis) => (length - this.zoom * this.size[axis]) / 2);
    this.draw();
  }

  /** Zoom about the pointer, or without an event about the middle. */
  zoomBy(factor, event) {
    const centre = event ? this.#onStage(event) : [$("stage").clientWidth / 2, $("stage").clientHeight / 2];
    const zoom = clamp(this.zoom * factor, LEAST_ZOOM, MOST_ZOOM);
    this.#origin = centre.map((place, axis) => place - (place - this.#origin[axis]) * zoom / this.zoom);
    this.zoom = zoom;
    this.draw();
  }

  panBy(shift) {
    this.#origin = this.#origin.map((place, axis) => place + shift[axis]);
    this.draw();
  }

  /** `content` holds the `shapes`, the `selected` one, and the `draft` that is being drawn. */
  draw(content = this.#content) {
    const { shapes, selected, draft } = this.#content = content;
    $("view").setAttribute("transform", `translate(${this.#origin}) scale(${this.zoom})`);
    $("stage").classList.toggle("magnified", this.zoom > 3);
    $("shapes").replaceChildren(...[...shapes, ...draft ? [draft] : []].map((shape, index) => {
      const elsewhere = shape.image && shape.image !== this.image;
      const parts = this.#parts(shape, shape === draft, (shape === selected && !elsewhere) || (shape === draft && !shape.box));
      return makeSvg("g", { class: `${shape.kind} ${elsewhere ? "elsewhere" : ""}`, "data-shape": index }, ...parts);
    }));
  }

  #parts(shape, unfinished, withHandles) {
    const [width, height] = this.size, own = this.sizeFor(shape.kind);
    if (shape.kind === "painted") return [makeSvg("image", { href: this.painted, width, height, preserveAspectRatio: "none" })];
    const points = corners(shape).map(([x, y]) => [x * width / own[0], y * height / own[1]]);
    if (!points.length) return [];
    const label = { x: points[0][0], y: points[0][1] - 6 / this.zoom, "font-size": LABEL / this.zoom };
    const handle = ([cx, cy], corner) => makeSvg("circle", { cx, cy, r: HANDLE / this.zoom, "data-corner": corner });
    return [
      shape.kind === "region" && makeSvg("path", { class: "shade", d: `M0,0H${width}V${height}H0ZM${points.join(" ")}Z` }),
      makeSvg(unfinished && !shape.box ? "polyline" : "polygon", { points: points.join(" ") }),
      shape.kind !== "ignored" && makeSvg("text", label, shape.name || TITLES[shape.kind]),
      ...withHandles ? points.map(handle) : [],
    ].filter(Boolean);
  }

  #onStage({ clientX, clientY }) {
    const { left, top } = $("stage").getBoundingClientRect();
    return [clientX - left, clientY - top];
  }
}
