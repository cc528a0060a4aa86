"use strict";

const data = JSON.parse(byId("data").textContent);

function drawScores(box) {
  const { curves, is_share } = data.scores[box.dataset.task];
  const series = curves.map(({ name, source, second, points }) => ({
    name,
    colour: `var(--${{ reported: "green", without_data: "violet" }[source] ?? (second ? "orange" : "blue")})`,
    dashed: source === "alone" || (second && source !== "test"),
    points: points.map(([round, value, text, cars]) => [round, value, `${text}, ${as.count(cars, "car")}`]),
  }));
  lineChart(box, series, is_share ? { top: 1, format: as.percent } : {});
}

function drawCharts() {
  document.querySelectorAll("[data-task]").forEach(drawScores);
  const overTime = (values) => values.map((value, i) => [data.times_s[i], value]);
  const shaded = data.gaps.filter(([node]) => node === "epc").map(([, from, to]) => [from, to]);
  const links = Object.entries(LINKS).map(([link, look]) => ({ ...look, points: overTime(data.bytes[link]) }));
  lineChart(byId("bytes"), links, { clock: true, format: as.size, whole: true, shaded });
  attendanceChart(byId("rounds"), (key) => data.rounds.map((each) => [each.round, each[key]]), "No round was closed.");
  lineChart(byId("roles"), [
    { name: "heads", colour: "var(--orange)", points: overTime(data.roles.CH) },
    { name: "members", colour: "var(--blue)", points: overTime(data.roles.CM) },
    { name: "alone", colour: "var(--street)", points: overTime(data.roles.alone) },
  ], { clock: true, stacked: true, whole: true });

  const empty = "No cluster formed.", seconds = new Map(data.sizes);
  const led_s = data.sizes.reduce((sum, [, each]) => sum + each, 0);
  const sizes = ticks(1, data.sizes.at(-1)?.[0] ?? 0, 1).map((size) => [`${size}`, (seconds.get(size) ?? 0) / led_s]);
  columnChart(byId("sizes"), sizes, { format: as.percent, colour: "var(--blue)", xTitle: "cars, with the head", empty });
  const lifetimes = data.lifetimes.slice(0, data.lifetimes.findLastIndex(([, count]) => count) + 1)
    .map(([from_s, count]) => [from_s < 60 ? `${from_s}s` : `${from_s / 60}m`, count]);
  columnChart(byId("lifetimes"), lifetimes, { whole: true, colour: "var(--orange)", xTitle: "at least this long", empty });
}

drawCharts();
addEventListener("resize", drawCharts);
if (data.drive) playDrive(data);
