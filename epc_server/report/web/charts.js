"use strict";
// Line and column charts as SVG, drawn at the width that their box has now.

const PLOT = { height: 210, left: 54, right: 22, top: 10, bottom: 36 };
const CLOCK_STEPS_S = [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

function ticks(from, to, step) {
  const first = Math.ceil(from / step - 1e-9);
  return Array.from({ length: Math.floor(to / step + 1e-9) - first + 1 }, (_, i) => (first + i) * step);
}

// The frame that both kinds share: grid, y axis and the x axis's title.
function plot(box, highest, { format = as.number, whole = false, xTitle = "" }) {
  const width = Math.max(box.clientWidth, 160), floor = PLOT.height - PLOT.bottom, right = width - PLOT.right;
  const step = Math.max(roundStep((highest || 1) / 5), whole ? 1 : 0);
  const top = step * Math.ceil((highest || 1) / step - 1e-9);
  const y = (value) => floor - (value / top) * (floor - PLOT.top);
  const svg = el("svg", { viewBox: `0 0 ${width} ${PLOT.height}`, role: "img" });
  const label = (x, atY, text, anchor = "middle") => svg.append(el("text", { x, y: atY, "text-anchor": anchor }, text));
  for (const value of ticks(0, top, step)) {
    svg.append(el("line", { x1: PLOT.left, x2: right, y1: y(value), y2: y(value), stroke: "var(--rule)" }));
    label(PLOT.left - 7, y(value) + 4, format(value), "end");
  }
  label((PLOT.left + right) / 2, PLOT.height - 3, xTitle);
  svg.onpointerleave = (event) => showTip(event, null);
  return { svg, y, floor, right, format, xLabel: (x, text) => label(x, floor + 16, text) };
}

// series: [{name, colour, points: [[x, y, tip], ...], dashed}]. With `clock`, x is seconds; else it is a round.
function lineChart(box, series, options = {}) {
  series = series.filter((each) => each.points.length);
  if (!series.length) return box.replaceChildren(el("p", { class: "soft" }, options.empty ?? "Nothing recorded."));
  const { clock, stacked } = options;
  const heights = series.map((each, i) =>
    each.points.map(([x, y], j) => [x, stacked ? series.slice(0, i + 1).reduce((sum, s) => sum + s.points[j][1], 0) : y]));
  const xs = heights.flat().map(([x]) => x);
  const from = Math.min(...xs), to = Math.max(from + 1, ...xs);
  const highest = options.top ?? Math.max(...heights.flat().map(([, y]) => y));
  const { svg, y, floor, right, format, xLabel } = plot(box, highest, { xTitle: clock ? "time" : "round", ...options });
  const x = (value) => PLOT.left + ((value - from) / (to - from)) * (right - PLOT.left);
  const least = (to - from) / Math.max(2, (right - PLOT.left) / 70);
  const step = clock ? CLOCK_STEPS_S.find((s) => s >= least) ?? 86400 * roundStep(least / 86400) : Math.max(1, roundStep(least));
  for (const value of ticks(from, to, step)) xLabel(x(value), clock ? as.clock(value) : `${value}`);
  for (const [start, end] of options.shaded ?? []) {
    const width = Math.max(1, x(Math.min(end, to)) - x(start));
    svg.append(el("rect", { x: x(start), y: PLOT.top, width, height: floor - PLOT.top, fill: "var(--red)", opacity: 0.12 }));
  }
  for (const [i, { colour, dashed }] of [...series.entries()].reverse()) {
    const d = "M" + heights[i].map(([a, b]) => `${x(a).toFixed(1)} ${y(b).toFixed(1)}`).join("L");
    const [lastX, lastY] = heights[i].at(-1);
    if (stacked) svg.append(el("path", { d: `${d}V${floor}H${PLOT.left}Z`, fill: colour }));
    else svg.append(
      el("path", { d, fill: "none", stroke: colour, "stroke-width": dashed ? 1.4 : 2, "stroke-dasharray": dashed ? "5 4" : "none", "stroke-linejoin": "round" }),
      el("circle", { cx: x(lastX), cy: y(lastY), r: 2.5, fill: colour }));
  }
  svg.onpointermove = (event) => {
    const wanted = from + ((event.offsetX - PLOT.left) / (right - PLOT.left)) * (to - from);
    const at = xs.reduce((best, each) => (Math.abs(each - wanted) < Math.abs(best - wanted) ? each : best));
    const values = series.flatMap(({ name, points }) => points.filter(([a]) => a === at).map(([, b, tip]) => `${name}: ${tip ?? format(b)}`));
    showTip(event, [clock ? as.clock(at) : `round ${at}`, ...values].join("\n"));
  };
  const keys = series.map(({ name, colour, dashed }) =>
    el("span", {}, el("i", { style: { color: colour, borderTopStyle: dashed ? "dotted" : "solid" } }), name));
  box.replaceChildren(el("div", { class: "legend" }, ...keys), svg);
}

function attendanceChart(box, pointsOf, empty) {
  lineChart(box, [
    { name: "cars counted", colour: "var(--blue)", points: pointsOf("vehicles") },
    { name: "uploads", colour: "var(--orange)", points: pointsOf("senders") },
    { name: "quorum", colour: "var(--alone)", points: pointsOf("quorum"), dashed: true },
  ], { whole: true, empty });
}

// columns: [[label, value], ...]
function columnChart(box, columns, options) {
  if (!columns.some(([, value]) => value)) return box.replaceChildren(el("p", { class: "soft" }, options.empty));
  const { svg, y, floor, right, format, xLabel } = plot(box, Math.max(...columns.map(([, value]) => value)), options);
  const slot = (right - PLOT.left) / columns.length, width = Math.min(slot * 0.78, 56);
  columns.forEach(([name, value], i) => {
    const middle = PLOT.left + slot * (i + 0.5);
    const column = el("rect", { x: middle - width / 2, y: y(value), width, height: floor - y(value), rx: 2, fill: options.colour });
    column.onpointermove = (event) => showTip(event, `${name}: ${format(value)}`);
    svg.append(column);
    if (i % Math.ceil(24 / slot) === 0) xLabel(middle, name);
  });
  box.replaceChildren(el("div", { class: "legend" }), svg);
}
