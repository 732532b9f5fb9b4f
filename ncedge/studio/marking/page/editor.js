// The shapes, the selection, and the history for Undo.
const ONE_ONLY = ["region", "piece", "defect"];

export class Editor {
  selected;
  draft; // the shape that is being drawn
  #history = [];

  constructor(shapes, onChange) {
    Object.assign(this, { shapes, onChange });
  }

  get canUndo() {
    return this.#history.length > 0 || Boolean(this.draft?.points);
  }

  /** Make the present shapes the next step of Undo. */
  remember() {
    this.#history.push(structuredClone(this.shapes));
  }

  /** Change the selection, the draft or the list of shapes. */
  set(fields) {
    Object.assign(this, fields);
    this.onChange();
  }

  add(shape) {
    this.remember();
    const others = this.shapes.filter(({ kind }) => kind !== shape.kind || !ONE_ONLY.includes(kind));
    this.set({ shapes: [...others, shape], selected: shape, draft: null });
  }

  update(shape, fields) {
    Object.assign(shape, fields);
    this.onChange();
  }

  remove(shape) {
    this.remember();
    this.set({ shapes: this.shapes.filter(other => other !== shape), selected: null });
  }

  /** Close the outline that is being drawn, or drop it if it encloses nothing yet. */
  finishDraft() {
    if (this.draft?.points?.length >= 3) this.add(this.draft);
    else this.set({ draft: null });
  }

  /** Inside an outline, that takes back its last corner. */
  undo() {
    const points = this.draft?.points?.slice(0, -1);
    if (points) this.set({ draft: points.length ? { ...this.draft, points } : null });
    else if (this.canUndo) this.set({ shapes: this.#history.pop(), selected: null, draft: null });
  }
}
