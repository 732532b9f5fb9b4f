// The banner, the last part with its pictures, and the alarms. Every dialog repeats the banner and the alarms.
import { Refusal, callJson } from "./api.js";
import { $, make, setText } from "./dom.js";
import { joined, masterOf, numberOf, piecesOf, scoreOf, showViews, when } from "./words.js";

const TIMEOUT_MS = 2000;
let shown = ""; // the key of the part whose pictures show

const strips = [...document.querySelectorAll("dialog")].map(dialog => {
  dialog.prepend(make("div", { className: "now" }, make("p"), make("p", { className: "alarm" })));
  return dialog.firstChild.children;
});

const captionOf = part => joined(
  `Last part ${numberOf(part)}`, masterOf(part), part.verdict, part.serial,
  part.defect, piecesOf(part), scoreOf(part), when(part.time), part.source,
);

/** `part` is given if the word is its verdict. */
function announce(word, reason, part) {
  $("banner").className = word;
  setText($("verdict"), word.toUpperCase());
  setText($("reason"), reason);
  $("last").classList.toggle("past", !part);
  for (const [strip] of strips) {
    strip.className = word;
    setText(strip, joined(`On the line now: ${word.toUpperCase()}`, part && numberOf(part), reason));
  }
}

function showAlarms({ faults = {}, drift = {}, masters }) {
  const alarms = [
    ...Object.entries(faults).map(([kind, text]) => make("p", { className: "fault" }, `Fault (${kind}): ${text}`)),
    ...Object.values(drift).map(text => make("p", { className: "drift" }, `Drift: ${text}`)),
    ...masters?.next ? [make("p", { className: "master" }, `The next part must be a ${masters.next} master.`)] : [],
  ];
  const texts = alarms.map(alarm => alarm.textContent);
  if ($("alarms").textContent !== texts.join("")) $("alarms").replaceChildren(...alarms);
  for (const [, strip] of strips) {
    strip.className = `alarm ${alarms[0]?.className ?? ""}`;
    setText(strip, joined(...texts));
  }
}

/** A verdict never shows beside another part's pictures. Returns the station's state, or nothing if there is none. */
export async function showNow() {
  let state;
  try {
    state = await callJson("screen/now", { query: { shown }, timeoutMs: TIMEOUT_MS });
  } catch (error) {
    const word = !(error instanceof Refusal) ? "offline" : [401, 403].includes(error.status) ? "locked" : "fault";
    showAlarms({});
    return announce(word, word === "offline" ? "the station does not answer" : error.message);
  }
  const { word, reason, part, key, pictures, product, bundle, dropped } = state;
  announce(word, reason, word === part?.verdict && part);
  if (key !== shown || !part) {
    showViews($("views"), part, pictures);
    shown = pictures ? key : "";
  }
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
