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
export const titleOf = part => `${numberOf(part)} ${(part.kind === "fault" ? "fault" : part.verdict).toUpperCase()}`;
export const markOf = ({ mark, verdict }) => mark && verdict === "pass" ? "Escape" : MARKS[mark];

/** A figure for each view of a part, and one for its close-up. `pictures` holds their addresses once they are drawn. */
export function showViews(element, part, pictures) {
  const frame = (src, alt) =>
    make("div", {}, src ? make("img", { src, alt }) : make("p", {}, pictures ? "No picture" : "Drawing…"));
  const figures = (part?.views ?? []).map(({ name, result }) => make(
    "figure",
    { className: result.verdict },
    frame(pictures?.views[name], `The picture of ${name}`),
    ...part.views.length > 1 ? [make("figcaption", {}, joined(name, result.verdict, scoreOf(result)))] : [],
  ));
  if (pictures?.close_up) figures.push(make("figure", { className: "close-up" }, frame(pictures.close_up, "The worst place, enlarged")));
  element.replaceChildren(...figures);
}
