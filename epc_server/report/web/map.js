"use strict";
// Cars and their clusters on a canvas, in metres east and north of `origin`. It loads no tiles.

const ROLE_NAMES = { CH: "head", CM: "member", SE: "alone", IN: "starting" };
const METRES_PER_DEGREE = 111195;
const MAX_NAMED_CARS = 25; // with more in view, names would hide the clusters
const MAX_STACKED_NAMES = 8;
const OVERLAP_PX = 14, LINE_PX = 13;

const roleText = (car) => (car.away ? `away, ${car.away}` : car.head ? `member of ${car.head}` : ROLE_NAMES[car.role] ?? "role unknown");
const degreesText = (value, digits, [plus, minus]) => `${Math.abs(value).toFixed(digits)}°${value < 0 ? minus : plus}`;
const wrapped = (lon) => ((lon + 540) % 360) - 180;

function clusterColour(head) {
  let hash = 0;
  for (const letter of head) hash = (hash * 31 + letter.charCodeAt(0)) % 100003;
  return `hsl(${(hash * 137.508) % 360} 68% 47%)`;
}

class FleetMap {
  cars = []; // {name, x, y, role, head, away}. `away` says since when
  streets = new Path2D();
  origin = null; // [lat, lon]
  moved = false; // once the user has chosen a view, it stays
  #home = { x: 0, y: 0, width: 1, height: 1 };
  #view = d3.zoomIdentity;
  #zoom = d3.zoom().scaleExtent([1e-5, 20])
    // A plain wheel or one finger scrolls the page.
    .filter((event) => (event.type === "wheel" ? event.ctrlKey || event.metaKey : event.touches ? event.touches.length > 1 : !event.button))
    .wheelDelta((event) => -Math.sign(event.deltaY) * Math.min(0.3, Math.abs(event.deltaY) / 50))
    .on("zoom", ({ transform }) => {
      [this.#view, this.moved] = [transform, true];
      this.draw();
    });

  constructor() {
    const canvas = (this.canvas = byId("map")), selection = d3.select(canvas).call(this.#zoom).on("dblclick.zoom", () => this.goHome());
    const zoom = (factor) => () => this.#zoom.scaleBy(selection, factor);
    const pan = (x, y) => () => this.#zoom.translateBy(selection, (60 * x) / this.#view.k, (60 * y) / this.#view.k);
    const keys = { "+": zoom(1.6), "-": zoom(1 / 1.6), ArrowLeft: pan(1, 0), ArrowRight: pan(-1, 0), ArrowUp: pan(0, 1), ArrowDown: pan(0, -1) };
    [byId("zoom-in").onclick, byId("zoom-out").onclick, byId("fit").onclick] = [keys["+"], keys["-"], () => this.goHome()];
    canvas.onkeydown = (event) => {
      if (!keys[event.key] || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      keys[event.key]();
    };
    canvas.onpointermove = (event) => showTip(this.#near(event).slice(0, 8).map((car) => this.#described(car)).join("\n"), event.clientX, event.clientY);
    canvas.onclick = (event) => this.#pick(this.#near(event));
    addEventListener("hashchange", () => this.draw());
    const resize = (size) => () => {
      Object.assign(canvas.style, size);
      this.moved ? this.draw() : this.goHome();
    };
    new ResizeObserver(resize({})).observe(canvas);
    addEventListener("beforeprint", resize({ width: "680px", height: "480px" })); // the page is laid out only after this
    addEventListener("afterprint", resize({ width: "", height: "" }));
  }

  metres(lat, lon) {
    this.origin ??= [lat, lon];
    return [wrapped(lon - this.origin[1]) * this.#metresPerLon(), (lat - this.origin[0]) * METRES_PER_DEGREE];
  }

  // The view that shows all these [x, y].
  frame(points) {
    if (!points.length) return;
    const [[west, east], [south, north]] = [0, 1].map((axis) => d3.extent(points, (point) => point[axis]));
    this.#home = { x: (west + east) / 2, y: (south + north) / 2, width: east - west + 120, height: north - south + 120 };
    if (!this.moved) this.goHome();
  }

  goHome() {
    const { x, y, width, height } = this.#home, { clientWidth, clientHeight } = this.canvas;
    const scale = 0.85 * Math.min(clientWidth / width, clientHeight / height);
    if (scale) this.#zoom.transform(d3.select(this.canvas), d3.zoomIdentity.translate(clientWidth / 2, clientHeight / 2).scale(scale).translate(-x, y));
    this.moved = false;
  }

  draw() {
    const { canvas } = this, width = canvas.clientWidth, height = canvas.clientHeight, { k, x, y } = this.#view;
    if (!width || !this.origin) return;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { lineCap: "round", lineJoin: "round", font: "11px system-ui, sans-serif", fillStyle: colour("ground") });
    pen.fillRect(0, 0, width, height);
    pen.save();
    pen.transform(k, 0, 0, -k, x, y);
    [pen.strokeStyle, pen.lineWidth] = [colour("street"), Math.max(7, 1.5 / k)];
    pen.stroke(this.streets);
    pen.restore();
    this.#drawBearings(pen, colour, width, height);
    this.#drawClusters(pen);
    const inView = this.cars.map((car) => [car, ...this.#onScreen(car)])
      .filter(([, a, b]) => a > -20 && b > -20 && a < width + 20 && b < height + 20)
      .sort(([a], [b]) => (b.role === "CH") - (a.role === "CH") || !b.away - !a.away);
    this.#drawCars(pen, colour, inView);
    this.#drawNames(pen, colour, inView, width);
  }

  // Meridians and parallels, north, and a scale.
  #drawBearings(pen, colour, width, height) {
    const [[north, west], [south, east]] = [[0, 0], [width, height]].map((corner) => this.#degrees(...this.#view.invert(corner)));
    const lines = (from, to, count) => {
      const digits = d3.precisionFixed(d3.tickStep(from, to, count));
      return d3.ticks(from, to, count).map((value) => [value, digits]);
    };
    pen.fillStyle = colour("soft");
    for (const [lon, digits] of lines(west, east, Math.max(2, width / 190))) {
      const x = ((lon - west) / (east - west)) * width;
      this.#faintly(pen, x, 0, 1, height);
      if (x < width - 110) pen.fillText(degreesText(wrapped(lon), digits, "EW"), x + 4, 13);
    }
    for (const [lat, digits] of lines(south, north, Math.max(2, height / 150))) {
      const y = ((north - lat) / (north - south)) * height;
      this.#faintly(pen, 0, y, width, 1);
      if (y > 30 && y < height - 36 && Math.abs(lat) <= 90) pen.fillText(degreesText(lat, digits, "NS"), 4, y - 4);
    }
    const metres = d3.tickStep(0, 80 / this.#view.k, 1);
    pen.fillRect(14, height - 14, metres * this.#view.k, 2);
    pen.fillText(metres < 1000 ? `${metres} m` : `${metres / 1000} km`, 14, height - 20);
    pen.fill(new Path2D(`M${width - 20} 10l6 18-6-4-6 4z`));
    pen.fillText("N", width - 24, 41);
  }

  #faintly(pen, ...box) {
    pen.globalAlpha = 0.15;
    pen.fillRect(...box);
    pen.globalAlpha = 1;
  }

  #drawClusters(pen) {
    const heads = new Map(this.cars.filter((car) => car.role === "CH").map((car) => [car.name, [car, new Path2D()]]));
    for (const car of this.cars) {
      const [head, spokes] = heads.get(car.head ?? car.name) ?? [];
      spokes?.moveTo(...this.#onScreen(head));
      spokes?.lineTo(...this.#onScreen(car));
    }
    for (const [name, [, spokes]] of heads) {
      pen.strokeStyle = clusterColour(name);
      for (const [width, alpha] of [[this.cars.length > 100 ? 15 : 24, 0.16], [1.3, 0.9]]) {
        [pen.lineWidth, pen.globalAlpha] = [width, alpha];
        pen.stroke(spokes);
      }
    }
    pen.globalAlpha = 1;
  }

  #drawCars(pen, colour, inView) {
    const size = inView.length > 100 ? 3.2 : 4.6, selected = selectedCar();
    pen.lineWidth = 1.3;
    for (const [car, x, y] of inView.toReversed()) {
      const head = car.role === "CH" ? car.name : car.head, reach = size * 1.9;
      pen.beginPath();
      if (car.role !== "CH") pen.arc(x, y, size, 0, 2 * Math.PI);
      else for (const [dx, dy] of [[0, -1], [1, 0], [0, 1], [-1, 0]]) pen.lineTo(x + dx * reach, y + dy * reach);
      pen.closePath();
      pen.fillStyle = car.away ? colour("ground") : head ? clusterColour(head) : colour("alone");
      pen.strokeStyle = colour(car.away ? "soft" : "ground");
      pen.fill();
      pen.stroke();
      if (car.name !== selected) continue;
      pen.beginPath();
      pen.arc(x, y, 13, 0, 2 * Math.PI);
      pen.strokeStyle = colour("ink");
      pen.stroke();
    }
  }

  // Cars whose names would overlap share a list. It stands above them, or below those that are away.
  #drawNames(pen, colour, inView, width) {
    const lists = [], selected = selectedCar();
    for (const [car, x, y] of inView.filter(([{ name }]) => inView.length <= MAX_NAMED_CARS || name === selected)) {
      const below = Boolean(car.away), text = below ? `${car.name} (away)` : car.name, length = pen.measureText(text).width + 4;
      const list = lists.find((other) => other.below === below && x < other.x + other.length && other.x < x + length
        && Math.abs(other.y - y) < LINE_PX * Math.min(other.names.length, MAX_STACKED_NAMES));
      if (list) Object.assign(list, { y: (below ? Math.max : Math.min)(y, list.y), length: Math.max(length, list.length) }).names.push(text);
      else lists.push({ x, y, length, below, names: [text] });
    }
    Object.assign(pen, { fillStyle: colour("ink"), strokeStyle: colour("ground"), lineWidth: 3 });
    for (const { x, y, length, below, names } of lists) {
      const shown = names.length > MAX_STACKED_NAMES ? [...names.slice(0, MAX_STACKED_NAMES - 1), `and ${names.length - MAX_STACKED_NAMES + 1} more`] : names;
      const top = below ? y + 22 : Math.max(LINE_PX, y - 3 - LINE_PX * shown.length);
      shown.forEach((text, i) => {
        const place = [Math.min(x - 4, width - length), top + LINE_PX * i];
        pen.strokeText(text, ...place);
        pen.fillText(text, ...place);
      });
    }
  }

  #pick(near) {
    if (near.length === 1) selectCar(near[0].name);
    update(byId("picked"), ...near.slice(0, 100).map((car) => el("li", {}, carButton(car.name), this.#described(car).slice(car.name.length))));
  }

  #near({ offsetX, offsetY }) {
    return this.cars.filter((car) => Math.hypot(...this.#onScreen(car).map((at, axis) => at - [offsetX, offsetY][axis])) < OVERLAP_PX);
  }

  #described(car) {
    const [lat, lon] = this.#degrees(car.x, -car.y);
    return `${car.name}: ${roleText(car)}, at ${degreesText(lat, 5, "NS")} ${degreesText(wrapped(lon), 5, "EW")}`;
  }

  #onScreen = ({ x, y }) => this.#view.apply([x, -y]);
  #metresPerLon = () => METRES_PER_DEGREE * Math.cos((this.origin[0] * Math.PI) / 180);
  #degrees = (east, south) => [this.origin[0] - south / METRES_PER_DEGREE, this.origin[1] + east / this.#metresPerLon()];
}
