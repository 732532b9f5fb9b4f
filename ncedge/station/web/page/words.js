// How a part is put into words and pictures, wherever it shows.
import { make } from "./dom.js";
import { scoreInWords } from "./scores.js";

const MARKS = { good: "Good part", defect: "Real defect" };
const MOMENT = { month: "short", day: "numeric", hour: "numeric", minute: "numeric", second: "numeric", timeZoneName: "short" };

/** In the screen's time zone, which it names. */
export function when(time) {
  const date = new Date(time), year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString([], { ...MOMENT, year });
}

export const joined = (...words) => words.filter(Boolean).join(" · ");
export const scoreOf = ({ score }) => scoreInWords(score);
export const numberOf = ({ number }) => number ? `#${number}` : "not recorded";
export const masterOf = ({ kind }) => kind === "master" && "Master";

export function titleOf(part) {
  const word = part.kind === "fault" ? "fault" : part.verdict;
  return joined(`${numberOf(part)} ${word.toUpperCase()}`, masterOf(part), part.defect);
}

export function markOf({ mark, verdict, pointed }) {
  const count = pointed?.places.length, places = `${mark === "good" ? "harmless " : ""}place${count > 1 ? "s" : ""}`;
  const details = [pointed?.defect, count && `${count} ${places}`].filter(Boolean).join(", ");
  return mark && `${verdict === "pass" ? "Escape" : MARKS[mark]}${details && ` (${details})`}`;
}

export function piecesOf({ pieces }) {
  return pieces?.length && `${pieces.filter(({ verdict }) => verdict === "pass").length} of ${pieces.length} pieces pass`;
}

/** A figure for each view of a part, and one for its close-up. `pictures` holds their addresses once they are drawn. */
export function showViews(element, part, pictures) {
  const frame = (src, alt) =>
    make("div", {}, src ? make("img", { src, alt }) : make("p", {}, pictures ? "No picture" : "Drawing…"));
  const figures = (part?.views ?? []).map(({ name, result }) => make(
    "figure",
    { className: result.verdict },
    frame(pictures?.views[name], `The picture of ${name}`),
    ...part.views.length > 1 ? [make("figcaption", {}, joined(name, result.verdict, scoreOf(result), piecesOf(result)))] : [],
  ));
  if (pictures?.close_up) figures.push(make("figure", { className: "close-up" }, frame(pictures.close_up, "The worst place, enlarged")));
  element.replaceChildren(...figures);
}
