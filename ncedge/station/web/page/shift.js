// The start of a shift: the operator's name for the audit trail, and the master parts.
import { call } from "./api.js";
import { $, setText } from "./dom.js";
import { joined, when } from "./words.js";

const QUALITIES = ["good", "bad"];
const OUTCOMES = { right: ["pass", "Judged rightly"], wrong: ["reject", "Judged wrongly"], unjudged: ["error", "Not judged; run it again"] };

export function showMasters({ masters, product }) {
  setText($("masters-title"), `Master parts of ${product}`);
  for (const quality of QUALITIES) {
    const check = masters[quality], awaited = masters.next === quality;
    const [colour, outcome] = OUTCOMES[check?.details.outcome] ?? ["", "Never run"];
    const last = joined(outcome, check?.details.verdict, check && when(check.time), check?.who);
    $(`${quality}-check`).className = awaited ? "master" : colour;
    setText($(`${quality}-check`), awaited ? "Run it past the camera now." : last);
  }
  $("no-master").disabled = !masters.next;
}

async function announce(request) {
  $("shift-problem").textContent = "";
  await call("v1/masters/next", request).catch(error => {
    $("shift-problem").textContent = `That failed: ${error.message}.`;
  });
}

for (const master of QUALITIES) $(`${master}-master`).onclick = () => announce({ method: "PUT", body: { master } });
$("no-master").onclick = () => announce({ method: "DELETE" });
$("operator").value = sessionStorage.operator ?? "";
$("operator").oninput = ({ target }) => { sessionStorage.operator = target.value; };
$("begin").onclick = () => $("shift").showModal();
