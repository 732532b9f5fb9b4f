// The galleries, and the viewer in which a picture opens large.
const CLOSE_CALLS = 6;
const cards = new Map(); // by gallery and image, so that dragging the limit does not build them anew
const LEAST_MARK = 0.07, ZOOM = 3; // of the picture's longer side, and times
const HARM = { Passed: 0, Caught: 0, Review: 1, Error: 2, "False reject": 3, Escape: 4 };

/** Red, green, blue and opacity for a heatmap's score, as a multiple of the limit. */
function heatColour(ratio) {
  if (ratio <= 1) return [0.1, 0.5, 1, 1.3 * Math.max(0, ratio - 0.5)];
  return [1, Math.max(0, 0.9 - 1.5 * (ratio - 1)), 0, 0.5];
}

const [BLACK, WHITE] = DATA.heat.range, GREY_STEP = Math.log(WHITE / BLACK) / 255;

/** The filter that colours a grey heatmap whose limit lies at this grey. Pictures share them. */
function heatFilter(limitGrey) {
  const id = `heat${limitGrey}`;
  if (!$(id)) {
    const colours = Array.from({ length: 256 }, (_, grey) => heatColour(Math.exp((grey - limitGrey) * GREY_STEP)));
    const channels = [..."RGBA"].map((name, index) =>
      makeSvg(`feFunc${name}`, { type: "table", tableValues: colours.map(colour => colour[index].toFixed(3)).join(" ") }));
    $("filters").append(makeSvg("filter", { id, "color-interpolation-filters": "sRGB" },
      makeSvg("feColorMatrix", { values: "1 0 0 0 0 ".repeat(4) }),
      makeSvg("feComponentTransfer", {}, ...channels),
    ));
  }
  return `url(#${id})`;
}

/** A part can be rejected while its map stays under the limit. Its highest spot is coloured and marked all the same. */
function colourPicture(element, image, limit) {
  const marked = verdictAt(image, limit) !== "pass" && image.boxes.length > 0;
  const atLimit = Math.log(riseTo(image, limit) / BLACK) / GREY_STEP;
  const nearPeak = image.picture?.peak + Math.log(DATA.heat.nearPeak) / GREY_STEP;
  element.querySelector(".heat")?.setAttribute("filter", heatFilter(Math.round(marked ? Math.min(atLimit, nearPeak) : atLimit)));
  element.classList.toggle("marked", marked);
  element.querySelectorAll(".piece").forEach((outline, index) => outline.classList.toggle("passes", verdictAt(image.pieces[index], limit) === "pass"));
}

/** An SVG path around boxes that are given in shares of the picture. */
function framesAround(boxes, size) {
  return boxes.map(box => {
    const [[left, right], [top, bottom]] = size.map((length, axis) => {
      const middle = length * (box[axis] + box[axis + 2] / 2), reach = Math.max(length * box[axis + 2], LEAST_MARK * Math.max(...size)) / 2;
      return [Math.max(0, middle - reach), Math.min(length, middle + reach)];
    });
    return `M${left} ${top}H${right}V${bottom}H${left}Z`;
  }).join("");
}

function makePicture({ picture, boxes, pieces }) {
  if (!picture) return make("span", { className: "picture" }, "No picture");
  const [width, height] = picture.size, whole = { width, height, preserveAspectRatio: "none" };
  const frames = framesAround(boxes, picture.size);
  return makeSvg("svg", { class: "picture", viewBox: `0 0 ${width} ${height}` }, ...[
    makeSvg("image", { href: picture.photo, ...whole }),
    picture.heat && makeSvg("image", { class: "heat", href: picture.heat, ...whole }),
    ...pieces.map(({ outline }) => makeSvg("path", { class: "piece", d: `M${outline.map(([x, y]) => [x * width, y * height]).join(" ")}Z` })),
    makeSvg("path", { class: "frame edge", d: frames }),
    makeSvg("path", { class: "frame", d: frames }),
    picture.mask && makeSvg("path", { class: "mask", d: picture.mask, transform: "translate(.5 .5)" }),
  ].filter(Boolean));
}

