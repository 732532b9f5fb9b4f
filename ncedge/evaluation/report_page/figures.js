// Counting mistakes. Each image knows its verdict at every limit. A limit is a whole number of thousandths of the
// trained one, or OWN for the bundle as it is, whose products may each have another.
const DATA = JSON.parse($("data").textContent);
const { unit: UNIT, lowest: LOWEST, highest: HIGHEST } = DATA.limits, OWN = null;
const COMMON_LIMIT = DATA.factors.length === 1 ? DATA.factors[0] * UNIT : null; // the bundle's, if it has just one

/** An image's score as a multiple of the trained limit, and of the limit in force. */
const levelOf = image => image.score * image.factor;
const scoreAt = (image, limit) => image.score / riseTo(image, limit);
const riseTo = (image, limit) => limit === OWN ? 1 : limit / UNIT / image.factor;

const JUDGED = DATA.images.filter(image => image.score !== null).sort((a, b) => levelOf(a) - levelOf(b));
const GOOD = JUDGED.filter(image => !image.defect), DEFECTIVE = JUDGED.filter(image => image.defect);
const KINDS = [...new Set(DEFECTIVE.map(image => image.defect))].sort();

const asFactor = limit => (limit / UNIT).toFixed(3);
const verdictAt = (image, limit) => limit === OWN ? image.verdict : image.steps.findLast(([from]) => from <= limit)[1];
const isMistake = (image, verdict) => verdict === (image.defect ? "pass" : "reject");
const isCorrect = (image, verdict) => verdict === (image.defect ? "reject" : "pass");
const mistakesIn = (images, limit) => images.filter(image => isMistake(image, verdictAt(image, limit)));
const reviewsIn = (images, limit) => images.filter(image => verdictAt(image, limit) === "review");
const percent = share => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;

function tally(images, limit) {
  const mistakes = mistakesIn(images, limit).length;
  return {
    mistakes,
    rate: images.length ? percent(mistakes / images.length) : "n/a",
    bounds: DATA.bounds[images.length][mistakes].map(percent).join(" to "),
  };
}

function showFigures(limit) {
  for (const [id, images] of [["false-reject-total", GOOD], ["escape-total", DEFECTIVE]]) {
    const { mistakes, rate, bounds } = tally(images, limit);
    $(id).querySelector("b").textContent = `${mistakes} of ${images.length}`;
    $(id).querySelector("small").textContent = images.length ? `${rate}; the true rate may be ${bounds}` : "Not measured";
  }
  const groups = [["good", GOOD], ...KINDS.map(kind => [kind, DEFECTIVE.filter(image => image.defect === kind)])];
  $("kinds").classList.toggle("with-reviews", Boolean($("reviews")));
  $("kinds").tBodies[0].replaceChildren(...groups.map(([name, images]) => {
    const { mistakes, rate, bounds } = tally(images, limit);
    const cells = [name, images.length, mistakes, rate, bounds].map(text => make("td", {}, text));
    return make("tr", {}, ...cells, make("td", { className: "reviews" }, reviewsIn(images, limit).length));
  }));
}
