// What the pointer does on the stage. A tool takes the press, and returns what to do as it moves and ends.
import { $ } from "./dom.js";
import { boxBetween, clamp, reshaped, shifted } from "./shapes.js";

const SLIP = 4, REACH = 10; // screen pixels: a shorter drag is a click, and a nearer click hits a corner

export const HINTS = {
  move: "Choose a tool above. With this one, drag a shape, its corners or the image. The wheel zooms.",
  region: "Drag a box around all that should be inspected. Flip through the images to see that the part stays inside.",
  piece: "If an image holds several parts, drag a tight box around a typical one. Each is then found and judged alone.",
  ignored: "Drag a box over something that may differ between good parts, such as a date code. No defect is found there.",
  outline: "Click each corner of an area to ignore. Click the first corner again to close it, or press Escape to drop it.",
  defect: "Drag a box as wide as the smallest defect that must be found. Its shorter side sets the resolution.",
  counted: "Drag a tight box around one example of a part that should be counted, then give it a name.",
};

export const chosenTool = () => $("tools").querySelector(":checked").value;

const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const onScreen = event => [event.clientX, event.clientY];
const difference = (to, from) => to.map((value, axis) => value - from[axis]);

function pan(press, stage) {
  let last = onScreen(press);
  return {
    move(event) {
      stage.panBy(difference(onScreen(event), last));
      last = onScreen(event);
    },
  };
}

function move(press, stage, editor) {
  const shape = editor.shapes[press.target.closest("[data-shape]")?.dataset.shape], { corner } = press.target.dataset;
  editor.set({ selected: shape });
  if (!shape) return pan(press, stage);
  const before = structuredClone(shape), start = stage.pointAt(press, shape.kind);
  return {
    begin: () => editor.remember(),
    move(event) {
      const point = stage.pointAt(event, shape.kind), size = stage.sizeFor(shape.kind);
      const place = corner ? reshaped(before, +corner, point) : shifted(before, difference(point, start), size);
      editor.update(shape, { ...place, mistyped: {} });
    },
  };
}

/** What a click points at. */
function boxAround(point, stage) {
  const reach = Math.ceil(REACH / stage.zoom);
  return boxBetween(...[-reach, reach].map(shift => point.map((place, axis) => clamp(place + shift, 0, stage.size[axis]))));
}

function drawBox(press, stage, editor) {
  const kind = chosenTool(), start = stage.pointAt(press, kind);
  const example = { counted: { name: "", image: stage.image }, piece: { image: stage.image } }[kind];
  return {
    move: event => editor.set({ draft: { kind, ...example, box: boxBetween(start, stage.pointAt(event, kind)) } }),
    end() {
      if (!editor.draft && ["place", "harmless"].includes(kind)) return editor.add({ kind, box: boxAround(start, stage) });
      if (!editor.draft?.box?.slice(2).every(Boolean)) return editor.set({ draft: null });
      editor.add(editor.draft);
      if (kind === "counted") document.querySelector(".selected .name").focus();
    },
  };
}

function addCorner(press, stage, editor) {
  const point = stage.pointAt(press, "ignored"), points = editor.draft?.points ?? [];
  const hits = corner => distance(corner, point) * stage.zoom < REACH;
  if (points.length >= 3 && (hits(points[0]) || hits(points.at(-1)))) editor.finishDraft();
  else editor.set({ draft: { kind: "ignored", points: [...points, point] } });
  return {};
}

export function listenToPointer(stage, editor) {
  const surface = $("stage");
  let press, gesture, dragging;
  surface.onpointerdown = event => {
    if (!event.isPrimary || !stage.image) return;
    surface.setPointerCapture(event.pointerId);
    const tool = event.button ? pan : { move, outline: addCorner }[chosenTool()] ?? drawBox;
    [press, gesture, dragging] = [event, tool(event, stage, editor), false];
  };
  surface.onpointermove = event => {
    if (!gesture || !event.isPrimary || (!dragging && distance(onScreen(event), onScreen(press)) < SLIP)) return;
    if (!dragging) gesture.begin?.();
    dragging = true;
    gesture.move?.(event);
  };
  surface.onpointerup = surface.onpointercancel = () => {
    gesture?.end?.();
    gesture = null;
  };
  surface.onwheel = event => {
    event.preventDefault();
    stage.zoomBy(Math.exp(-event.deltaY / 400), event);
  };
  surface.oncontextmenu = event => event.preventDefault();
}
