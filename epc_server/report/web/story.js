"use strict";
// One car's story, for the report and the dashboard. stories.py makes its data.

const ROLE_LEVELS = ["off", "alone", "member", "head"];

function storyCharts(name, story, fleetMarks) {
  const own = fleetMarks.filter(({ cars }) => !cars.length || cars.includes(name));
  const end_s = story.duration_s, overTime = { x: { ...AXES.time(), domain: [0, end_s] }, marks: marksByTime(own, story.start_s) };
  const held = (points) => (points.length ? [...points, [end_s, ...points.at(-1).slice(1)]] : []);
  const role = ([t, code, head]) => [t, { off: 0, CM: 2, CH: 3 }[code] ?? 1, code === "off" ? "off, or not heard" : roleText({ role: code, head })];
  const levels = { title: "role", domain: [-0.2, 3.2], ticks: () => [0, 1, 2, 3], format: (level) => ROLE_LEVELS[level] };
  const served = Object.entries(story.served).map(([task, changes], i) => ({
    name: task, keyed: true, colour: PALETTE[i % PALETTE.length], dashed: i % 2,
    points: held(changes.map(([t, round, why]) => [t, round, `round ${round}: ${story.reasons[why]}`])),
  }));
  const scores = Object.entries(story.scores).map(([task, curves]) => ({
    name: `${name}: ${task}`, x: AXES.round(), y: AXES.score(curves.at(-1).metric, curves[0].is_share), marks: marksByRound(own),
    series: curves.map(({ source, metric, points }) => (
      { name: source === "test" ? metric : `reported ${metric}`, keyed: true, colour: source === "test" ? COLOURS.blue : COLOURS.green, points })),
  }));
  const counts = [["counted", COLOURS.green], ["lost", COLOURS.red]].map(([fate, colour]) => (
    { name: fate, keyed: true, colour, points: story[fate].length ? held([[0, 0], ...story[fate]]) : [] }));
  const links = Object.values(LINKS).map((look, i) => ({ ...look, points: story.bytes.map((row) => [row[0], row[i + 1]]) }));
  return [
    { name: `${name}: role`, type: "steps", ...overTime, y: levels, series: [{ name: "role", colour: COLOURS.orange, points: held(story.roles.map(role)) }] },
    { name: `${name}: round served`, type: "steps", ...overTime, y: AXES.round("round served"), series: served },
    ...scores,
    { name: `${name}: updates so far`, type: "steps", ...overTime, y: AXES.count("updates"), series: counts, empty: "No update was counted or lost." },
    { name: `${name}: bytes so far`, ...overTime, y: AXES.bytes(), series: links },
  ].map((chart) => ({ ...chart, height: 125 }));
}

function storyLines(story) {
  const rounds = ([first, last]) => (first === last ? `round ${first}` : `rounds ${first} to ${last}`);
  const serving = Object.entries(story.served).map(([task, changes]) => {
    const [, round, why] = changes.at(-1);
    return `${task}: it serves ${round === null ? "nothing" : `round ${round}`}; ${story.reasons[why]}`;
  });
  return [
    ...serving.map((text) => el("li", {}, text)),
    ...story.why_lost.toReversed().map((each) => el("li", { class: "bad" }, `Lost its update for ${rounds(each)}: ${each[2]}`)),
    ...story.why_missed.toReversed().map((each) => el("li", {}, `Missed ${rounds(each)}: ${each[2]}`)),
    ...(story.thinned_to ? [el("li", { class: "soft" }, `Each curve and list is thinned to ${story.thinned_to} points.`)] : []),
  ];
}

// The selected car is in the page's address, so that a link can show it.
const selectedCar = () => new URLSearchParams(location.hash.slice(1)).get("car") ?? "";

function drawStory(name, story, marks) {
  byId("story").hidden = !story;
  if (!story) return;
  update(byId("story-name"), name);
  update(byId("story-lines"), ...storyLines(story));
  drawCards(byId("story-charts"), storyCharts(name, story, marks));
}

// `show` draws the selected car's story, and may take its time.
function onSelection(show) {
  let opener = null;
  addEventListener("click", async ({ target }) => {
    const name = target.closest("[data-select]")?.dataset.select;
    if (name === undefined || !getSelection().isCollapsed && target.tagName !== "BUTTON") return;
    selectCar(name);
    await show();
    if (!name) return opener?.focus();
    opener = target;
    byId("story").focus({ preventScroll: true });
    byId("story").scrollIntoView({ block: "nearest" });
  });
  addEventListener("hashchange", show);
}

function selectCar(name) {
  history.replaceState(null, "", name ? `#${new URLSearchParams({ car: name })}` : "#");
  dispatchEvent(new Event("hashchange"));
}
