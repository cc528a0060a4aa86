"use strict";
// Observable Plot draws. This file adds what every chart here has: a legend, marks, a cursor, and saving.
//
// A chart is {name, type, x, y, series, marks, shaded, goal, empty}.
//   type:   a key of SHAPES
//   x, y:   from AXES
//   series: [{name, colour, dashed, points: [[x, y, the server's text for y], ...]}, ...]
//   marks:  [{kind, at, text}, ...]

const MARK_COLOURS = { fault: COLOURS.red, rollback: COLOURS.violet, release: COLOURS.green, converged: COLOURS.grey };
const MOST_FULL_MARKS = 12; // of one kind. More would hide the curves, and are short ticks
const SAVED_WIDTH = 560, PRINTED_WIDTH = 330, LEGEND_LINE = 15, FONT = "11px sans-serif";

const wholeTicks = (from, to, count) => d3.ticks(from, to, count).filter(Number.isInteger);
const clockTicks = (from, to, count) =>
  d3.utcTicks(1000 * from, 1000 * to, Math.max(2.5, count * 0.55)).map((date) => date / 1000).filter(Number.isInteger);

const AXES = {
  round: (title = "round") => ({ title, format: String, ticks: wholeTicks, said: (value) => `round ${value}` }),
  time: () => ({ title: "time (h:mm:ss)", column: "time_s", format: as.clock, ticks: clockTicks }),
  count: (title) => ({ title, format: as.number, ticks: wholeTicks, fromZero: true }),
  bytes: (title = "bytes") => ({ title, format: as.size, ticks: wholeTicks, fromZero: true }),
  share: (title) => ({ title, format: as.percent, ticks: d3.ticks, fromZero: true, most: 1 }),
  score: (title, isShare) => ({ title, format: isShare ? as.percent : as.number, ticks: d3.ticks, most: isShare ? 1 : Infinity }),
  names: (title) => ({ title, format: String }),
};

const strokes = (curve) => (series) => series.flatMap(({ points, colour, dashed }) => [
  Plot.line(points, { curve, stroke: colour, strokeWidth: dashed ? 1.4 : 2, strokeDasharray: dashed ? "5 4" : null }),
  Plot.dot(points.length > 15 || curve !== "linear" ? points.slice(-1) : points, { fill: colour, r: points.length > 1 ? 2.5 : 3.5 }),
]).reverse();
const flat = (series) => series.flatMap(({ points, colour }, i) => points.map(([x, y]) => ({ x, y, colour, i })));

const SHAPES = {
  lines: strokes("linear"),
  steps: strokes("step-after"),
  stack: (series) => [Plot.areaY(flat(series), { x: "x", y: "y", z: "i", fill: "colour" })],
  columns: (series) => series.map(({ points, colour }, i) => Plot.barY(points, {
    x: "0", y: "1", fill: colour,
    render(index, scales, values, dimensions, context, next) { // side by side in their band
      const width = Math.min(scales.x.bandwidth() / series.length, 48), bars = next(index, scales, values, dimensions, context);
      const shift = scales.x.bandwidth() / 2 + (i - series.length / 2) * width;
      d3.select(bars).attr("transform", `translate(${shift})`).selectAll("rect").attr("width", width);
      return bars;
    },
  })),
};

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
const widthOf = (text) => ruler.measureText(text).width;
const placesOf = ({ series }) => [...new Set(series.flatMap(({ points }) => points.map(([x]) => x)))];

// Scores get the range that they use. Amounts start at zero.
function rangeOf({ type, y, series, goal }) {
  const heights = type === "stack" ? d3.rollup(flat(series), (all) => d3.sum(all, (p) => p.y), (p) => p.x).values()
    : flat(series).map((p) => p.y);
  let [low, high] = d3.extent([...heights, goal, y.fromZero ? 0 : null]);
  if (low === high) [low, high] = y.fromZero ? [0, 1] : [low - 0.05 * Math.abs(low), high + 0.05 * Math.abs(high || 1)];
  [low, high] = d3.nice(low, high, 5);
  return y.domain ?? [low, Math.min(high, y.most ?? Infinity)];
}

