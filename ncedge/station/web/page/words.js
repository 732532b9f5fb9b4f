// How a part is put into words and pictures, wherever it shows.
import { make } from "./dom.js";
import { scoreInWords } from "./scores.js";

export const MARKS = { good: "Good part", defect: "Real defect" };

export const when = time => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
export const joined = (...words) => words.filter(Boolean).join(" · ");
export const scoreOf = ({ score }) => scoreInWords(score);
export const verdictOf = part => (part.kind === "fault" ? "fault" : part.verdict).toUpperCase();
export const numberOf = ({ number }) => number ? `#${number}` : "not recorded";

/** A figure for each view of a part. `urls` holds the pictures that there are, by view. */
export function viewsOf({ views }, urls) {
  return views.map(({ name, result }) => make(
    "figure",
    { className: result.verdict },
    urls[name] ? make("img", { src: urls[name], alt: `The picture of ${name}` }) : make("p", {}, "No picture"),
    ...views.length > 1 ? [make("figcaption", {}, joined(name, result.verdict, scoreOf(result)))] : [],
  ));
}
