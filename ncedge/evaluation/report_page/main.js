// Moving the limit. It is kept in the address, so that a reload shows the same.
const chart = new Chart(setLimit);
let limit, settling;

function setLimit(wanted, typed = false) {
  limit = Math.min(HIGHEST, Math.max(LOWEST, Math.round(wanted)));
  if (!typed) $("limit").value = asScore(limit);
  $("command").textContent = `ncedge calibrate ${DATA.bundle} --limit ${asScore(limit)}`;
  $("moved").hidden = $("reset").disabled = limit === OWN_LIMIT;
  $("unmoved").hidden = limit !== OWN_LIMIT;
  chart.showLimit(limit);
  showFigures(limit);
  clearTimeout(settling);
  settling = setTimeout(settle, 100);
}

/** The slower work waits until the hand rests. */
function settle() {
  showGalleries(limit);
  history.replaceState(null, "", `#${asScore(limit)}`);
}

$("limit").oninput = ({ target }) => target.value && setLimit(target.valueAsNumber * OWN_LIMIT, true);
$("limit").onchange = () => setLimit(limit);
$("reset").onclick = () => setLimit(OWN_LIMIT);
onbeforeprint = settle;
setLimit((Number(location.hash.slice(1)) || 1) * OWN_LIMIT);
settle();
