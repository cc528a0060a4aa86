"use strict";

const data = JSON.parse(byId("data").textContent);
const COSTS = {
  round: ["by round", AXES.round("rounds of the run")],
  time_s: ["by time", AXES.time()],
  cellular_bytes: ["by cellular bytes", AXES.bytes("cellular bytes, whole fleet")],
  v2v_bytes: ["by V2V bytes", AXES.bytes("V2V bytes, whole fleet")],
};

for (const grid of document.querySelectorAll("[data-task]")) {
  const { task } = grid.dataset, { metric, is_share, goal, curves } = data[task];
  drawCards(grid, Object.entries(COSTS).map(([cost, [words, x]]) => ({
    name: `${task}, ${words}`, x, y: AXES.score(metric, is_share), goal, empty: "No run had a fleet.",
    series: curves.map(({ name, place, points }) => ({
      name, keyed: true, colour: PALETTE[place % PALETTE.length], dashed: place >= PALETTE.length,
      points: points.map(([spent, value, text]) => [spent[cost], value, text]),
    })),
  })));
}
