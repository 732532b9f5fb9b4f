// Moving the limit. It is kept in the address, so that a reload shows the same.
const chart = new Chart(setLimit);
let limit, settling;

function setLimit(wanted, typed = false) {
  limit = wanted === OWN ? OWN : Math.min(HIGHEST, Math.max(LOWEST, Math.round(wanted)));
  const shown = limit ?? COMMON_LIMIT, moved = limit !== OWN && Math.abs(limit - COMMON_LIMIT) > 1e-3;
  if (!typed) $("limit").value = shown ? asFactor(shown) : "";
  $("command").textContent = limit === OWN ? "" : `ncedge calibrate ${DATA.bundle} --limit ${asFactor(limit)}`;
  $("moved").hidden = $("reset").disabled = !moved;
  $("unmoved").hidden = moved;
  frameElement?.dispatchEvent(new CustomEvent("limit", { detail: moved ? limit / UNIT : null }));
  chart.showLimit(limit);
  showFigures(limit);
  clearTimeout(settling);
  settling = setTimeout(settle, 100);
}

/** The slower work waits until the hand rests. */
function settle() {
  showGalleries(limit);
  history.replaceState(null, "", limit === OWN ? "#" : `#${asFactor(limit)}`);
}

function followAddress() {
  setLimit(Number(location.hash.slice(1)) * UNIT || OWN);
  settle();
}

$("limit").oninput = ({ target }) => target.value && setLimit(target.valueAsNumber * UNIT, true);
$("limit").onchange = () => setLimit(limit);
$("reset").onclick = () => setLimit(OWN);
document.documentElement.classList.toggle("framed", Boolean(frameElement));
onbeforeprint = settle;
onhashchange = followAddress;
followAddress();
