// The marking page: loading, flipping through the images, and saving.
import { call, loadPicture } from "./call.js";
import { $ } from "./dom.js";
import { Editor } from "./editor.js";
import { showList } from "./list.js";
import { clamp, fromDrawing, isUnfinished, mistakes, regionFits, toDrawing } from "./shapes.js";
import { Stage } from "./stage.js";
import { HINTS, chosenTool, listenToPointer } from "./tools.js";

const FRAMED = window !== top, REST_MS = 300; // in the studio, a drawing is saved whenever the hand rests

const opened = await call("drawing").then(response => response.json(), error => {
  $("problems").textContent = error.message;
  throw error;
});
const { file, images, frame, drawing, job } = opened; // each request names the job, so that a stale tab is refused
const stage = new Stage(frame, `painted?job=${job}`), editor = new Editor(fromDrawing(drawing, frame), edited);
const failures = { image: "", save: "" };
const drawn = () => ({ ...toDrawing(editor.shapes), free_pose: $("free-pose").checked });
$("free-pose").checked = drawing.free_pose;
let saved = drawn(), status = FRAMED ? "What you draw is saved at once." : `Nothing has changed. Save writes ${file}.`;
let { revision } = opened, position = 0, saving = Promise.resolve(), resting;

/** Only these are sent, so that the rest of the file stays as it is. */
function changes() {
  return Object.entries(drawn()).filter(([key, value]) => JSON.stringify(value) !== JSON.stringify(saved[key]));
}

const toMend = () => mistakes(editor.shapes, frame, $("free-pose").checked);
const hasUnsaved = () => changes().length > 0 || isUnfinished(editor);

function edited() {
  clearTimeout(resting);
  if (FRAMED && !editor.draft) resting = setTimeout(() => !toMend().length && save(), REST_MS);
  refresh();
}

function refresh() {
  const misfit = stage.image && !regionFits(editor.shapes, stage.size) && "The region does not fit in this image.";
  $("problems").textContent = [failures.save, failures.image, misfit, ...toMend()].filter(Boolean).join("\n");
  $("status").textContent = !hasUnsaved() ? status : FRAMED ? "Not saved yet." : `There are changes that are not yet in ${file}.`;
  $("undo").disabled = !editor.canUndo;
  $("hint").textContent = HINTS[chosenTool()];
  $("stage").classList.toggle("moving", chosenTool() === "move");
  stage.draw(editor);
  showList(editor, image => flipTo(images.indexOf(image)));
}

async function flipTo(wanted) {
  const index = $("position").value = position = clamp(wanted, 0, images.length - 1);
  const name = images[index].split("/").slice(-2).join("/");
  const { src = "", size, error } = await loadPicture(`picture?job=${job}&index=${index}`).catch(error => ({ error }));
  if (index !== position) return URL.revokeObjectURL(src);
  URL.revokeObjectURL($("photo").href.baseVal);
  stage.show(error ? null : images[index], src, size ?? stage.size);
  failures.image = error && `${name}: ${error.message}`;
  $("caption").textContent = `${index + 1} of ${images.length}: ${name}${size ? `, ${size.join("×")}` : ""}`;
  refresh();
}

async function send() {
  const sent = drawn();
  try {
    if (editor.draft?.points) throw new Error("close the outline at its first corner, or press Escape to drop it.");
    if (toMend().length) throw new Error("mend this first.");
    const body = JSON.stringify({ revision, changes: Object.fromEntries(changes()) });
    if (!FRAMED || changes().length) ({ revision } = await (await call(`drawing?job=${job}`, { method: "PATCH", body })).json());
    [saved, status, failures.save] = [sent, FRAMED ? "Saved." : `Saved. Train with --config ${file}`, ""];
  } catch (error) {
    [status, failures.save] = ["", `Not saved: ${error.message}`];
  }
  refresh();
}

/** One at a time, since each needs the revision that the last one made. */
const save = () => saving = saving.then(send);

const KEYS = {
  ArrowLeft: () => flipTo(position - 1),
  ArrowRight: () => flipTo(position + 1),
  Delete: () => editor.selected && editor.remove(editor.selected),
  Escape: () => editor.set({ draft: null, selected: null }),
  "Control+z": () => editor.undo(),
  "Control+s": save,
};
onkeydown = event => {
  const action = KEYS[(event.ctrlKey || event.metaKey ? "Control+" : "") + event.key];
  if (!action || (event.target.matches("#list input") && action !== save)) return;
  event.preventDefault();
  action();
};
onbeforeunload = event => {
  if (hasUnsaved()) event.preventDefault();
};
$("tools").onchange = () => editor.finishDraft();
$("undo").onclick = () => editor.undo();
$("save").onclick = save;
$("save").hidden = document.body.classList.toggle("framed", FRAMED);
$("free-pose").onchange = edited;
$("previous").onclick = KEYS.ArrowLeft;
$("next").onclick = KEYS.ArrowRight;
$("position").max = images.length - 1;
$("position").oninput = ({ target }) => flipTo(target.valueAsNumber);
$("zoom-in").onclick = () => stage.zoomBy(1.5);
$("zoom-out").onclick = () => stage.zoomBy(1 / 1.5);
$("fit").onclick = () => stage.fit();
listenToPointer(stage, editor);
flipTo(0);
