// One part, large, with its pieces. Nothing but the operator changes which part this is.
import { callForUrl, callJson } from "./api.js";
import { $, make } from "./dom.js";
import { layerFor, openMarking } from "./marking.js";
import { joined, piecesOf, scoreOf, showViews, titleOf, when } from "./words.js";

const ZOOM = 3; // as in style.css
let part, sizes, urls = [], loading = 0;

async function showPictures() {
  const thisLoad = ++loading, { number, views, regions } = part;
  const path = $("heatmap").checked ? `v1/parts/${number}/overlay.jpg` : `screen/parts/${number}/plain.jpg`;
  const picture = (...request) => callForUrl(...request).catch(() => null);
  const [knownSizes, ...found] = await Promise.all([
    sizes,
    regions.length ? picture(`screen/parts/${number}/close-up.jpg`) : null,
    ...views.map(({ name }) => picture(path, { query: { view: name } })),
  ]);
  if (thisLoad !== loading) return found.forEach(URL.revokeObjectURL);
  urls.forEach(URL.revokeObjectURL);
  urls = found;
  const byView = Object.fromEntries(views.map(({ name }, index) => [name, urls[index + 1]]));
  showViews($("viewer-views"), part, { views: byView, close_up: urls[0] });
  views.forEach(({ name, result }, index) => {
    const pieces = $("heatmap").checked && result.pieces || [], size = knownSizes[index];
    if (size) $("viewer-views").children[index].querySelector("img")?.after(layerFor(name, size, pieces));
  });
}

/** A press enlarges a picture around that place, and another shows it whole. */
function zoom({ target, offsetX, offsetY }) {
  if (!target.matches("img")) return;
  const frame = target.parentElement;
  if (frame.classList.toggle("zoomed")) frame.scrollTo(ZOOM * offsetX - frame.clientWidth / 2, ZOOM * offsetY - frame.clientHeight / 2);
}

/** A line for each piece that did not pass, with the number that it has in the picture. */
function failedPieces({ views }) {
  return views.flatMap(({ name, result }) => (result.pieces ?? []).flatMap((piece, index) => piece.verdict === "pass" ? [] : [
    make("p", { className: piece.verdict }, joined(`Piece ${index + 1} ${piece.verdict}`, views.length > 1 && name, scoreOf(piece), piece.reason)),
  ]));
}

export function openViewer(opened, whenMarked) {
  part = opened;
  sizes = Promise.all(part.views.map(({ name }) =>
    callJson(`screen/parts/${part.number}/size`, { query: { view: name } }).catch(() => null)));
  $("viewer-title").textContent = joined(titleOf(part), part.serial, scoreOf(part), piecesOf(part));
  $("viewer-details").replaceChildren(
    make("p", {}, part.reason), ...failedPieces(part), make("p", {}, joined(when(part.time), part.bundle, part.source)),
  );
  $("viewer-views").replaceChildren();
  openMarking(part, whenMarked);
  showPictures();
  $("viewer").showModal();
}

$("viewer-views").onclick = zoom;
$("heatmap").onchange = showPictures;
