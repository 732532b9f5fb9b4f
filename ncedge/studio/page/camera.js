// The live camera, with its aids for focus and exposure.
import { $, make, setText } from "./dom.js";
import { asSentence, get, post, refresh, some } from "./project.js";

const PAUSE_MS = 120, SHARP = 0.92; // of the best sharpness so far
const DARK = 0.4, CLIPPED = 0.02; // the highlights' level, and the share of pixels that may be white
let shelf, taken, opening; // `opening` stands for one press of Open

const explain = error => setText($("camera-problem"), asSentence(error?.message ?? ""));

/** Sharpness depends on the scene, so it can only be compared with the best that was seen. */
function showReadings({ sharpness, level, clipped }, best) {
  $("focus").value = sharpness / best;
  $("level").value = clipped > CLIPPED ? 1 : Math.min(level, 0.97);
  setText($("focus-advice"), sharpness / best >= SHARP ? "The sharpest so far. Turn the lens both ways to be sure." : "It was sharper before. Turn the lens back.");
  setText($("level-advice"), clipped > CLIPPED ? `${Math.round(100 * clipped)}% is pure white, where no defect shows. Is that on the part?`
    : level < DARK ? "Dark. Add light, or expose longer." : "Good.");
}

async function watch() {
  const own = opening = {}, exposure = $("exposure").valueAsNumber;
  explain();
  await post("camera/open", { source: $("source").value.trim(), ...exposure && { exposure } });
  localStorage.camera = $("source").value;
  for (let best = 0; own === opening; await new Promise(resume => setTimeout(resume, PAUSE_MS))) {
    const { error, ...frame } = await get("camera").catch(error => ({ error }));
    if (own !== opening) return;
    if (error || $("take").disabled) explain(error);
    $("preview").hidden = $("take").disabled = Boolean(error);
    if (error) continue;
    $("preview").src = frame.picture;
    showReadings(frame, best = Math.max(best, frame.sharpness));
  }
}

export function openCamera(wanted, title) {
  [shelf, taken] = [wanted, 0];
  $("source").value = localStorage.camera ?? "0";
  $("taken").textContent = `It goes to “${title}”.`;
  $("preview").hidden = $("take").disabled = true;
  explain();
  $("camera").showModal();
}

$("camera-form").onsubmit = event => {
  event.preventDefault();
  watch().catch(explain);
};
$("find").onclick = () => post("camera/find").then(found => {
  if (!found.length) throw new Error("no industrial camera was found");
  $("cameras").replaceChildren(...found.map(({ source, maker, model }) => make("option", { value: source }, `${maker} ${model}`)));
  $("source").value = found[0].source;
  explain();
}).catch(explain);
$("take").onclick = () => post("camera/take", {}, { shelf }).then(path => {
  $("taken").textContent = `${some(taken += Boolean(path), "picture")} taken. Put the next part in place.`;
  explain();
}).catch(explain);
$("close-camera").onclick = () => $("camera").close();
$("camera").onclose = () => {
  opening = null;
  post("camera/close").finally(refresh);
};
