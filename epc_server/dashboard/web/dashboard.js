"use strict";

const POLL_MS = 2000;
const TRAIL_POINTS = 30;

const map = new FleetMap(), trails = new Map();
let state = null, answeredAt = 0, silence = null;

const carsOf = () => Object.entries(state.vehicles).map(([name, car]) => ({ ...car, name }))
  .sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));

// It goes on growing while the EPC does not answer.
function age() {
  return state?.last_round_s_ago == null ? "" : `${as.duration(state.last_round_s_ago + (Date.now() - answeredAt) / 1000)} ago`;
}

function drawTiles(cars, present) {
  const tile = (name, value, detail) =>
    el("div", { class: "tile" }, el("span", { class: "soft" }, name), el("b", {}, value), el("span", { class: "soft" }, detail));
  const last = state.rounds.at(-1), heads = present.filter((car) => car.role === "CH").length;
  const taskTile = (task) => {
    const score = state.scores[task];
    if (!score) return tile(task, UNKNOWN, "no car has scored it");
    return tile(`${task}, ${score.metric}`, score.value_text, score.basis);
  };
  update(byId("tiles"),
    tile("Round", `${state.round}`, last ? [as.count(last.vehicles, "car"), age()].filter(Boolean).join(", ") : "none closed yet"),
    tile("Cars heard", `${present.length} of ${cars.filter((car) => !car.revoked).length}`, `${heads} ${heads === 1 ? "cluster" : "clusters"}`),
    ...state.tasks.map(taskTile),
    tile("Updates counted", state.totals.counted, `of ${state.totals.trained} trained`),
    tile("Cellular", state.totals.cellular, `and ${state.totals.v2v} on V2V`));
}

function drawMap(cars, present) {
  const placed = cars.filter((car) => car.position && !car.revoked), unplaced = present.filter((car) => !car.position).length;
  byId("with-positions").hidden = byId("map-buttons").hidden = !placed.length;
  byId("without-positions").hidden = placed.length > 0;
  byId("overview").classList.toggle("mapless", !placed.length);
  if (!placed.length) return drawClusterList(present);
  update(byId("unplaced"), unplaced ? `Without a fix: ${unplaced}.` : "");
  map.streets = new Path2D();
  map.cars = placed.map(({ name, role, head, position, present, heard_s_ago }) => {
    const [x, y] = map.metres(position.lat, position.lon), trail = trails.get(name) ?? [];
    if (`${trail.at(-1)}` !== `${[x, y]}`) trails.set(name, [...trail.slice(1 - TRAIL_POINTS), [x, y]]);
    trails.get(name).forEach((point, i) => (i ? map.streets.lineTo(...point) : map.streets.moveTo(...point)));
    return { name, x, y, ...(present ? { role, head } : { away: `last heard ${as.duration(heard_s_ago)} ago` }) };
  });
  map.frame(map.cars.map(({ x, y }) => [x, y]));
  map.draw();
}

// Shares have one axis. Each error has its own unit, and so its own chart.
function scoreCharts() {
  const curves = Object.entries(state.curves).filter(([, points]) => points.length).map(([task, points], i) => ({
    name: `${task}, ${points.at(-1).metric}`, keyed: true, colour: PALETTE[i % PALETTE.length], last: points.at(-1),
    points: points.map(({ round, value, text, cars }) => [round, value, `${text}, ${as.count(cars, "car")}`]),
  }));
  const shares = curves.filter(({ last }) => last.higher_is_better), errors = curves.filter(({ last }) => !last.higher_is_better);
  const chart = (name, series, y) => ({ name, series, y, x: AXES.round(), marks: marksByRound(state.marks), empty: "No car has reported a score." });
  return [
    ...(shares.length || !errors.length ? [chart("Reported scores", shares, AXES.score("score", true))] : []),
    ...errors.map((curve) => chart(`${curve.name} (lower is better)`, [curve], AXES.score(curve.last.metric, false))),
  ];
}

