// The frame around the steps. A step has a `name`, a `title` and a `lead`, perhaps the name of its `job`, a
// `summary()` that gives its standing and a few words for the list, and `show(entering)`.
import approve from "./approve.js";
import defects from "./defects.js";
import { $, make, repeat, setText } from "./dom.js";
import images from "./images.js";
import mark from "./marking.js";
import { act, asSentence, complain, isBusy, post, refresh, state } from "./project.js";
import review from "./review.js";
import station from "./station.js";
import test from "./test.js";
import train from "./train.js";

const STEPS = { images, mark, train, review, defects, test, approve, station }, IDS = Object.keys(STEPS);
const BUSY_MS = 500, IDLE_TURNS = 6; // at rest, the folder is read only at every sixth turn
const links = IDS.map(id => make("a", { href: `#${id}` }, make("b", {}, STEPS[id].name), make("small", {})));
let shown, turns = 0;

function showJob(step) {
  const { job } = state, counting = job?.done < job?.total;
  $("job").hidden = !isBusy();
  setText($("job-problem"), job && job.name === step.job ? asSentence(job.problem ?? "") : "");
  if (!isBusy()) return;
  setText($("job-stage"), `${job.stage}…`);
  setText($("job-count"), counting ? `${job.done} of ${job.total}` : "");
  if (counting) $("job-bar").value = job.done / job.total;
  else $("job-bar").removeAttribute("value");
}

function show() {
  const id = IDS.find(each => `#${each}` === location.hash) ?? IDS[0], step = STEPS[id], entering = id !== shown;
  const next = IDS[IDS.indexOf(shown = id) + 1];
  setText($("project"), state.name);
  document.title = `${state.name} · ncedge studio`;
  IDS.forEach((each, index) => {
    const [standing, words] = isBusy() && state.job.name === STEPS[each].job ? ["busy", "Working…"] : STEPS[each].summary();
    Object.assign(links[index], { className: standing, ariaCurrent: each === id ? "step" : null });
    setText(links[index].lastChild, words);
    $(`${each}-step`).hidden = each !== id;
  });
  setText($("title"), step.title);
  setText($("lead"), step.lead);
  setText($("command"), [state.enter, ...state.commands[id]].join("\n"));
  Object.assign($("onward"), { hidden: !next, href: `#${next}` }).classList.toggle("primary", step.summary()[0] === "done");
  setText($("onward"), `${STEPS[next]?.name} →`);
  showJob(step);
  step.show(entering);
}

$("steps").append(...links.map(link => make("li", {}, link)));
for (const id of IDS) $(`${id}-step`).hidden = true;
$("cancel").onclick = () => act(() => post("cancel"));
addEventListener("project", show);
onhashchange = () => {
  complain("");
  if (state) show();
  refresh();
};
repeat(BUSY_MS, () => (!state || (!document.hidden && (isBusy() || ++turns % IDLE_TURNS === 0))) && refresh());
