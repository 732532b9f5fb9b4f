// The banner, the last part with its pictures, and the alarms.
import { Refusal, callJson } from "./api.js";
import { $, make, setText } from "./dom.js";
import { joined, numberOf, scoreOf, viewsOf, when } from "./words.js";

const TIMEOUT_MS = 2000;
let shown = ""; // the key of the part whose pictures show

const captionOf = part =>
  joined(`Last part ${numberOf(part)}`, part.verdict, part.serial, scoreOf(part), when(part.time), part.source);

function announce(word, reason, current = false) {
  $("banner").className = word;
  setText($("verdict"), word.toUpperCase());
  setText($("reason"), reason);
  $("last").classList.toggle("past", !current);
}

function showAlarms({ faults, drift }) {
  const alarms = [
    ...Object.entries(faults).map(([kind, text]) => make("p", { className: "fault" }, `Fault (${kind}): ${text}`)),
    ...Object.values(drift).map(text => make("p", { className: "drift" }, `Drift: ${text}`)),
  ];
  if ($("alarms").textContent !== alarms.map(alarm => alarm.textContent).join("")) $("alarms").replaceChildren(...alarms);
}

/** The verdict and its pictures change in one step. Returns the station's state, or nothing if there is none. */
export async function showNow() {
  let state;
  try {
    state = await callJson("screen/now", { query: { shown }, timeoutMs: TIMEOUT_MS });
  } catch (error) {
    const word = !(error instanceof Refusal) ? "offline" : [401, 403].includes(error.status) ? "locked" : "fault";
    $("alarms").replaceChildren();
    return announce(word, word === "offline" ? "the station does not answer" : error.message);
  }
  const { word, reason, part, key, pictures, product, bundle, dropped } = state;
  announce(word, reason, word === part?.verdict);
  if (pictures || !part) $("views").replaceChildren(...part ? viewsOf(part, pictures) : []);
  shown = key;
  setText($("caption"), part ? captionOf(part) : "No part yet");
  setText($("product"), product);
  setText($("engine"), joined(
    dropped && `${dropped} frames dropped`,
    part?.latency_ms && `${part.latency_ms.toFixed(0)} ms`,
    `${bundle.backend} ${bundle.precision}`,
    `bundle ${bundle.checksum.slice(0, 12)}`,
  ));
  showAlarms(state);
  return state;
}

// A hidden tab stops asking, so it must not come back showing an old verdict.
document.addEventListener("visibilitychange", () => announce("waiting", ""));
