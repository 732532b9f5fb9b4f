// The step Images.
import { openCamera } from "./camera.js";
import { $, make, setText } from "./dom.js";
import { Chooser } from "./gallery.js";
import { count, imagesOn, move, state } from "./project.js";
import { acceptDrops, chooseFiles } from "./upload.js";

const TEST_SHARE = 5; // one good part in so many is kept for the test
const SHELVES = {
  "good": { title: "Good, to learn", wish: "20 or more; 100 are better" },
  "test-good": { title: "Good, to test", wish: "10 or more" },
  "test-bad": { title: "Bad, to test", wish: "Some of every kind", bad: true },
  "defects": { title: "Bad, to learn", wish: "Optional", bad: true },
};
const gallery = new Chooser($("gallery"), showSelection);
let shelf = "good";

function turnTo(wanted) {
  if (wanted !== shelf) setText($("upload-state"), "");
  shelf = wanted;
  show();
  return shelf;
}

const tabs = Object.entries(SHELVES).map(([name, { title, wish, bad }]) => {
  const parts = [make("span", {}, title), make("b", {}), make("small", {}, wish)];
  const tab = make("button", { role: "tab", name, className: bad ? "bad" : "", onclick: () => turnTo(name) }, ...parts);
  acceptDrops(tab, () => turnTo(name), $("upload-state"));
  return tab;
});

function showSelection() {
  $("selection").hidden = !gallery.chosen.size;
  $("remove").hidden = shelf === "removed";
  setText($("selected-count"), `${gallery.chosen.size} chosen`);
}

/** As many as can be spared. They are spread evenly, so that they cover every batch. */
const spare = () => Math.max(0, Math.min(Math.floor(count("good") / TEST_SHARE), count("good") - state.fewest));

async function shareOut() {
  const images = await imagesOn("good"), number = spare();
  const picked = Array.from({ length: number }, (_, index) => images[Math.floor((index + 1) * images.length / number) - 1]);
  move(picked.map(image => image.path), "test-good");
}

async function show() {
  for (const tab of tabs) {
    tab.ariaSelected = tab.name === shelf;
    setText(tab.querySelector("b"), `${count(tab.name)}`);
  }
  for (const id of ["add-files", "add-folder", "use-camera"]) $(id).disabled = shelf === "removed";
  $("show-removed").hidden = !count("removed");
  setText($("show-removed"), `Removed: ${count("removed")}`);
  $("share").hidden = count("test-good") > 0 || !spare();
  setText($("share-out"), `Keep ${spare()} of the good ones for it`);
  $("gallery").dataset.empty = shelf === "removed" ? "Nothing has been removed."
    : SHELVES[shelf].bad ? "Drop images of bad parts here. A folder's name becomes the name of their defect." : "Drop images of good parts here.";
  const asked = shelf, images = await imagesOn(shelf);
  if (asked === shelf) gallery.show(images);
}

$("shelves").append(...tabs);
$("move-to").append(make("option", { value: "" }, "Move to…"), ...Object.entries(SHELVES).map(([value, { title }]) => make("option", { value }, title)));
$("move-to").onchange = ({ target }) => {
  move([...gallery.chosen], target.value);
  target.value = "";
};
$("remove").onclick = () => move([...gallery.chosen], "removed");
$("select-all").onclick = () => gallery.choose(gallery.images.map(image => image.path));
$("select-none").onclick = () => gallery.choose([]);
$("show-removed").onclick = () => turnTo("removed");
$("share-out").onclick = shareOut;
$("add-files").onclick = () => chooseFiles(shelf, $("upload-state"));
$("add-folder").onclick = () => chooseFiles(shelf, $("upload-state"), true);
$("use-camera").onclick = () => openCamera(shelf, SHELVES[shelf].title);
acceptDrops($("gallery"), () => shelf === "removed" ? turnTo("good") : shelf, $("upload-state"));
showSelection();

export default {
  name: "Images",
  title: "Add images",
  lead: "Take them with the line's own camera and light, and show every way in which good parts differ.",
  summary() {
    const text = `${count("good") + count("confirmed") + count("test-good")} good, ${count("test-bad") + count("defects")} bad`;
    return count("good") >= 2 * state.fewest ? ["done", text] : count("good") ? ["attention", `Only ${count("good")} to learn from`] : ["", "None yet"];
  },
  show,
};
