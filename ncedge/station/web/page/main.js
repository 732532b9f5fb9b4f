// The operator's page. It keeps nothing itself: all that it shows is read from the station and its record.
import { openChangeover } from "./changeover.js";
import { showCounts } from "./counts.js";
import { $, repeat } from "./dom.js";
import { showHistory } from "./history.js";
import { showNow } from "./now.js";
import { openSearch } from "./search.js";

let state; // the last that the station gave

for (const button of document.querySelectorAll("[data-closes]")) button.onclick = () => button.closest("dialog").close();
$("change").onclick = () => openChangeover(state);
$("find").onclick = $("record").onclick = () => openSearch(state?.products ?? []);

// Three loops, so that a slow search of the record never holds the verdict up.
async function followVerdicts() {
  state = await showNow() ?? state;
  $("change").disabled = !state;
}
await repeat(250, followVerdicts);
repeat(700, () => state && showCounts(state.product));
repeat(700, () => state && showHistory());
