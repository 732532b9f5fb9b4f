// Both rates against the limit, above a dot for each image's score. Scores lie on a logarithmic axis.
const HEIGHT = 290, LEFT = 40, RIGHT = 34, TOP = 44, BOTTOM = 190, STRIP = 34;

class Chart {
  #marker = make("svg:g", { class: "limit" },
    make("svg:path", { d: `M0 20V${BOTTOM + 2 * STRIP + 8}` }),
    make("svg:rect", { x: -32, width: 64, height: 22, rx: 11 }),
    make("svg:text", { y: 15, "text-anchor": "middle" }),
  );
  #limit = OWN_LIMIT;

  constructor(onDrag) {
    // Far above the good parts and the mildest defect there is nothing to choose, so higher scores gather at the edge.
    const reach = 1.5 * Math.max(2, GOOD.at(-1)?.score ?? 0, DEFECTIVE[0]?.score ?? 0);
    const highest = Math.min(JUDGED.at(-1)?.score ?? 1, reach);
    this.low = Math.max(0.05, Math.min(0.8, JUDGED[0]?.score ?? 1)) / 1.05;
    this.high = Math.min(50, Math.max(1.25, highest)) * 1.05;
    const chart = $("chart"), drag = ({ clientX }) => onDrag(this.#limitAt(clientX - chart.getBoundingClientRect().left));
    chart.onpointerdown = event => {
      chart.setPointerCapture(event.pointerId);
      if (event.pointerType !== "touch") drag(event); // a finger may only be scrolling past
    };
    chart.onpointermove = event => chart.hasPointerCapture(event.pointerId) && drag(event);
    chart.onkeydown = ({ key }) => onDrag(this.#limit + ({ ArrowLeft: -10, ArrowRight: 10 }[key] ?? 0));
    this.#draw();
    addEventListener("resize", () => this.#draw());
  }

  showLimit(limit) {
    this.#limit = limit;
    this.#marker.setAttribute("transform", `translate(${this.#x(limit / OWN_LIMIT)})`);
    this.#marker.lastChild.textContent = `‹ ${asScore(limit)} ›`;
    $("chart").setAttribute("aria-valuenow", asScore(limit));
  }

  #x(score) {
    const share = Math.log(score / this.low) / Math.log(this.high / this.low);
    return LEFT + this.span * Math.min(1, Math.max(0, share));
  }

  #limitAt(x) {
    const share = Math.min(1, Math.max(0, (x - LEFT) / this.span));
    return Math.round(OWN_LIMIT * this.low * (this.high / this.low) ** share);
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
        make("svg:path", { class: "grid", d: `M${LEFT} ${rateToY(rate / 100)}h${this.span}` }),
        make("svg:text", { x: LEFT - 5, y: rateToY(rate / 100) + 4, "text-anchor": "end" }, `${rate}%`),
      ]),
      ...ticks.flatMap(score => [
        make("svg:path", { class: "grid", d: `M${this.#x(score)} ${TOP}V${BOTTOM + 2 * STRIP + 8}` }),
        make("svg:text", { x: this.#x(score), y: HEIGHT - 8, "text-anchor": "middle" }, score),
      ]),
      make("svg:text", { y: HEIGHT - 8 }, "score"),
    ];
  }

  #series(images, kind, title, row) {
    const xs = images.length ? Array.from({ length: Math.max(0, this.span) }, (_, step) => LEFT + step) : [];
    const points = xs.map(x => [x, rateToY(mistakesIn(images, this.#limitAt(x)).length / images.length)]);
    const top = BOTTOM + 10 + row * STRIP, scatter = index => (index * 0.618 % 1) * (STRIP - 12);
    return make("svg:g", { class: kind },
      make("svg:polyline", { points: points.join(" ") }),
      make("svg:text", { x: LEFT + row * this.span, y: TOP - 7, "text-anchor": row ? "end" : "start" }, title),
      make("svg:text", { y: top + 16 }, row ? "bad" : "good"),
      ...images.map(({ score }, index) => make("svg:circle", { cx: this.#x(score), cy: top + scatter(index), r: 3 })),
    );
  }
}

function rateToY(rate) {
  return BOTTOM - rate * (BOTTOM - TOP);
}
