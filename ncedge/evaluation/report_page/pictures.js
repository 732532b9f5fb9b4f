// The galleries, and the viewer in which a picture opens large.
const CLOSE_CALLS = 6;
const cards = new Map(); // by gallery and image, so that dragging the limit does not build them anew

/** Red, green, blue and opacity for a heatmap's score, as a multiple of the limit. */
function heatColour(ratio) {
  if (ratio <= 1) return [0.1, 0.5, 1, 1.3 * Math.max(0, ratio - 0.5)];
  return [1, Math.max(0, 0.9 - 1.5 * (ratio - 1)), 0, 0.5];
}

function colourHeatmaps(limit) {
  const [black, white] = DATA.heatRange;
  const colours = Array.from({ length: 256 }, (_, grey) => heatColour(black * (white / black) ** (grey / 255) * OWN_LIMIT / limit));
  [...$("heat-colours").children].forEach((channel, index) =>
    channel.setAttribute("tableValues", colours.map(colour => colour[index].toFixed(3)).join(" ")));
}

function makePicture({ picture }) {
  if (!picture) return make("span", { class: "picture" }, "No picture");
  const [width, height] = picture.size, whole = { width, height, preserveAspectRatio: "none" };
  return make("svg:svg", { class: "picture", viewBox: `0 0 ${width} ${height}` }, ...[
    make("svg:image", { href: picture.photo, ...whole }),
    picture.heat && make("svg:image", { class: "heat", href: picture.heat, filter: "url(#heat)", ...whole }),
    picture.mask && make("svg:path", { class: "mask", d: picture.mask, transform: "translate(.5 .5)" }),
  ].filter(Boolean));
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

const scoreOf = image => image.score === null ? image.reason : `score ${image.score.toFixed(3)}`;

function openViewer(images, index, limit) {
  const image = images[index], maskless = image.defect && !image.picture?.mask ? " There is no true mask." : "";
  $("large").replaceChildren(makePicture(image));
  $("details").replaceChildren(
    make("b", {}, `${headline(image, limit)}, ${scoreOf(image)}`),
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
      const lines = [make("b", {}), make("span", {}, scoreOf(image)), make("span", {}, image.name)];
      cards.set(key, make("button", { class: "card" }, makePicture(image), ...lines));
    }
    const card = cards.get(key), title = card.querySelector("b");
    title.textContent = headline(image, limit);
    title.className = isCorrect(image, verdictAt(image, limit)) ? "" : "wrong";
    card.onclick = () => openViewer(images, index, limit);
    return card;
  }));
}

function showGalleries(limit) {
  const correct = image => isCorrect(image, verdictAt(image, limit));
  const harm = image => correct(image) ? 0 : isMistake(image, verdictAt(image, limit)) && image.defect ? 2 : 1;
  const distance = image => Math.abs(image.score * OWN_LIMIT - limit);
  const changed = DATA.images.filter(image => image.previous !== verdictAt(image, limit));
  colourHeatmaps(limit);
  showGallery("changed", changed.sort((a, b) => harm(b) - harm(a)), limit);
  showGallery("escapes", mistakesIn(DEFECTIVE, limit), limit);
  showGallery("false-rejects", mistakesIn(GOOD, limit).reverse(), limit);
  showGallery("reviews", reviewsIn(JUDGED, limit), limit);
  showGallery("errors", DATA.images.filter(image => image.score === null), limit);
  showGallery("close-calls", JUDGED.filter(correct).sort((a, b) => distance(a) - distance(b)).slice(0, CLOSE_CALLS), limit);
}

$("close").onclick = () => $("viewer").close();
$("viewer").onkeydown = ({ key }) => $({ ArrowLeft: "earlier", ArrowRight: "later" }[key])?.click();
