// The step Review: good images that training questions, and rejects that an operator called good.
import { $, make, setText } from "./dom.js";
import { Gallery, corner } from "./gallery.js";
import { address, count, imagesOn, isBusy, move, nameOf, state } from "./project.js";
import { scoreInWords } from "./scores.js";
import { needsTraining, trainNow } from "./train.js";

const MANY = 5; // from so many on, they can be answered together
const ANSWERS = { "It is good": "confirmed", "It is bad": "defects", "Leave out": "removed" };
const origin = ({ path }) => path.startsWith("from-station/") ? "An operator called it good" : nameOf(path);
const questions = new Gallery($("questions"), {
  caption: origin,
  extras: ({ path }) => [make("div", { className: "bar" }, ...Object.entries(ANSWERS).map(([label, shelf]) =>
    make("button", { onclick: () => move([path], shelf) }, label)))],
});
const kept = new Gallery($("confirmed"), { extras: ({ path }) => [corner("Take back", () => move([path], "good"))] });
const open = () => state.questioned.length + count("from-station");

$("train-again").onclick = trainNow;
$("all-good").onclick = () => move(questions.images.map(image => image.path), "confirmed");

export default {
  name: "Review",
  title: "Review the odd ones",
  lead: "These were given as good, but look unusual. A bad part that is learned as good lets its defect pass.",
  summary: () => open() ? ["attention", `${open()} to look at`] : state.model ? ["done", "Nothing open"] : ["", "After training"],
  async show() {
    $("nothing-to-review").hidden = open() > 0;
    setText($("nothing-to-review"), state.model ? "There is nothing to review." : "Training will show here the images that it doubts.");
    $("retrain").hidden = open() > 0 || isBusy() || !needsTraining() || !(state.model || state.job?.problem);
    $("many").hidden = open() < MANY;
    $("kept").hidden = !count("confirmed");
    setText($("kept").firstChild, `Kept as good: ${count("confirmed")}`);
    $("sheet").hidden = Boolean(state.bundle) || !state.questioned.length || !state.sheet;
    const sheet = address("sheet", { made: state.sheet });
    if (!$("sheet").hidden && !$("sheet").lastChild.src.endsWith(sheet)) $("sheet").lastChild.src = sheet;
    kept.show(await imagesOn("confirmed"));
    questions.show([...state.questioned, ...await imagesOn("from-station")]);
    questions.judge(({ score }, { image }) => [origin(image), scoreInWords(score)].filter(Boolean).join(" · "), true);
  },
};
