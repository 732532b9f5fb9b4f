// The operator's page. It keeps nothing itself: all that it shows is read from the station and its record.
import { openChangeover } from "./changeover.js";
import { showCounts } from "./counts.js";
import { $, repeat } from "./dom.js";
import { PartList } from "./list.js";
import { refreshMark } from "./marking.js";
import { showNow } from "./now.js";
import { openSearch, refreshSearch } from "./search.js";
import { showMasters } from "./shift.js";
import { openViewer } from "./viewer.js";

const rejects = new PartList($("parts"), "There are none.");
let state; // the last that the station gave

for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
$("change").onclick = () => openChangeover(state);
$("find").onclick = $("record").onclick = () => openSearch(state?.products ?? []);
$("views").onclick = () => openViewer(state.part);

// Separate loops, so that a slow search of the record never holds the verdict up.
async function followVerdicts() {
  state = await showNow() ?? state;
  $("change").disabled = $("begin").disabled = !state;
  if (state) showMasters(state);
  $("views").disabled = !state?.part?.number;
}
await repeat(250, followVerdicts);
rejects.find(["reject", "review", "error"].map(verdict => ["verdict", verdict]));
for (const refresh of [() => showCounts(state.product), () => rejects.refresh(), refreshSearch, refreshMark]) {
  repeat(700, () => state && refresh());
}
