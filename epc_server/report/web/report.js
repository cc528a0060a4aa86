"use strict";

const data = JSON.parse(byId("data").textContent);
const SOURCE_COLOURS = { reported: COLOURS.green, without_data: COLOURS.violet, evaluated_alone: COLOURS.grey };

function drawScores(box) {
  const { task } = box.dataset, { curves, metric, is_share } = data.scores[task];
  const series = curves.map(({ name, source, second, points }) => ({
    name, keyed: true,
    colour: SOURCE_COLOURS[source] ?? (second ? COLOURS.orange : COLOURS.blue),
    dashed: source.endsWith("alone") || (second && source !== "test"),
    points: points.map(([round, value, text, cars]) => [round, value, `${text}, ${as.count(cars, "car")}`]),
  }));
  drawChart(box, { name: task, x: AXES.round(), y: AXES.score(metric, is_share), series, marks: marksByRound(data.marks) });
}

function drawClasses(box) {
  const task = box.dataset.classes, { classes, metric, is_share } = data.scores[task];
  const series = classes.map(({ name, source, points }) => ({ name, points, colour: source.endsWith("alone") ? COLOURS.grey : COLOURS.blue }));
  const title = { mIoU: "IoU", mAP50: "AP50" }[metric] ?? metric;
  drawChart(box, { name: `${task} by class`, type: "columns", x: AXES.names("class"), y: { ...AXES.score(title, is_share), fromZero: true }, series });
}

function drawFleet() {
  const overTime = (values) => values.map((value, i) => [data.times_s[i], value]);
  const timed = { x: AXES.time(), marks: marksByTime(data.marks, data.start_s) };
  drawChart(byId("bytes"), {
    name: "Bytes so far", ...timed, y: AXES.bytes(),
    shaded: data.gaps.filter(([node]) => node === "epc").map(([, from, to]) => [from, to]),
    series: Object.entries(LINKS).map(([link, look]) => ({ ...look, points: overTime(data.bytes[link]) })),
  });
  drawChart(byId("rounds"), attendanceChart(data.rounds, data.marks, "No round was closed."));
  drawChart(byId("roles"), {
    name: "Roles", type: "stack", ...timed, y: AXES.count("cars"),
    series: [
      { name: "heads", colour: COLOURS.orange, points: overTime(data.roles.CH) },
      { name: "members", colour: COLOURS.blue, points: overTime(data.roles.CM) },
      { name: "alone", colour: COLOURS.grey, points: overTime(data.roles.alone) },
    ],
  });
}

function drawClusters() {
  const columns = (id, name, x, y, colour, points) =>
    drawChart(byId(id), { name, type: "columns", x: AXES.names(x), y, series: [{ name: y.title, colour, points }], empty: "No cluster formed." });
  const seconds = new Map(data.sizes), led_s = d3.sum(seconds.values());
  const sizes = d3.range(1, (data.sizes.at(-1)?.[0] ?? 0) + 1).map((size) => [`${size}`, (seconds.get(size) ?? 0) / led_s]);
  columns("sizes", "Cluster sizes", "cars, with the head", AXES.share("share of the time led"), COLOURS.blue, sizes);
  const lifetimes = data.lifetimes.slice(0, data.lifetimes.findLastIndex(([, count]) => count) + 1)
    .map(([from_s, count]) => [from_s < 60 ? `${from_s} s` : `${from_s / 60} min`, count]);
  columns("lifetimes", "Head lifetimes", "lifetime, from", AXES.count("heads"), COLOURS.orange, lifetimes);
}

const showStory = () => drawStory(selectedCar(), Object.hasOwn(data.stories, selectedCar()) && data.stories[selectedCar()], data.marks);

document.querySelectorAll("[data-task]").forEach(drawScores);
document.querySelectorAll("[data-classes]").forEach(drawClasses);
drawFleet();
drawClusters();
onSelection(showStory);
showStory();
if (data.drive) playDrive(data);