function drawCharts() {
  const empty = "No round has closed yet.";
  drawCards(byId("scores"), scoreCharts());
  drawChart(byId("rounds"), attendanceChart(state.rounds, state.marks, empty));
  drawChart(byId("bytes"), {
    name: "Bytes in each round", x: AXES.round(), y: AXES.bytes(), marks: marksByRound(state.marks),
    series: Object.entries(LINKS).map(([link, look]) => ({ ...look, points: state.rounds.map((each) => [each.round, each.bytes[link]]) })),
    empty: state.rounds.length ? "The cars have not all reported yet." : empty,
  });
}

function drawReasons() {
  const counts = new Map(), rounds = state.attendance.length;
  for (const [why, names] of state.attendance.flatMap(({ missed }) => Object.entries(missed))) {
    counts.set(why, (counts.get(why) ?? 0) + names.length);
  }
  for (const { missing } of Object.values(state.vehicles).filter((car) => car.missing)) {
    counts.set(`the open round: ${missing}`, (counts.get(`the open round: ${missing}`) ?? 0) + 1);
  }
  const ranked = [...counts].sort(([, a], [, b]) => b - a).slice(0, 20);
  const bars = ranked.map(([why, count]) => el("div", { class: "bar" }, el("span", {}, why),
    el("i", { style: { width: `${(100 * count) / ranked[0][1]}%`, background: "var(--red)" } }), el("b", {}, `${count}`)));
  update(byId("missed-title"), rounds > 1 ? `Why cars missed the last ${rounds} rounds` : "Why cars missed rounds");
  update(byId("missed"), ...(bars.length ? bars : [el("p", { class: "soft" }, rounds ? "No car has missed a closed round." : "No round has closed yet.")]));
}

function drawState() {
  const [word, cause] = silence === null ? [state.state, state.cause]
    : ["unreachable", `the EPC does not answer, so this page is out of date. It keeps trying (${silence})`];
  const grave = ["stalled", "unreachable", "stopped"].includes(word);
  const say = (id, text, properties) => update(Object.assign(byId(id), properties), text);
  say("live", word, { className: `pill ${word}` });
  say("trouble", `${word[0].toUpperCase()}${word.slice(1)}: ${cause}.${age() ? ` The last round closed ${age()}.` : ""}`,
    { hidden: !cause, className: `notice ${grave ? "failed" : word}` });
  say("refused", `The EPC keeps its earlier settings, because it refused an edit: ${state?.settings_refused}`, { hidden: !state?.settings_refused });
  document.body.classList.toggle("stale", silence !== null);
  document.title = state ? `${state.name}: ${word}, round ${state.round}` : word;
}

function draw() {
  if (state || silence !== null) drawState();
  if (!state) return;
  const cars = carsOf(), present = cars.filter((car) => car.present && !car.revoked);
  update(byId("name"), state.name);
  update(byId("about"), [
    `model ${state.model}`, `trial ${state.trial}`, `encoder ${state.encoder_sha256.slice(0, 12)}`,
    ...(state.converged_round === null ? [] : [`converged in round ${state.converged_round}`]),
    ...state.waiting_for.map((reason) => `waiting for ${reason}`),
  ].join(" · "));
  drawTiles(cars, present);
  drawMap(cars, present);
  drawCharts();
  drawReasons();
  drawCars(state, cars);
}

async function fetched(file) {
  const address = location.origin + location.pathname.replace(/[^/]*$/, "") + file; // fetch refuses user:password@
  const answer = await fetch(address, { signal: AbortSignal.timeout(15000) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

async function showStory() {
  const name = selectedCar();
  if (!state || !Object.hasOwn(state.vehicles, name)) return drawStory(name, null);
  const story = await fetched(`car.json?${new URLSearchParams({ name })}`).catch(() => null); // the next poll tries again
  if (story && name === selectedCar()) drawStory(name, story, state.marks);
}

async function poll() {
  setTimeout(poll, POLL_MS);
  if (poll.busy || (document.hidden && state)) return;
  poll.busy = true;
  try {
    state = await fetched("state.json");
    [answeredAt, silence] = [Date.now(), null];
  } catch (error) {
    silence = error.message.trim();
  }
  try {
    draw();
    await showStory();
  } finally {
    poll.busy = false;
  }
}

byId("search").oninput = byId("only-missed").onchange = () => state && drawCars(state, carsOf());
onSelection(showStory);
poll();
