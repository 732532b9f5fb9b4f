// Searching the record, and downloading it. The results have a list of their own, so that they hide no new reject.
import { callForUrl, callJson } from "./api.js";
import { $, make, setText } from "./dom.js";
import { PartList } from "./list.js";

const form = $("search-form"), results = new PartList($("results"), "Nothing matches.");

/** The form as parameters of the record's routes. */
function parameters() {
  const { serial, product, verdict, defect, since, until } = Object.fromEntries(new FormData(form));
  const number = Number(/^#(\d+)$/.exec(serial.trim())?.[1]);
  return [
    ...number ? [["after", `${number - 1}`], ["before", `${number + 1}`]] : [["serial_contains", serial.trim()]],
    ["product", product],
    ["defect", defect.trim()],
    ...new URLSearchParams(verdict),
    ...Object.entries({ since, until }).map(([key, time]) => [key, time && new Date(time).toISOString()]),
  ].filter(([, value]) => value);
}

function search() {
  $("search-problem").textContent = "";
  results.find(parameters());
}

function nameTheDownload() {
  setText($("download"), parameters().length ? "Download matches" : "Download all");
}

async function offerNames(products) {
  const names = await Promise.all(products.map(product => callJson("screen/defects", { query: { product } }).catch(() => [])));
  $("known-defects").replaceChildren(...[...new Set(names.flat())].map(name => new Option(name, name)));
}

/** It always opens with no filter. */
export function openSearch(products) {
  form.elements.product.replaceChildren(new Option("All", ""), ...products.map(name => new Option(name, name)));
  form.reset();
  offerNames(products);
  nameTheDownload();
  search();
  $("search").showModal();
}

export const refreshSearch = () => $("search").open && results.refresh();

$("zone").textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
form.oninput = nameTheDownload;
form.onsubmit = event => {
  event.preventDefault();
  search();
  $("results").scrollIntoView({ block: "nearest" });
};

$("download").onclick = async ({ target }) => {
  target.disabled = true;
  try {
    const query = parameters(), href = await callForUrl("v1/record.csv", { query, timeoutMs: null });
    make("a", { href, download: `${query.length ? "matches" : "record"}-UTC.csv` }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  } catch (error) {
    $("search-problem").textContent = `Not downloaded: ${error.message}.`;
  }
  target.disabled = false;
};
