// The project as the server last described it, and the way to change it.
import { $, make, setText } from "./dom.js";
import { call } from "./mark/call.js";

export let state;
let asked = 0, shown = 0;

export const address = (path, query = {}) => `${path}?${new URLSearchParams(query)}`;
export const get = async (path, query) => (await call(address(path, query))).json();
export const post = async (path, body = {}, query) =>
  (await call(address(path, query), { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) })).json();

export const count = shelf => state.shelves[shelf].count;
export const isBusy = () => Boolean(state.job?.running);
export const nameOf = path => path.split("/").at(-1);
export const some = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const asSentence = text => text && text.replace(/^\p{Ll}(?=\p{L}*[ ,']| )/u, first => first.toUpperCase()).replace(/[^.]$/, "$&.");
export const asTime = time => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const asLimits = limits => limits.map(limit => `${+limit.toFixed(3)}×`).join(", ");
export const complain = message => setText($("problem"), message);

/** Read the project again, and let the page show it. An answer that a newer one has overtaken is dropped. */
export async function refresh() {
  const turn = ++asked;
  const fresh = await get("state").catch(error => setText($("offline"), error.message));
  if (!fresh || turn < shown) return;
  [state, shown] = [fresh, turn];
  setText($("offline"), "");
  dispatchEvent(new Event("project"));
}

/** Do something that the user asked for. A failure is shown on top of the step. */
export async function act(work) {
  complain("");
  try {
    await work();
  } catch (error) {
    complain(asSentence(error.message));
  }
  await refresh();
}

export const start = (name, options) => act(() => post("job", { name, ...options }));
export const move = (paths, shelf, options) => act(() => post("move", { paths, shelf, ...options }));

const listings = {};

/** A shelf's images. The same array comes back for as long as they stay the same. */
export function imagesOn(shelf) {
  const { digest } = state.shelves[shelf];
  if (listings[shelf]?.digest !== digest) listings[shelf] = { digest, images: get("images", { shelf }) };
  return listings[shelf].images.catch(() => (delete listings[shelf], []));
}

/** Leaves a table alone while its texts stay the same. A cell is a text or an element. */
export function setRows(table, rows) {
  const made = rows.map(cells => make("tr", {}, ...cells.map(cell => make("td", {}, cell))));
  if (made.map(row => row.textContent).join("") !== table.textContent) table.replaceChildren(...made);
}
