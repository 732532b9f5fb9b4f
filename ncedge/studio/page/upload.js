// Bringing files in. Each is an entry: a `file`, and the `folder` that it was chosen or dropped with, if any.
import { $, setText } from "./dom.js";
import { act, asSentence, nameOf, post, some } from "./project.js";

const BESIDE = [".json", "_mask.png"]; // after an image's stem, the files that say where its defect is
const LITTER = /^(\..*|thumbs\.db|desktop\.ini)$/i, NOT_GOOD = /^(bad|ng|nok|scrap|reject|defect)(s|ed|ive)?$/i;
const MOST_NAMED = 5, BAD_SHELVES = ["defects", "test-bad", "master-bad"];

async function entriesOf(item, folder = "") {
  if (LITTER.test(item.name)) return [];
  if (item.isFile) return [{ file: await new Promise((...settle) => item.file(...settle)), folder }];
  const reader = item.createReader(), found = [];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length;) {
    for (const child of batch) found.push(...await entriesOf(child, `${folder}/${item.name}`));
  }
  return found;
}

/** A bad part that is learned as good would teach the model to pass its defect. */
function checkAllGood(images) {
  const folders = [...new Set(images.map(({ folder }) => folder))];
  if (folders.length > 1) throw new Error("those images lie in several folders, and some may be bad parts. Add one folder of good parts at a time.");
  if (NOT_GOOD.test(nameOf(folders[0] ?? ""))) throw new Error(`the folder “${nameOf(folders[0])}” seems to hold bad parts, so it was not added as good.`);
}

/** A folder's name is the kind of its defects. A file that cannot be used does not stop the others. */
async function upload(entries, shelf, report) {
  const isBad = BAD_SHELVES.includes(shelf), files = new Map(entries.map(({ file, folder }) => [`${folder}/${file.name}`, file]));
  const images = entries.filter(({ file }) => !LITTER.test(file.name) && !BESIDE.some(end => file.name.endsWith(end)));
  const refused = new Map(), tally = { added: 0, known: 0 }; // the names of the refused files, by reason
  if (!isBad) checkAllGood(images);
  onbeforeunload = event => event.preventDefault();
  for (const [index, { file, folder }] of images.entries()) {
    report(`Adding ${index + 1} of ${images.length}…`);
    try {
      const kind = NOT_GOOD.test(nameOf(folder)) ? "" : nameOf(folder);
      const path = await post("images", file, { shelf, kind, name: file.name });
      tally[path ? "added" : "known"]++;
      for (const end of path && isBad ? BESIDE : []) {
        const companion = files.get(`${folder}/${file.name.replace(/\.[^.]*$/, end)}`);
        if (companion) await post("beside", companion, { path, end });
      }
    } catch ({ message }) {
      refused.set(message, [...refused.get(message) ?? [], file.name]);
    }
  }
  onbeforeunload = null;
  report(`Added ${some(tally.added, "image")}.${tally.known ? ` Already here: ${tally.known}.` : ""}`);
  const listed = names => names.slice(0, MOST_NAMED).join(", ") + (names.length > MOST_NAMED ? ` and ${names.length - MOST_NAMED} more` : "");
  if (refused.size) throw new Error([...refused].map(([why, names]) => `Not added: ${listed(names)}. ${asSentence(why)}`).join("\n"));
}

const reportTo = element => text => element && setText(element, text);

export function chooseFiles(shelf, status, wholeFolder = false) {
  Object.assign($("files"), { value: "", webkitdirectory: wholeFolder }).onchange = ({ target }) => {
    const entries = [...target.files].map(file => ({ file, folder: file.webkitRelativePath.split("/").slice(0, -1).join("/") }));
    act(() => upload(entries, shelf, reportTo(status)));
  };
  $("files").click();
}

/** `shelfNow` is called at the drop, and names the shelf. */
export function acceptDrops(element, shelfNow, status) {
  element.ondragover = () => element.classList.add("dropping");
  element.ondragleave = () => element.classList.remove("dropping");
  element.ondrop = ({ dataTransfer }) => {
    element.classList.remove("dropping");
    const shelf = shelfNow(), found = [...dataTransfer.items].filter(item => item.kind === "file").map(item => {
      const entry = item.webkitGetAsEntry();
      return entry ? entriesOf(entry) : [{ file: item.getAsFile(), folder: "" }];
    });
    act(async () => upload((await Promise.all(found)).flat(), shelf, reportTo(status)));
  };
}

ondragover = ondrop = event => event.preventDefault(); // or the browser would leave the page for the file
