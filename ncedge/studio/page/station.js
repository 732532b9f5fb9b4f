// The step Station. The token stays in this tab, and goes when the tab is closed.
import { $, make, setText } from "./dom.js";
import { act, asLimits, asSentence, asTime, post, setRows, some, state } from "./project.js";

const LOOK_EVERY_MS = 5000;
let access = JSON.parse(sessionStorage.station ?? "null"); // its `address`, the `token`, and who it is used `by`
let seen, silence = "", lookedAt = 0, sending = false, fetched = ""; // `silence` says why the station was not `seen`

const versionOf = checksum => state.versions.find(version => version.checksum === checksum);

/** Each product's and view's bundle. Most stations have one. */
const slots = () => Object.entries(seen?.status.bundles ?? {}).flatMap(([product, { views }]) => Object.entries(views).map(
  ([view, bundle]) => ({ product, view, ...bundle, label: Object.keys(views).length > 1 ? `${product}, ${view}` : product })));

/** The one that was chosen, or else one that runs a version of this project. */
function slot() {
  const all = slots();
  return all.find(each => each.label === $("slot").value) ?? all.find(each => versionOf(each.checksum)) ?? (all.length === 1 ? all[0] : null);
}

async function look() {
  lookedAt = Date.now();
  [seen, silence] = await post("station/look", access).then(found => [found, ""], error => [null, asSentence(error.message)]);
}

function order(route, options, then) {
  const { product, view, checksum: running } = slot();
  act(async () => {
    sending = true;
    show();
    try {
      const answer = await post(`station/${route}`, { ...access, product, view, running, ...options });
      then?.(answer);
    } finally {
      await look();
      sending = false;
    }
  });
}

function showRunning() {
  const running = slot(), last = state.versions.at(-1), version = versionOf(running?.checksum), approval = running?.approval;
  const labels = slots().map(each => each.label);
  if (`Choose a product…${labels.join("")}` !== $("slot").textContent) {
    $("slot").replaceChildren(make("option", { value: "" }, "Choose a product…"), ...labels.map(value => make("option", { value }, value)));
    $("slot").value = running?.label ?? "";
  }
  $("slot").hidden = labels.length < 2;
  setText($("line-address"), access.address);
  setText($("running"), silence ? "The station does not answer" : !seen ? "Connecting…" : !running ? "Which product is this?"
    : version ? `Version ${version.number} is running` : "It runs a model that is not from this project");
  setText($("running-detail"), !running ? "" : !approval ? "Nobody has approved it."
    : `Approved by ${approval.by}, ${asTime(approval.time)}, with a limit of ${asLimits([...new Set(Object.values(approval.limits))])}.`);
  setText($("faults"), silence || Object.values(seen?.status.faults ?? {}).map(asSentence).join(" "));
  $("send").hidden = !running || !last || last === version;
  setText($("send"), `Send version ${last?.number}`);
  $("roll-back").hidden = !running?.previous;
  setText($("roll-back"), versionOf(running?.previous) ? `Go back to version ${versionOf(running.previous).number}` : "Go back to the one before");
  $("sending").hidden = !($("send").disabled = $("roll-back").disabled = $("fetch").disabled = sending);

  const waiting = seen?.marks.filter(mark => mark.product === running?.product && mark.view === running?.view).length;
  $("fetch").hidden = !waiting;
  setText($("marked-state"), waiting ? `Operators have marked ${some(waiting, "image")} that the model can learn from.`
    : fetched || "Images that operators mark as good or as defects will show here.");
}

/** An entry of the audit trail, with this project's bundles named by their versions. */
function inWords({ who, role, words }) {
  const named = state.versions.reduce((text, { checksum, number }) => text.replace(`bundle ${checksum.slice(0, 12)}`, `version ${number}`), words);
  return `${who || `The ${role}`} ${named}`;
}

function show(entering) {
  const last = state.versions.at(-1);
  if (entering) {
    $("address").value ||= state.station ?? "";
    $("sender").value ||= localStorage.person ?? "";
  }
  $("connection").hidden = $("first-start").hidden = !($("line").hidden = !access);
  $("trail").hidden = !access || !seen;
  $("marked").hidden = !access || !slot();
  setText($("first-advice"), last ? "Whoever installs it starts it once with this command, on this computer or with a copy of the folder. Later versions are sent from here."
    : "Approve a version first. The station starts with it.");
  $("serve").hidden = !last;
  setText($("serve"), state.serve);
  if (!access) return;
  showRunning();
  setRows($("audit"), (seen?.audit ?? []).map(entry => [make("small", {}, asTime(entry.time)), inWords(entry)]));
  if (!sending && (entering || Date.now() > lookedAt + LOOK_EVERY_MS)) look().then(() => show());
}

$("connection").onsubmit = event => {
  event.preventDefault();
  act(async () => {
    const given = { address: $("address").value, token: $("token").value, by: localStorage.person = $("sender").value.trim() };
    seen = await post("station/look", { ...given, certificate: await $("certificate").files[0]?.text() });
    [silence, lookedAt, sessionStorage.station] = ["", Date.now(), JSON.stringify(access = given)];
  });
};
$("disconnect").onclick = () => act(() => sessionStorage.station = access = seen = null);
$("slot").onchange = () => show();
$("send").onclick = () => order("send", { version: state.versions.at(-1).number });
$("roll-back").onclick = () => order("rollback");
$("fetch").onclick = () => order("fetch", {}, ({ good, defect }) =>
  fetched = `Fetched ${some(good, "image")} for Review, and ${some(defect, "image")} for Defects. Look at them, and train again.`);

export default {
  name: "Station",
  title: "Run it on a station",
  lead: "The line does not stop. The old version answers until the new one has passed its checks.",
  summary() {
    const version = access && versionOf(slot()?.checksum);
    if (!version) return silence && access ? ["attention", "No answer"] : ["", access ? "Connected" : "Not connected"];
    return [version === state.versions.at(-1) ? "done" : "attention", `Runs version ${version.number}`];
  },
  show,
};