/** A click enlarges the picture around that place, and another shows it whole. */
function letZoom(element, size) {
  let zoomed = false;
  element.onclick = ({ clientX, clientY }) => {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(element.getScreenCTM().inverse());
    const part = size.map(length => length / (zoomed ? 1 : ZOOM));
    const corner = [x, y].map((place, axis) => Math.min(size[axis] - part[axis], Math.max(0, place - part[axis] / 2)));
    element.setAttribute("viewBox", [...corner, ...part].join(" "));
    zoomed = !zoomed;
  };
}

/** What happens to the part. A defective part that passes is never called a pass. */
function outcome(image, verdict) {
  if (verdict === "pass") return image.defect ? "Escape" : "Passed";
  if (verdict === "reject") return image.defect ? "Caught" : "False reject";
  return verdict === "review" ? "Review" : "Error";
}

function headline(image, limit) {
  const verdict = verdictAt(image, limit), changed = image.previous && image.previous !== verdict;
  return `${changed ? `${outcome(image, image.previous)} → ` : ""}${outcome(image, verdict)}`;
}

function scoreOf(image, limit) {
  if (image.score === null) return image.reason;
  const { pieces } = image, passing = pieces.filter(piece => verdictAt(piece, limit) === "pass");
  return scoreInWords(scoreAt(image, limit)) + (pieces.length > 1 ? `; ${passing.length} of ${pieces.length} pieces pass` : "");
}

function openViewer(images, index, limit) {
  const image = images[index], maskless = image.defect && !image.picture?.mask ? " There is no true mask." : "";
  const picture = makePicture(image);
  colourPicture(picture, image, limit);
  if (image.picture) letZoom(picture, image.picture.size);
  $("large").replaceChildren(picture);
  $("details").replaceChildren(
    make("b", {}, `${headline(image, limit)}, ${scoreOf(image, limit)}`),
    `\n${image.name}, labelled ${image.defect ?? "good"}.${maskless}\nAt the bundle's own limit: ${image.reason}`,
  );
  const step = by => () => openViewer(images, (index + by + images.length) % images.length, limit);
  [$("earlier").onclick, $("later").onclick] = [step(-1), step(1)];
  if (!$("viewer").open) $("viewer").showModal();
}

function showGallery(id, images, limit) {
  if (!$(id)) return;
  $(id).querySelector("span").textContent = images.length;
  $(id).querySelector(".gallery").replaceChildren(...images.map((image, index) => {
    const key = `${id} ${image.defect} ${image.name}`;
    if (!cards.has(key)) {
      const lines = [make("b", {}), make("span", {}), make("span", {}, image.name)];
      cards.set(key, make("button", { className: "card" }, makePicture(image), ...lines));
    }
    const card = cards.get(key), [picture, title, score] = card.children;
    colourPicture(picture, image, limit);
    score.textContent = scoreOf(image, limit);
    title.textContent = headline(image, limit);
    title.className = isCorrect(image, verdictAt(image, limit)) ? "" : "wrong";
    card.onclick = () => openViewer(images, index, limit);
    return card;
  }));
}

function showGalleries(limit) {
  const correct = image => isCorrect(image, verdictAt(image, limit));
  const harm = image => HARM[outcome(image, verdictAt(image, limit))];
  const isWorse = image => harm(image) > HARM[outcome(image, image.previous)];
  const distance = image => Math.abs(scoreAt(image, limit) - 1);
  const changed = DATA.images.filter(image => image.previous && image.previous !== verdictAt(image, limit));
  showGallery("changed", changed.sort((a, b) => isWorse(b) - isWorse(a) || harm(b) - harm(a)), limit);
  showGallery("escapes", mistakesIn(DEFECTIVE, limit), limit);
  showGallery("false-rejects", mistakesIn(GOOD, limit).reverse(), limit);
  showGallery("reviews", reviewsIn(JUDGED, limit), limit);
  showGallery("errors", DATA.images.filter(image => image.score === null), limit);
  showGallery("close-calls", JUDGED.filter(correct).sort((a, b) => distance(a) - distance(b)).slice(0, CLOSE_CALLS), limit);
}

$("close").onclick = () => $("viewer").close();
$("viewer").onkeydown = ({ key }) => $({ ArrowLeft: "earlier", ArrowRight: "later" }[key])?.click();
