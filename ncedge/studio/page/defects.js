// The step Defects: pointing at them and naming them, on the marking page's stage.
import { $, make, setText } from "./dom.js";
import { Gallery } from "./gallery.js";
import { loadPicture } from "./mark/call.js";
import { Editor } from "./mark/editor.js";
import { boxBetween } from "./mark/shapes.js";
import { Stage } from "./mark/stage.js";
import { chosenTool, listenToPointer } from "./mark/tools.js";
import { act, address, count, get, imagesOn, isBusy, move, post, some, state } from "./project.js";
import { trainNow } from "./train.js";
import { acceptDrops, chooseFiles } from "./upload.js";

const REST_MS = 300, DOT = 5; // a point of another tool shows as a box that reaches this many pixels
const stage = new Stage(), list = new Gallery($("defect-list"), {
  onPress: image => inTurn(() => open(image.path)),
  caption: ({ kind, places }) => `${places ? "✓ " : ""}${kind || "No name"}`,
});
let current, resting, queue = Promise.resolve(); // `current` has the image's `path`, its `editor`, and what was `saved`

/** Saving, naming and opening each build on the last, so they wait for it. What is drawn is saved first. */
const inTurn = work => queue = queue.then(() => act(async () => {
  await save().catch(error => {
    if (work) current.saved = drawn(); // it is told once, and then no longer holds up the rest
    throw error;
  });
  await work?.();
}));

/** A shape of another tool goes back as it came, unless it was changed here. */
function asShape({ kind, box, shape }) {
  if (box) return { kind, box };
  const { points } = shape, around = sign => points[0].map(place => Math.max(0, Math.round(place + sign * DOT)));
  const outline = points.length > 2 ? { points } : { box: points[1] ? boxBetween(...points).map(Math.round) : boxBetween(around(-1), around(1)) };
  return { kind, ...outline, shape, shown: JSON.stringify(outline.box ?? points) };
}

function asPlace({ kind, box, points, shape, shown }) {
  if (shape && shown === JSON.stringify(box ?? points)) return { kind, shape };
  return box ? { kind, box } : { kind, shape: { ...shape, points } };
}

const drawn = () => JSON.stringify(current.editor.shapes.map(asPlace));

async function save() {
  if (!current || drawn() === current.saved) return;
  const { path, revision } = current, sent = drawn();
  Object.assign(current, { revision: await post("places", { path, revision, places: JSON.parse(sent) }), saved: sent });
  setText($("defects-state"), "Saved.");
}

function edited() {
  stage.draw(current.editor);
  $("undo").disabled = !current.editor.canUndo;
  $("clear").disabled = !current.editor.shapes.length;
  clearTimeout(resting);
  if (current.editor.draft || drawn() === current.saved) return;
  setText($("defects-state"), "");
  resting = setTimeout(inTurn, REST_MS);
}

async function open(path) {
  current = { path, editor: new Editor([], edited), saved: "[]" };
  listenToPointer(stage, current.editor);
  URL.revokeObjectURL($("photo").href.baseVal);
  stage.show(null, "", stage.size);
  edited();
  $("kind").value = list.images.find(image => image.path === path)?.kind ?? "";
  const [{ revision, places }, { src, size }] = await Promise.all([get("places", { path }), loadPicture(address("picture", { path }))]);
  current.editor.shapes = places.map(asShape);
  Object.assign(current, { revision, saved: drawn() });
  stage.show(path, src, size);
  edited();
}

function rename() {
  const named = current, kind = $("kind").value;
  inTurn(async () => [named.path] = await post("move", { paths: [named.path], shelf: "defects", kind }));
}

/** The next that has no marks, or else simply the next. */
function openNext() {
  const at = list.images.findIndex(image => image.path === current.path), later = [...list.images.slice(at + 1), ...list.images.slice(0, at)];
  return open((later.find(image => !image.places) ?? later[0] ?? current).path);
}

/** Every second test image of each kind, so that the others can still test it. */
async function spare() {
  const kinds = Map.groupBy(await imagesOn("test-bad"), image => image.kind);
  return [...kinds.values()].flatMap(images => images.filter((_, index) => index % 2)).map(image => image.path);
}

$("kind").onchange = rename;
$("undo").onclick = () => current.editor.undo();
$("clear").onclick = () => {
  current.editor.remember();
  current.editor.set({ shapes: [], selected: null });
};
$("next-defect").onclick = () => inTurn(openNext);
$("tools").onchange = () => $("stage").classList.toggle("moving", chosenTool() === "move");
$("add-defects").onclick = () => chooseFiles("defects", $("defects-state"));
$("borrow").onclick = async () => move(await spare(), "defects");
$("teach").onclick = () => inTurn().then(trainNow);
acceptDrops($("defects-step"), () => "defects", $("defects-state"));
addEventListener("keydown", ({ key, target }) => {
  const selected = current?.editor.selected;
  if (key === "Delete" && selected && !$("defects-step").hidden && target !== $("kind")) current.editor.remove(selected);
});
addEventListener("beforeunload", event => current && drawn() !== current.saved && event.preventDefault());

export default {
  name: "Defects",
  title: "Point at defects",
  lead: "Click each defect or drag a box around it, and name it. What only looks odd is harmless.",
  summary: () => count("defects") ? ["done", some(count("defects"), "bad part")] : ["", "Optional"],
  async show() {
    const [images, tests, spared] = await Promise.all([imagesOn("defects"), imagesOn("test-bad"), spare()]);
    $("no-defects").hidden = !($("pointing").hidden = !images.length);
    $("teach").hidden = !state.model?.outdated || isBusy() || !images.length;
    $("borrow").hidden = images.length > 0 || !spared.length;
    setText($("borrow"), `Take ${spared.length} of the test's`);
    if (images !== list.images) {
      const kinds = new Set([...images, ...tests].map(image => image.kind).filter(Boolean));
      $("kinds").replaceChildren(...[...kinds].map(value => make("option", { value })));
    }
    list.show(images);
    list.flag("chosen", new Set([current?.path]));
    const isGone = () => list.images.length && !list.images.some(image => image.path === current?.path);
    if (isGone()) inTurn(() => isGone() && open((list.images.find(image => !image.places) ?? list.images[0]).path));
  },
};
