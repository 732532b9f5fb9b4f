// The drawing as a list of shapes. Each has a `kind`, and a `box` or `points` in pixels of the upright image.
// Ignored areas are in pixels of the mask, which training stretches over images of another size.

export const TITLES = {
  region: "Region", ignored: "Ignored area", painted: "Painted mask", defect: "Smallest defect", counted: "Counted part",
  piece: "Piece", place: "Defect", harmless: "Harmless",
};

export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

export function boxBetween([x0, y0], [x1, y1]) {
  return [Math.min(x0, x1), Math.min(y0, y1), Math.abs(x1 - x0), Math.abs(y1 - y0)];
}

export function corners({ box, points }) {
  if (!box) return points ?? [];
  const [x, y, width, height] = box;
  return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]];
}

/** The shape's geometry after a shift, which stops at the edges of an image of `size`. */
export function shifted(shape, shift, size) {
  const [dx, dy] = shift.map((distance, axis) => {
    const values = corners(shape).map(corner => corner[axis]);
    return clamp(distance, -Math.min(...values), size[axis] - Math.max(...values));
  });
  const points = corners(shape).map(([x, y]) => [x + dx, y + dy]);
  return shape.box ? { box: boxBetween(points[0], points[2]) } : { points };
}

/** The shape's geometry with one corner at `point`. */
export function reshaped(shape, corner, point) {
  if (!shape.box) return { points: shape.points.with(corner, point) };
  const [x, y, width, height] = boxBetween(corners(shape)[(corner + 2) % 4], point);
  return { box: [x, y, width || 1, height || 1] };
}

export function fromDrawing({ roi, piece, smallest_defect: width, ignored, concepts }, frame) {
  // The file holds only the smallest defect's width, so its sample comes back as a square in the middle.
  const middle = frame.map(length => Math.max(0, Math.round((length - width) / 2)));
  return [
    roi && { kind: "region", box: roi },
    piece && { kind: "piece", ...piece },
    ignored.painted && { kind: "painted" },
    ...ignored.areas.map(area => ({ kind: "ignored", ...area })),
    width && { kind: "defect", box: [...middle, width, width] },
    ...concepts.map(({ name, image, box }) => ({ kind: "counted", name, image, box })),
  ].filter(Boolean);
}

export function toDrawing(shapes) {
  const all = kind => shapes.filter(shape => shape.kind === kind), [defect] = all("defect"), [piece] = all("piece");
  return {
    roi: all("region")[0]?.box ?? null,
    piece: piece ? { image: piece.image, box: piece.box } : null,
    smallest_defect: defect ? Math.min(...defect.box.slice(2)) : null,
    ignored: { areas: all("ignored").map(({ box, points }) => ({ box, points })), painted: all("painted").length > 0 },
    concepts: all("counted").map(({ name, image, box }) => ({ name: name.trim(), image, box })),
  };
}

const inside = (box, [x, y, width, height]) =>
  box[0] >= x && box[1] >= y && box[0] + box[2] <= x + width && box[1] + box[3] <= y + height;

const mistypedIn = shape => Object.keys(shape.mistyped ?? {});

/** Whether something was begun that the drawing does not hold. */
export const isUnfinished = ({ shapes, draft }) => Boolean(draft?.points) || shapes.flatMap(mistypedIn).length > 0;

/** What cannot be saved, as sentences. `frame` is the size of the images. The server checks more when it saves. */
export function mistakes(shapes, frame, freePose) {
  const tied = shapes.some(({ kind }) => ["ignored", "painted", "counted"].includes(kind));
  const { roi, piece, concepts } = toDrawing(shapes), names = concepts.map(({ name }) => name);
  const isOutside = shape => shape.kind === "defect"
    ? Math.min(...shape.box.slice(2)) > Math.min(...frame) // its place is not saved
    : !shape.image && corners(shape).some(corner => corner.some((place, axis) => place > frame[axis]));
  return [
    ...shapes.flatMap(shape => mistypedIn(shape).map(side =>
      `${TITLES[shape.kind]}: ${side} must be a whole number from ${["x", "y"].includes(side) ? 0 : 1}.`)),
    ...shapes.filter(isOutside).map(shape => `${TITLES[shape.kind]}: it reaches outside the images, which are ${frame.join("×")}.`),
    tied && (piece || freePose) && "Ignored areas and counted parts stay in one place, so they cannot go with pieces, or with a part that may lie anywhere.",
    roi && piece && !inside(piece.box, roi) && "The piece lies outside the region.",
    names.includes("") && "Give each counted part a name.",
    new Set(names).size < names.length && "Each counted part needs a name of its own. One example of each is enough.",
    ...concepts.map(({ name, box }) => roi && box && !inside(box, roi) && `The example of “${name}” lies outside the region.`),
  ].filter(Boolean);
}

export function regionFits(shapes, size) {
  const { roi } = toDrawing(shapes);
  return !roi || inside(roi, [0, 0, ...size]);
}