// It is part of the picture, so that a saved chart has it.
function legendOf({ series, marks }, width) {
  const kinds = [...new Set(marks.map(({ kind }) => kind))].map((name) => ({ name, colour: MARK_COLOURS[name], upright: true }));
  let [x, y] = [0, 8];
  const nodes = [...(series.length > 1 || series[0].keyed ? series : []), ...kinds].flatMap(({ name, colour, dashed, upright, points }) => {
    if (x && x + 20 + widthOf(name) > width) [x, y] = [0, y + LEGEND_LINE];
    const look = upright ? { d: `M${x + 11} ${y - 6}v12`, "stroke-width": 1.5, "stroke-dasharray": "3 2" }
      : points.length === 1 ? { d: `M${x + 11} ${y}h0`, "stroke-width": 6, "stroke-linecap": "round" }
      : { d: `M${x} ${y}h15`, "stroke-width": 3, "stroke-dasharray": dashed ? "3 2" : "none" };
    const key = el("path", { ...look, stroke: colour });
    const label = el("text", { x: x + 19, y: y + 4, "text-anchor": "start" }, name);
    x += 33 + widthOf(name);
    return [key, label];
  });
  return { nodes, height: nodes.length ? y + 18 : 10 };
}

function plotted(chart, width) {
  const { type, x, y, series, goal, height = 165 } = chart, places = placesOf(chart), isBand = type === "columns";
  const [from, to] = x.domain ?? (isBand ? [] : d3.extent([...places, ...chart.marks.map(({ at }) => at)]));
  const domain = rangeOf(chart), yTicks = y.ticks(...domain, 5), legend = legendOf(chart, width);
  const marginLeft = 28 + d3.max(yTicks, (tick) => widthOf(y.format(tick))), inner = width - marginLeft - 24;
  const longest = isBand ? d3.max(places, widthOf) : 0, slanted = isBand && longest > inner / places.length - 2;
  const marginBottom = 36 + (slanted ? 0.7 * Math.min(longest, 110) : 0);
  const svg = Plot.plot({
    width, height: height + legend.height + marginBottom,
    marginLeft, marginBottom, marginTop: legend.height, marginRight: 24, ariaLabel: chart.name,
    color: { type: "identity" },
    x: {
      label: x.title, labelAnchor: "center", labelArrow: "none", tickFormat: x.format, tickRotate: slanted ? -45 : 0,
      ...(isBand ? { type: "band", domain: places } : { domain: [from, to > from ? to : from + 1], ticks: x.ticks(from, to, Math.max(3, inner / 70)) }),
    },
    y: { label: y.title, labelAnchor: "center", labelArrow: "none", tickFormat: y.format, domain, ticks: yTicks, tickSize: 0 },
    marks: [
      Plot.gridY(yTicks),
      ...chart.shaded.map(([x1, x2]) => Plot.rectX([0], { x1, x2: Math.min(x2, to), fill: COLOURS.red, fillOpacity: 0.12 })),
      ...SHAPES[type](series),
      goal == null ? null : Plot.ruleY([goal], { strokeDasharray: "1 3" }),
      ...d3.groups(chart.marks, ({ kind }) => kind).map(([kind, marks]) => Plot.ruleX(marks, {
        x: "at", stroke: MARK_COLOURS[kind], className: "marks",
        ...(marks.length > MOST_FULL_MARKS ? { insetBottom: height - 7 } : { strokeDasharray: "3 2" }),
      })),
    ],
  });
  svg.querySelector("style").remove(); // the dashboard's policy allows no inline style
  d3.select(svg).attr("font-size", 11).attr("font-family", "sans-serif").attr("role", "img");
  svg.append(...legend.nodes);
  return svg;
}

// The values at one place. A mouse, a finger or the arrow keys choose it.
function addCursor(frame, svg, chart) {
  const { x, y, series, marks } = chart, scale = svg.scale("x"), [y1, y2] = svg.scale("y").range;
  const pixel = (at) => scale.apply(at) + (scale.bandwidth ?? 0) / 2;
  const places = d3.sort(new Set([...placesOf(chart), ...marks.map(({ at }) => at)]), pixel);
  const line = svg.appendChild(el("line", { class: "cursor", y1, y2, x1: -9, x2: -9 }));
  const show = (index) => {
    const at = places[(frame.place = Math.max(0, Math.min(index, places.length - 1)))], box = svg.getBoundingClientRect();
    const values = series.flatMap(({ name, points }) => {
      const found = chart.type === "steps" ? points.findLast(([a]) => a <= at) : points.findLast(([a]) => a === at);
      return found ? [`${name}: ${found[2] ?? y.format(found[1])}`] : [];
    });
    const marked = marks.filter((mark) => mark.at === at).slice(0, 6).map(({ text }) => text);
    d3.select(line).attr("x1", pixel(at)).attr("x2", pixel(at));
    showTip([(x.said ?? x.format)(at), ...values, ...marked].join("\n"), box.left + pixel(at), box.top + y2);
  };
  frame.onpointermove = frame.onclick = (event) => show(d3.minIndex(places, (at) => Math.abs(pixel(at) - d3.pointer(event, svg)[0])));
  frame.onkeydown = (event) => {
    const now = frame.place ?? places.length, next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: places.length }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    show(next);
  };
}

