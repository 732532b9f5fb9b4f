// Searching the record, and downloading it.
import { callForUrl } from "./api.js";
import { $, make } from "./dom.js";
import { searchHistory } from "./history.js";

const form = $("search-form");

/** The form as parameters of the record's routes. */
function parameters() {
  const { serial, product, verdict, since, until } = Object.fromEntries(new FormData(form));
  const number = Number(/^#(\d+)$/.exec(serial.trim())?.[1]);
  return [
    ...number ? [["after", `${number - 1}`], ["before", `${number + 1}`]] : [["serial", serial.trim()]],
    ["product", product],
    ...verdict.split(" ").map(each => ["verdict", each]),
    ...Object.entries({ since, until }).map(([key, time]) => [key, time && new Date(time).toISOString()]),
  ].filter(([, value]) => value);
}

export function openSearch(products) {
  const select = form.elements.product, chosen = select.value;
  select.replaceChildren(new Option("All", ""), ...products.map(name => new Option(name, name, false, name === chosen)));
  $("search-problem").textContent = "";
  $("search").showModal();
}

form.onsubmit = event => {
  event.preventDefault();
  searchHistory(parameters());
  $("search").close();
};

$("clear").onclick = () => {
  form.reset();
  form.requestSubmit();
};

$("download").onclick = async ({ target }) => {
  target.disabled = true;
  try {
    const href = await callForUrl("v1/record.csv", { query: parameters(), timeoutMs: null });
    make("a", { href, download: "record.csv" }).click();
    setTimeout(URL.revokeObjectURL, 60_000, href);
  } catch (error) {
    $("search-problem").textContent = `Not downloaded: ${error.message}.`;
  }
  target.disabled = false;
};
