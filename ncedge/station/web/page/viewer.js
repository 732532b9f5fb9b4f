// One part, large, with the buttons that mark it. Nothing but the operator changes which part this is.
import { callForUrl, callJson } from "./api.js";
import { $, setText } from "./dom.js";
import { joined, markOf, scoreOf, showViews, titleOf, when } from "./words.js";

const ZOOM = 3; // as in style.css
let part, onMarked, urls = [], loading = 0;
let problem = "", saving = 0, changes = 0; // a reading of the record that was asked for before a change is out of date

async function showPictures() {
  const thisLoad = ++loading, { number, views, regions } = part;
  const path = $("heatmap").checked ? `v1/parts/${number}/overlay.jpg` : `screen/parts/${number}/plain.jpg`;
  const picture = (...request) => callForUrl(...request).catch(() => null);
  const found = await Promise.all([
    regions.length ? picture(`screen/parts/${number}/close-up.jpg`) : null,
    ...views.map(({ name }) => picture(path, { query: { view: name } })),
  ]);
  if (thisLoad !== loading) return found.forEach(URL.revokeObjectURL);
  urls.forEach(URL.revokeObjectURL);
  urls = found;
  const byView = Object.fromEntries(views.map(({ name }, index) => [name, urls[index + 1]]));
  showViews($("viewer-views"), part, { views: byView, close_up: urls[0] });
}

/** A press enlarges a picture around that place, and another shows it whole. */
function zoom({ target, offsetX, offsetY }) {
  if (!target.matches("img")) return;
  const frame = target.parentElement;
  if (frame.classList.toggle("zoomed")) frame.scrollTo(ZOOM * offsetX - frame.clientWidth / 2, ZOOM * offsetY - frame.clientHeight / 2);
}

/** Why a model could not learn from this part, if it could not. */
function obstacle() {
  if (part.verdict === "pass") return "";
  const failed = part.views.filter(({ result }) => ["reject", "review"].includes(result.verdict));
  if (!failed.length) return "An error cannot be marked.";
  return failed.some(({ result }) => !result.product) ? "An unknown product or an empty frame cannot be marked." : "";
}

function showMark() {
  setText($("mark-state"), saving ? "Saving…" : problem || (part.mark ? `Marked: ${markOf(part)}` : obstacle()));
  for (const mark of ["good", "defect"]) {
    Object.assign($(`mark-${mark}`), { disabled: saving > 0 || Boolean(obstacle()), ariaPressed: part.mark === mark });
  }
  $("mark-undo").disabled = saving > 0 || !part.mark;
}

async function setMark(mark) {
  const { number } = part, report = onMarked, body = { mark, view: $("mark-view").value || null };
  let failure = "";
  saving++, changes++;
  showMark();
  const stored = await callJson(`v1/parts/${number}/mark`, mark ? { method: "PUT", body } : { method: "DELETE" })
    .catch(async error => {
      // The answer may be all that was lost, so the record has the last word.
      const found = await callJson(`v1/parts/${number}`).catch(() => null);
      if (error.status || found?.mark !== mark) failure = `${found ? "Not saved" : "It may not be saved"}: ${error.message}.`;
      return found;
    });
  saving--, changes++;
  if (stored) report?.(stored);
  if (part.number === number) [part, problem] = [stored ?? part, failure];
  showMark();
}

/** Another screen may have marked the part. */
export async function refreshViewer() {
  const before = changes;
  const found = $("viewer").open && await callJson(`v1/parts/${part.number}`).catch(() => null);
  if (!found || before !== changes || found.mark === part.mark) return;
  [part, problem] = [found, ""];
  showMark();
}

export function openViewer(opened, whenMarked) {
  [part, onMarked, problem] = [opened, whenMarked, ""];
  changes++;
  const passed = part.verdict === "pass", choices = passed && part.views.length > 1 ? part.views : [];
  $("viewer-title").textContent = joined(titleOf(part), part.serial, scoreOf(part));
  $("viewer-details").textContent = `${part.reason}\n${joined(when(part.time), part.bundle, part.source)}`;
  $("viewer-views").replaceChildren();
  $("mark-good").hidden = passed;
  $("mark-defect").textContent = passed ? "Escape: it is defective" : "Real defect";
  $("mark-view").replaceChildren(new Option("Seen by…", ""), ...choices.map(({ name }) => new Option(name, name)));
  $("mark-view").hidden = !choices.length;
  showMark();
  showPictures();
  $("viewer").showModal();
}

$("viewer-views").onclick = zoom;
$("heatmap").onchange = showPictures;
$("mark-good").onclick = () => setMark("good");
$("mark-defect").onclick = () => setMark("defect");
$("mark-undo").onclick = () => setMark(null);