const SAVED_AS = {
  svg(chart) {
    const svg = plotted(chart, SAVED_WIDTH);
    svg.setAttribute("color", "black");
    return new XMLSerializer().serializeToString(svg);
  },
  csv({ x, y, series }) {
    const asText = (cell) => (typeof cell === "string" && /^\s*[=+\-@]/.test(cell) ? `'${cell}` : cell); // not a formula
    const rows = series.flatMap(({ name, points }) => points.map(([a, b, text]) => [name, a, y.domain ? text : b]));
    return `${d3.csvFormatRows([["series", x.column ?? x.title, y.title], ...rows].map((row) => row.map(asText)))}\n`;
  },
};

function saveButton(box, type) {
  const button = el("button", { "aria-label": `Save as ${type.toUpperCase()}` }, type.toUpperCase());
  button.onclick = () => {
    const href = URL.createObjectURL(new Blob([SAVED_AS[type](box.chart)], { type: type === "svg" ? "image/svg+xml" : "text/csv" }));
    el("a", { href, download: `${box.chart.name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.${type}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return button;
}

// It draws only if the data or the width has changed.
function drawChart(box, given, width = Math.max(box.clientWidth, 220)) {
  const series = given.series.map((each) => ({ ...each, points: each.points.filter(([x, y]) => x != null && y != null) }));
  const chart = { type: "lines", marks: [], shaded: [], ...given, series: series.filter(({ points }) => points.length) };
  const drawn = JSON.stringify([chart, width]);
  if (box.drawn === drawn) return;
  Object.assign(box, { chart, drawn });
  if (!chart.series.length) return box.replaceChildren(el("p", { class: "soft" }, chart.empty ?? "Nothing recorded."));
  if (!box.querySelector(".plot")) {
    const frame = el("div", { class: "plot", tabindex: 0, role: "group", "aria-label": "Chart. The arrow keys read its values" });
    box.replaceChildren(frame, el("div", { class: "save" }, saveButton(box, "svg"), saveButton(box, "csv")));
  }
  const svg = plotted(chart, width);
  box.firstChild.replaceChildren(svg);
  addCursor(box.firstChild, svg, chart);
}

// A card for each of `charts`, under its name.
function drawCards(parent, charts) {
  while (parent.children.length > charts.length) parent.lastChild.remove();
  while (parent.children.length < charts.length) parent.append(el("div", { class: "card" }, el("h3"), el("div", { class: "chart" })));
  charts.forEach((chart, i) => {
    update(parent.children[i].firstChild, chart.name);
    drawChart(parent.children[i].lastChild, chart);
  });
}

function redrawCharts(width) {
  for (const box of document.querySelectorAll(".chart")) if (box.chart) drawChart(box, box.chart, width);
}
addEventListener("resize", () => matchMedia("print").matches || redrawCharts());
addEventListener("beforeprint", () => redrawCharts(PRINTED_WIDTH));
addEventListener("afterprint", () => redrawCharts());

const marksByRound = (marks) => marks.map((mark) => ({ ...mark, at: mark.round }));
const marksByTime = (marks, start_s) => marks.map((mark) => ({ ...mark, at: mark.t - start_s }));

function attendanceChart(rounds, marks, empty) {
  const points = (key) => rounds.map((each) => [each.round, each[key]]);
  return {
    name: "Cars and uploads in each round", x: AXES.round(), y: AXES.count("cars"), marks: marksByRound(marks), empty,
    series: [
      { name: "cars counted", colour: COLOURS.blue, points: points("vehicles") },
      { name: "uploads", colour: COLOURS.orange, points: points("senders") },
      { name: "quorum", colour: COLOURS.grey, points: points("quorum"), dashed: true },
    ],
  };
}
