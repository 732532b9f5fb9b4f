// The counts, the kinds of defect and the trend of scores. A chosen start is kept in the address, so that a reload keeps it.
import { callJson } from "./api.js";
import { $, make, makeSvg, setText } from "./dom.js";
import { joined, when } from "./words.js";

const TITLES = ["Parts", "Yield", "Reject", "Review", "Error"];

function figuresOf({ pass = 0, reject = 0, review = 0, error = 0 } = {}) {
  const parts = pass + reject + review + error;
  // Rounded down, so that 100% means every part.
  return [parts, parts ? `${(Math.floor(1000 * pass / parts) / 10).toFixed(1)}%` : "–", reject, review, error];
}

/** The limit lies at half the height. An error has no score, and fills all of it. */
function bar([verdict, score], index) {
  const height = 50 * Math.min(2, score ?? 2);
  return makeSvg("rect", { class: verdict, x: 6 * index, y: 100 - height, width: 5, height });
}

/** `defects` holds names and counts, the most frequent first. */
function showDefects(product, defects = []) {
  const most = Math.max(...defects.map(([, count]) => count)), nameOf = name => name ?? "no name";
  setText($("frequent"), defects[0]?.[0] ? joined(...defects.map(([name, count]) => `${count} × ${nameOf(name)}`)) : "");
  setText($("defects-title"), `Defects of ${product}`);
  $("defects").replaceChildren(...defects.map(([name, count]) => make(
    "li", {}, make("span", {}, nameOf(name)), make("meter", { max: most, value: count }), make("b", {}, count),
  )));
}

const counts = TITLES.map(title => make("b", { id: `count-${title.toLowerCase()}` }, "–"));
$("counts").append(...TITLES.map((title, index) => make("span", {}, make("small", {}, title), counts[index])));

export async function showCounts(product) {
  try {
    const { since, products } = await callJson("screen/counts", { query: location.hash.slice(1) });
    const own = new Map(Object.entries(products)).get(product);
    figuresOf(own?.verdicts).forEach((figure, index) => setText(counts[index], `${figure}`));
    setText($("since"), `Since ${when(since)}. The dashed line is the limit.`);
    showDefects(product, own?.defects);
    $("trend").replaceChildren(...own?.trend.map(bar) ?? []);
    $("products").replaceChildren(...Object.entries(products).map(([name, { verdicts }]) =>
      make("tr", {}, ...[name, ...figuresOf(verdicts)].map(text => make("td", {}, text)))));
    if (document.activeElement !== $("start")) $("start").valueAsNumber = localMinute(new Date(since));
  } catch (error) {
    setText($("since"), `These counts are old: ${error.message}`);
  }
}

const localMinute = date => 60_000 * (Math.floor(date / 60_000) - date.getTimezoneOffset());

function countSince(date) {
  location.replace(`#${date ? new URLSearchParams({ since: date.toISOString() }) : ""}`);
}

$("figures").onclick = () => $("totals").showModal();
$("start").onchange = ({ target }) => countSince(target.value && new Date(target.value));
$("from-now").onclick = () => countSince(new Date());
$("today").onclick = () => countSince(null);
