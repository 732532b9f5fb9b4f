// The shapes as a list, in which names and exact numbers can be typed.
import { $, make, setChildren } from "./dom.js";
import { TITLES } from "./shapes.js";

const SIDES = ["x", "y", "width", "height"];
const rows = new WeakMap(); // a shape keeps its row, so that typing in it is not interrupted

/** What is no valid number stays in its field, and keeps the drawing from being saved. */
function readSide(shape, input) {
  const mistyped = { ...shape.mistyped, [input.name]: input.value };
  if (!input.validity.valid) return { mistyped };
  delete mistyped[input.name];
  return { mistyped, box: shape.box.with(SIDES.indexOf(input.name), input.valueAsNumber) };
}

function makeRow(shape, editor, showImage) {
  const field = (properties, read) => make("input", {
    ...properties,
    oninput({ target }) {
      editor.remember();
      editor.update(shape, read(target));
    },
    onblur: () => editor.onChange(),
  });
  const side = (name, index) => make("label", {}, name, field(
    { type: "number", name, min: index < 2 ? 0 : 1, required: true },
    input => readSide(shape, input),
  ));
  const naming = { className: "name", name: "name", placeholder: "Name, such as screw", ariaLabel: "Name", maxLength: 100 };
  return make(
    "li",
    { className: shape.kind, onpointerdown: () => editor.set({ selected: shape }) },
    make("b", {}, TITLES[shape.kind]),
    make("button", { onclick: () => editor.remove(shape) }, "Remove"),
    ...shape.kind === "counted" ? [field(naming, input => ({ name: input.value }))] : [],
    ...shape.image ? [make("button", { onclick: () => showImage(shape.image) }, "Show")] : [],
    ...shape.box ? SIDES.map(side) : [],
  );
}

export function showList(editor, showImage) {
  const wanted = editor.shapes.map(shape => {
    if (!rows.has(shape)) rows.set(shape, makeRow(shape, editor, showImage));
    const row = rows.get(shape);
    row.classList.toggle("selected", shape === editor.selected);
    for (const input of row.querySelectorAll("input:not(:focus)")) {
      input.value = input.name === "name" ? shape.name : shape.mistyped?.[input.name] ?? shape.box[SIDES.indexOf(input.name)];
    }
    return row;
  });
  setChildren($("list"), wanted);
}
