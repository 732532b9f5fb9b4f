// Both rates against the limit, above a dot for each image's score. The axis is logarithmic, in trained limits.
const HEIGHT = 290, LEFT = 40, RIGHT = 34, TOP = 44, BOTTOM = 190, STRIP = 34;

class Chart {
  #marker = makeSvg("g", { class: "limit" },
    makeSvg("path", { d: `M0 20V${BOTTOM + 2 * STRIP + 8}` }),
    makeSvg("rect", { x: -32, width: 64, height: 22, rx: 11 }),
    makeSvg("text", { y: 15, "text-anchor": "middle" }),
  );
  #limit = OWN;

  constructor(onDrag) {
    // Far above the good parts and the mildest defect there is nothing to choose, so higher scores gather at the edge.
    const [good, defective, all] = [GOOD, DEFECTIVE, JUDGED].map(images => images.map(levelOf));
    const reach = 1.5 * Math.max(2, good.at(-1) ?? 0, defective[0] ?? 0), highest = Math.min(all.at(-1) ?? 1, reach);
    this.low = Math.min(0.8 * DATA.factors[0], Math.max(0.05, all[0] ?? 1)) / 1.05;
    this.high = Math.max(1.25 * DATA.factors.at(-1), Math.min(50, highest)) * 1.05;
    const chart = $("chart"), drag = ({ clientX }) => onDrag(this.#limitAt(clientX - chart.getBoundingClientRect().left));
    chart.onpointerdown = event => {
      chart.setPointerCapture(event.pointerId);
      if (event.pointerType !== "touch") drag(event); // a finger may only be scrolling past
    };
    chart.onpointermove = event => chart.hasPointerCapture(event.pointerId) && drag(event);
    chart.onkeydown = ({ key }) => {
      const step = { ArrowLeft: -10, ArrowRight: 10 }[key];
      if (step) onDrag((this.#limit ?? COMMON_LIMIT ?? UNIT) + step);
    };
    this.#draw();
    addEventListener("resize", () => this.#draw());
  }

  showLimit(limit) {
    this.#limit = limit;
    const place = limit ?? COMMON_LIMIT;
    this.#marker.style.display = place ? "" : "none";
    this.#marker.setAttribute("transform", `translate(${this.#x(place / UNIT)})`);
    this.#marker.lastChild.textContent = `‹ ${asFactor(place)} ›`;
    $("chart").ariaValueNow = place && asFactor(place);
  }

  #x(score) {
    const share = Math.log(score / this.low) / Math.log(this.high / this.low);
    return LEFT + this.span * Math.min(1, Math.max(0, share));
  }

  #limitAt(x) {
    const share = Math.min(1, Math.max(0, (x - LEFT) / this.span));
    return Math.round(UNIT * this.low * (this.high / this.low) ** share);
  }

  #draw() {
    const width = $("chart").clientWidth;
    this.span = width - LEFT - RIGHT;
    $("chart").setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
    $("chart").replaceChildren(
      ...this.#axes(),
      this.#series(GOOD, "good", "false rejects", 0),
      this.#series(DEFECTIVE, "defective", "escapes", 1),
      this.#marker,
    );
    this.showLimit(this.#limit);
  }

  #axes() {
    const ticks = [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.4, 2, 3, 5, 10, 20].filter(score => this.low < score && score < this.high);
    return [
      ...[0, 25, 50, 75, 100].flatMap(rate => [
        makeSvg("path", { class: "grid", d: `M${LEFT} ${rateToY(rate / 100)}h${this.span}` }),
        makeSvg("text", { x: LEFT - 5, y: rateToY(rate / 100) + 4, "text-anchor": "end" }, `${rate}%`),
      ]),
      ...ticks.flatMap(score => [
        makeSvg("path", { class: "grid", d: `M${this.#x(score)} ${TOP}V${BOTTOM + 2 * STRIP + 8}` }),
        makeSvg("text", { x: this.#x(score), y: HEIGHT - 8, "text-anchor": "middle" }, `${score}×`),
      ]),
      makeSvg("text", { y: HEIGHT - 8 }, "limit"),
    ];
  }

  #series(images, kind, title, row) {
    const xs = images.length ? Array.from({ length: Math.max(0, this.span) }, (_, step) => LEFT + step) : [];
    const points = xs.map(x => [x, rateToY(mistakesIn(images, this.#limitAt(x)).length / images.length)]);
    const top = BOTTOM + 10 + row * STRIP, scatter = index => (index * 0.618 % 1) * (STRIP - 12);
    return makeSvg("g", { class: kind },
      makeSvg("polyline", { points: points.join(" ") }),
      makeSvg("text", { x: LEFT + row * this.span, y: TOP - 7, "text-anchor": row ? "end" : "start" }, title),
      makeSvg("text", { y: top + 16 }, row ? "bad" : "good"),
      ...images.map((image, index) => makeSvg("circle", { cx: this.#x(levelOf(image)), cy: top + scatter(index), r: 3 })),
    );
  }
}

function rateToY(rate) {
  return BOTTOM - rate * (BOTTOM - TOP);
}
