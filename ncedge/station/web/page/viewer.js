// One part, large, with the buttons that mark it. Nothing but the operator changes which part this is.
import { callForUrl, callJson } from "./api.js";
import { $ } from "./dom.js";
import { MARKS, joined, numberOf, scoreOf, verdictOf, viewsOf, when } from "./words.js";

let part, onMarked, urls = [], loading = 0;

async function showPictures() {
  const thisLoad = ++loading, { number, views } = part;
  const path = $("heatmap").checked ? `v1/parts/${number}/overlay.jpg` : `screen/parts/${number}/plain.jpg`;
  const found = await Promise.all(views.map(({ name }) => callForUrl(path, { query: { view: name } }).catch(() => null)));
  if (thisLoad !== loading) return found.forEach(URL.revokeObjectURL);
  urls.forEach(URL.revokeObjectURL);
  urls = found;
  $("viewer-views").replaceChildren(...viewsOf(part, Object.fromEntries(views.map(({ name }, index) => [name, urls[index]]))));
}

/** Why a model could not learn from this part, if it could not. */
function obstacle() {
  const failed = part.views.filter(({ result }) => ["reject", "review"].includes(result.verdict));
  if (!failed.length) return "Only a reject can be marked.";
  return failed.some(({ result }) => !result.product) ? "An unknown product or an empty frame cannot be marked." : "";
}

function showMark(problem = "", busy = false) {
  $("mark-state").textContent = problem || (part.mark ? `Marked: ${MARKS[part.mark]}` : obstacle());
  for (const mark of Object.keys(MARKS)) {
    Object.assign($(`mark-${mark}`), { disabled: busy || Boolean(obstacle()), ariaPressed: part.mark === mark });
  }
  $("mark-undo").disabled = busy || !part.mark;
}

async function setMark(mark) {
  const { number } = part, report = onMarked;
  showMark("Saving…", true);
  let problem = "";
  const stored = await callJson(`v1/parts/${number}/mark`, mark ? { method: "PUT", body: { mark } } : { method: "DELETE" })
    .catch(async error => {
      // The answer may be all that was lost, so the record has the last word.
      const found = await callJson(`v1/parts/${number}`).catch(() => null);
      if (found?.mark !== mark) problem = `${found ? "Not saved" : "It may not be saved"}: ${error.message}.`;
      return found;
    });
  if (stored) report(stored);
  if (part.number !== number) return;
  part = stored ?? part;
  showMark(problem);
}

export function openViewer(opened, whenMarked) {
  [part, onMarked] = [opened, whenMarked];
  $("viewer-title").textContent = joined(`${numberOf(part)} ${verdictOf(part)}`, part.serial, scoreOf(part));
  $("viewer-details").textContent = `${part.reason}\n${joined(when(part.time), part.bundle, part.source)}`;
  $("viewer-views").replaceChildren();
  showMark();
  showPictures();
  $("viewer").showModal();
}

$("heatmap").onchange = showPictures;
$("mark-good").onclick = () => setMark("good");
$("mark-defect").onclick = () => setMark("defect");
$("mark-undo").onclick = () => setMark(null);
