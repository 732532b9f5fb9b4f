// The operator's opinion of the part in the viewer: a mark first, then its places and its name. Each change is saved at once.
import { callJson } from "./api.js";
import { $, setText } from "./dom.js";
import { Layer } from "./layer.js";
import { markOf } from "./words.js";

const NEW_NAME = "\n"; // which no name can be
let open; // the `part`, and all else that lasts only while the viewer shows it
let queue = Promise.resolve(), changes = 0; // a reading of the record that was asked for before a change is out of date

const failed = ({ result }) => ["reject", "review"].includes(result.verdict);
const opinionOf = ({ mark, pointed }) => ({ mark, view: pointed?.view ?? null, defect: pointed?.defect ?? null, places: pointed?.places ?? [] });

/** Why a model could not learn from this part, if it could not. */
function obstacle(part) {
  if (part.kind === "master") return "A master part cannot be marked.";
  if (part.verdict === "pass") return "";
  if (!part.views.some(failed)) return "An error cannot be marked.";
  const isEmpty = ({ result }) => !result.product && result.reason.startsWith("no part");
  return part.views.some(isEmpty) ? "An empty frame cannot be marked." : "";
}

function hint({ mark, places }) {
  if (places.length) return "Tap a place to remove it.";
  return `Tap ${mark === "good" ? "what is harmless" : "the defect"}, or drag a box around it.`;
}

function show() {
  const { part, saving, problem, layers } = open, opinion = opinionOf(part), pointing = Boolean(open.pointing && part.mark && layers.size);
  setText($("mark-state"), saving ? "Saving…" : problem || (part.mark ? `Marked: ${markOf(part)}` : obstacle(part)));
  setText($("hint"), pointing ? hint(opinion) : "");
  for (const mark of ["good", "defect"]) {
    Object.assign($(`mark-${mark}`), { disabled: saving > 0 || Boolean(obstacle(part)), ariaPressed: part.mark === mark });
  }
  $("mark-undo").disabled = saving > 0 || !part.mark;
  Object.assign($("point"), { disabled: !(part.mark && layers.size), ariaPressed: pointing });
  setText($("point"), part.mark === "good" ? "Harmless place" : "Point at it");
  $("viewer-views").classList.toggle("pointing", pointing);
  for (const [view, layer] of layers) layer.show(view === opinion.view ? opinion.places : [], part.mark);
  const naming = open.naming && part.mark === "defect";
  Object.assign($("mark-name"), { disabled: part.mark !== "defect", hidden: naming });
  $("new-name").hidden = !naming;
  if (!saving) showChoices(opinion);
}

function showChoices({ view, defect }) {
  const names = open.names = [...new Set([...open.names, defect])].filter(Boolean), select = $("mark-name");
  if (select.length !== names.length + 2) {
    select.replaceChildren(new Option("No name", ""), ...names.map(name => new Option(name, name)), new Option("New name…", NEW_NAME));
  }
  select.value = defect ?? "";
  if (view && !$("mark-view").hidden) $("mark-view").value = view;
}

/** `change` gives what is to differ from the stored opinion. Changes wait for each other, so that none is lost. */
function save(change) {
  const own = open, { number } = own.part;
  own.saving++, changes++;
  show();
  queue = queue.then(async () => {
    const before = opinionOf(own.part), body = { ...before, ...change(before) };
    own.problem = "";
    const stored = await callJson(`v1/parts/${number}/mark`, body.mark ? { method: "PUT", body } : { method: "DELETE" })
      .catch(async error => {
        // The answer may be all that was lost, so the record has the last word.
        const found = await callJson(`v1/parts/${number}`).catch(() => null);
        const saved = !error.status && found?.mark === body.mark && (!body.mark || found.marked !== own.part.marked);
        if (!saved) own.problem = `${found ? "Not saved" : "It may not be saved"}: ${error.message}.`;
        return found;
      });
    own.saving--, changes++;
    own.part = stored ?? own.part;
    own.report?.(own.part);
    show();
  });
}

/** A defect's place must never turn into a harmless one, and a stray tap must not make one. */
function setMark(mark) {
  const view = $("mark-view").value || null;
  open.pointing = mark === "defect";
  save(before => before.mark === mark ? {} : { mark, view, defect: null, places: [] });
}

/** The layer on which the operator points in a view. All places are in one view. */
export function layerFor(view, size, pieces) {
  const placesIn = opinion => opinion.view === view ? opinion.places : [];
  const layer = new Layer(
    size,
    pieces,
    place => save(before => ({ view, places: [...placesIn(before), place] })),
    place => save(before => ({ places: before.places.filter(each => `${each}` !== `${place}`) })),
  );
  open.layers.set(view, layer);
  show();
  return layer.element;
}

/** Another screen may have marked the part. */
export async function refreshMark() {
  const before = changes;
  const found = $("viewer").open && !open.saving && await callJson(`v1/parts/${open.part.number}`).catch(() => null);
  if (!found || before !== changes || found.marked === open.part.marked) return;
  Object.assign(open, { part: found, problem: "", pointing: false });
  show();
}

/** `report` hears of the part whenever its mark is saved. */
export async function openMarking(part, report) {
  const own = open = { part, report, problem: "", saving: 0, layers: new Map(), names: [], pointing: false, naming: false };
  const passed = part.verdict === "pass", choices = passed && part.views.length > 1 ? part.views : [];
  changes++;
  $("mark-good").hidden = passed;
  $("mark-defect").textContent = passed ? "Escape: it is defective" : "Real defect";
  $("mark-view").replaceChildren(new Option("Seen by…", ""), ...choices.map(({ name }) => new Option(name, name)));
  $("mark-view").hidden = !choices.length;
  $("mark-name").replaceChildren();
  show();
  const known = await callJson("screen/defects", { query: { product: part.bundle } }).catch(() => []);
  own.names.unshift(...known);
  show();
}

$("mark-good").onclick = () => setMark("good");
$("mark-defect").onclick = () => setMark("defect");
$("mark-undo").onclick = () => setMark(null);
$("mark-view").onchange = ({ target: { value } }) => open.part.mark && save(() => ({ view: value || null, places: [] }));
$("point").onclick = () => {
  open.pointing = !open.pointing;
  show();
};
$("mark-name").onchange = ({ target: { value } }) => {
  if (value !== NEW_NAME) return save(() => ({ defect: value || null }));
  open.naming = true;
  show();
  Object.assign($("new-name"), { value: "" }).focus();
};
$("new-name").onkeydown = ({ key, isComposing, target }) => key === "Enter" && !isComposing && target.blur();
$("new-name").onblur = ({ target }) => {
  const typed = target.value.trim(), defect = open.names.find(name => name.toLowerCase() === typed.toLowerCase()) ?? typed;
  open.naming = false;
  if (defect) save(() => ({ defect }));
  else show();
};
