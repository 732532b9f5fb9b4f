// The step Approve, with the master parts.
import { $, make, setText } from "./dom.js";
import { Chooser, Gallery, corner } from "./gallery.js";
import { address, asLimits, asTime, count, imagesOn, isBusy, move, setRows, start, state } from "./project.js";
import { caveats } from "./test.js";
import { acceptDrops, chooseFiles } from "./upload.js";

const VERDICTS = { pass: "Passes", reject: "Rejected", review: "Review", error: "Error" };
const chooser = new Chooser($("choices"));
const masters = [["master-good", "test-good", "pass"], ["master-bad", "test-bad", "reject"]].map(([shelf, tests, wanted]) => {
  const element = $(shelf).querySelector(".gallery");
  element.dataset.empty = "Drop images here.";
  acceptDrops($(shelf), () => shelf);
  $(shelf).querySelector("button").onclick = () => choose(shelf, tests);
  return { shelf, wanted, gallery: new Gallery(element, { extras: ({ path }) => [corner("Remove", () => move([path], "removed"))] }) };
});

async function choose(shelf, tests) {
  const closing = work => () => {
    $("chooser").close();
    work();
  };
  chooser.show(await imagesOn(tests));
  chooser.choose([]);
  $("choose").onclick = closing(() => chooser.chosen.size && move([...chooser.chosen], shelf, { copy: true }));
  $("choose-files").onclick = closing(() => chooseFiles(shelf));
  $("chooser").showModal();
}

function showFacts() {
  const figures = state.tested?.figures, facts = !figures ? [] : [
    ["Good parts rejected", `${figures.false_rejects} of ${figures.good}`],
    ["Bad parts passed", `${figures.escapes} of ${figures.defective}`],
    ["Limit", asLimits(state.bundle.limits)],
  ];
  if (facts.flat().join("") === $("approval-facts").textContent) return;
  $("approval-facts").replaceChildren(...facts.flatMap(([term, value]) => [make("dt", {}, term), make("dd", {}, value)]));
}

$("approval").onsubmit = event => {
  event.preventDefault();
  start("approve", { by: localStorage.person = $("approver").value.trim(), bundle: state.tested.bundle });
};

export default {
  name: "Approve",
  title: "Approve",
  lead: "Your name goes with this model and its limit to the station's audit trail.",
  job: "approve",
  summary() {
    const last = state.versions.at(-1);
    return state.approved ? ["done", `Version ${last.number}`] : last ? ["attention", "Has changed"] : ["", "Not yet"];
  },
  async show(entering) {
    const { tested, approved, versions } = state, number = versions.at(-1)?.number ?? 0;
    if (entering) $("approver").value ||= localStorage.person ?? "";
    setText($("approval-state"), approved ? `Version ${number} is approved` : tested ? `Version ${number + 1}` : "Run the test first");
    const masterless = !count("master-bad") && "There is no bad master part, so the station cannot prove that it still rejects.";
    setText($("approval-advice"), tested && !approved ? [caveats(), masterless].filter(Boolean).join(" ") : "");
    showFacts();
    $("signature").hidden = approved;
    $("approve").disabled = isBusy() || !tested;
    $("history").hidden = !versions.length;
    setRows($("versions"), versions.toReversed().map(({ number, by, time, limits }) => [
      `Version ${number}`, `${by}, ${asTime(time)}`, asLimits([...new Set(Object.values(limits))]),
      make("a", { href: address("report", { version: number }), target: "_blank" }, "Report"),
    ]));
    for (const { shelf, wanted, gallery } of masters) {
      gallery.show(await imagesOn(shelf));
      gallery.judge(({ verdict }, tile) => {
        const wrong = tile.classList.toggle("wrong", verdict !== wanted && verdict !== "review");
        return `${VERDICTS[verdict]}${wrong ? ": wrong" : " ✓"}`;
      });
    }
  },
};
