// The step Test, which shows the sign-off report.
import { $, setText } from "./dom.js";
import { address, asLimits, count, isBusy, some, start, state } from "./project.js";

let reported, tried; // the test that the frame shows, and the limit that was dragged to in it

/** A heading, what to do, and whether the test can run. */
function situation() {
  if (!state.model) return ["There is no model yet", "Train one first.", false];
  if (!count("test-good")) return ["There are no test images", "Add good and bad parts to test with under Images.", false];
  const images = `${some(count("test-good"), "good part")} and ${some(count("test-bad"), "bad part")}`;
  return [`Ready to test ${images}`, state.versions.length ? `It is compared with version ${state.versions.at(-1).number}.` : "", true];
}

/** What makes a test say less than it seems to. */
export function caveats() {
  const figures = state.tested?.figures;
  return [
    state.model?.outdated && "The model has not learned your latest changes. Train first.",
    figures && !figures.defective && "No bad part was tested, so nobody knows how many would pass.",
    figures?.errors && `Test images that could not be judged: ${figures.errors}.`,
    figures?.learned && `Test images that were left out, because the model has learned them: ${figures.learned}.`,
  ].filter(Boolean).join(" ");
}

function showLimit() {
  $("use-limit").hidden = !tried;
  $("use-limit").disabled = isBusy();
  setText($("use-limit"), tried ? `Use ${asLimits([tried])}` : "");
  setText($("limit-state"), tried ? "These figures are for a limit that is not set yet." : "A higher limit rejects fewer good parts, and lets more bad ones pass.");
}

$("report").addEventListener("limit", ({ detail }) => {
  tried = detail;
  showLimit();
});
$("run-test").onclick = () => start("test");
$("use-limit").onclick = () => start("test", { limit: tried, bundle: state.tested.bundle });

export default {
  name: "Test",
  title: "Test, and choose the limit",
  lead: "See how many good parts would be rejected, and how many bad ones would escape.",
  job: "test",
  summary() {
    if (!state.tested) return ["", "Not yet"];
    const { false_rejects: rejects, escapes } = state.tested.figures;
    return ["done", some(rejects + escapes, "mistake")];
  },
  show() {
    const { tested } = state, [heading, advice, possible] = situation();
    $("report").hidden = $("limit-bar").hidden = !tested;
    $("untested").hidden = Boolean(tested) || (isBusy() && state.job.name === "test");
    setText($("test-state"), heading);
    setText($("test-advice"), advice);
    setText($("test-notice"), caveats());
    $("run-test").disabled = isBusy() || !possible;
    const report = tested && address("report", { of: tested.bundle, on: tested.images });
    if (report && report !== reported) [reported, tried, $("report").src] = [report, null, report];
    showLimit();
  },
};
