// The step Mark, which is the page of `ncedge mark`.
import { $ } from "./dom.js";
import { count, state } from "./project.js";

let drawnOn;

export default {
  name: "Mark",
  title: "Mark what matters",
  lead: "You can skip this step. Without marks, the whole image is inspected.",
  summary: () => state.marked ? ["done", "Saved"] : ["", "Optional"],
  show(entering) {
    const images = `${state.shelves.good.digest} ${state.shelves.defects.digest}`;
    $("nothing-to-mark").hidden = !($("marking").hidden = !count("good"));
    if (count("good") && images !== drawnOn && (entering || !drawnOn)) [drawnOn, $("marking").src] = [images, "mark/"];
  },
};
