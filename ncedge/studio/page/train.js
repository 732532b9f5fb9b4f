// The step Train.
import { $, make, setText } from "./dom.js";
import { asSentence, count, isBusy, some, start, state } from "./project.js";

export const needsTraining = () => !state.model || state.model.outdated || !state.bundle;

/** For the buttons of other steps. */
export function trainNow() {
  location.hash = "train";
  start("train");
}

function setList(list, texts) {
  if (texts.join("") !== list.textContent) list.replaceChildren(...texts.map(text => make("li", {}, text)));
}

/** A heading, and what to do. */
function situation() {
  const { model, fewest, job } = state, missing = fewest - count("good");
  if (missing > 0) return ["Too few images", `Training needs at least ${fewest} good parts to learn from. Add ${missing} more under Images.`];
  if (job?.running && job.name === "train") return ["Training", "You can close this tab. The work goes on."];
  const stopped = job?.cancelled && job.name === "train" ? "You cancelled it, and nothing was lost. " : "";
  if (!model) return [`Ready to learn ${some(count("good"), "good image")}`, `${stopped}It takes a few minutes. The first training needs the internet.`];
  if (model.outdated) {
    return ["The model is out of date", stopped + (model.anew ? "The marks have changed, or an image that it learned is gone. A new model starts at its own limit."
      : "There is something new to learn. An update keeps your limit.")];
  }
  return [`The model has learned ${some(model.images, "good part")}`, state.bundle ? "" : `${stopped}It is not ready for a station yet.`];
}

$("train").onclick = () => start("train");
$("train-anew").onclick = () => start("train", { anew: true });

export default {
  name: "Train",
  title: "Train",
  lead: "The model learns what a good part looks like.",
  job: "train",
  summary: () => !state.model ? ["", "Not yet"] : needsTraining() ? ["attention", "Out of date"] : ["done", `${state.model.images} learned`],
  show() {
    const { model, job } = state, [heading, advice] = situation();
    const warnings = job?.name === "train" ? job.warnings.map(asSentence) : [];
    setText($("model-state"), heading);
    setText($("model-advice"), advice);
    setList($("findings"), model && !model.outdated && !isBusy() ? model.findings : []);
    setText($("train"), !model || model.anew ? "Train" : model.outdated ? "Update" : "Finish");
    $("train").hidden = !needsTraining();
    $("train-anew").hidden = !model || (model.anew && needsTraining());
    $("train").disabled = $("train-anew").disabled = isBusy() || count("good") < state.fewest;
    $("warnings").hidden = !warnings.length;
    setText($("warnings").firstChild, some(warnings.length, "warning"));
    setList($("warnings").lastChild, warnings);
  },
};
