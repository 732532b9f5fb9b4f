// The operator page. Whatever the station sends is set as text, never as markup.
const POLL_MS = 300, TIMEOUT_MS = 2000, STALE_S = 30;
const $ = id => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
let shown;

async function call(path, method = "GET") {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  $("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.status === 401 ? "enter the token" : (await response.json()).detail);
  return response;
}

async function loadImage(image, path) {
  const former = image.src;
  try {
    image.src = URL.createObjectURL(await (await call(path)).blob());
    image.hidden = false;
  } catch {
    image.hidden = true;
  }
  URL.revokeObjectURL(former);
}

function announce(word, colour, reason) {
  $("verdict").textContent = word;
  $("reason").textContent = reason;
  $("panel").style.background = `var(--${colour})`;
}

function showVerdict({ latest, faults }) {
  const stopped = faults.camera || faults.backend || faults.record;
  if (stopped) announce("FAULT", "error", stopped);
  else if (!latest) announce("WAITING", "idle", "no part yet");
  else if (latest.age_s > STALE_S) announce("WAITING", "idle", `no part for ${Math.round(latest.age_s)} s`);
  else announce(latest.verdict.toUpperCase(), latest.verdict, latest.reason);
}

function showFigures(status) {
  const { latest, faults, drift } = status, engine = status.bundles[status.bundle];
  $("engine").textContent = `${engine.backend} ${engine.precision}, bundle ${engine.checksum.slice(0, 8)}`;
  $("score").textContent = latest?.score?.toFixed(2) ?? "–";
  $("yield").textContent = status.yield === null ? "–" : `${(100 * status.yield).toFixed(1)}%`;
  $("parts").textContent = Object.values(status.verdicts).reduce((sum, count) => sum + count, 0);
  $("latency").textContent = latest ? `${latest.latency_ms.toFixed(0)} ms` : "–";
  $("dropped").textContent = status.dropped_frames;
  $("alarms").replaceChildren(
    ...Object.entries(faults).map(([kind, text]) => make("p", { textContent: `Fault (${kind}): ${text}` })),
    ...Object.values(drift).map(text => make("p", { textContent: `Drift: ${text}`, className: "drift" })),
  );
  $("alarms").hidden = !$("alarms").children.length;
  if (!$("bundle").length) $("bundle").append(...Object.keys(status.bundles).map(name => new Option(name, name)));
  if (document.activeElement !== $("bundle")) $("bundle").value = status.bundle;
}

function showTrend(trend) {
  $("trend").replaceChildren(...trend.map(({ score, verdict }, index) => {
    const bar = document.createElementNS("http://www.w3.org/2000/svg", "rect"), height = 50 * Math.min(2, score ?? 2);
    const attributes = { x: 5 * index, y: 100 - height, width: 4, height, fill: `var(--${verdict})` };
    for (const [name, value] of Object.entries(attributes)) bar.setAttribute(name, value);
    return bar;
  }));
}

function rejectCard({ number, source, reason }) {
  const card = make("div", { id: `reject-${number}` }), image = make("img", { alt: "", title: source ?? "" });
  const button = make("button", { textContent: "Good part" });
  button.onclick = () => call(`v1/rejects/${number}/false`, "POST").then(
    () => Object.assign(button, { textContent: "Filed", disabled: true }),
    error => (button.textContent = `Not filed: ${error.message}`),
  );
  loadImage(image, `v1/rejects/${number}.jpg`);
  card.append(image, make("span", { textContent: `#${number} ${reason}` }), button);
  return card;
}

function showRejects(rejects) {
  for (const reject of [...rejects].reverse()) if (!$(`reject-${reject.number}`)) $("rejects").prepend(rejectCard(reject));
  for (const card of [...$("rejects").children].slice(rejects.length)) {
    URL.revokeObjectURL(card.firstChild.src);
    card.remove();
  }
}

async function poll() {
  try {
    const status = await (await call("v1/status")).json(), { latest } = status;
    showVerdict(status);
    showFigures(status);
    showTrend(status.trend);
    showRejects(status.rejects);
    if (latest && latest.number !== shown) {
      shown = latest.number;
      $("source").textContent = `#${latest.number ?? "?"} ${latest.source ?? ""}`;
      await loadImage($("frame"), "v1/latest.jpg");
    }
  } catch (error) {
    announce("OFFLINE", "error", $("login").hidden ? "the station does not answer" : error.message);
  }
  setTimeout(poll, POLL_MS);
}

$("login").onsubmit = event => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value);
};
$("bundle").onchange = async () => {
  await call(`v1/bundles/${encodeURIComponent($("bundle").value)}/select`, "POST").finally(() => $("bundle").blur());
};
poll();
