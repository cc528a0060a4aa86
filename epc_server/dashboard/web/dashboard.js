"use strict";

const POLL_MS = 2000;
const METRES_PER_DEGREE = 111195;
const TRAIL_POINTS = 30;
const TASK_COLOURS = ["blue", "orange", "green", "violet", "red"];

const map = mapWithButtons(), trails = new Map();
let state = null, origin = null, answeredAt = 0, silence = null;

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
  byId("tiles").replaceChildren(
    tile("Round", `${state.round}`, last ? [as.count(last.vehicles, "car"), age()].filter(Boolean).join(", ") : "none closed yet"),
    tile("Cars heard", `${present.length} of ${cars.filter((car) => !car.revoked).length}`, `${heads} ${heads === 1 ? "cluster" : "clusters"}`),
    ...state.tasks.map(taskTile),
    tile("Updates counted", state.totals.counted, `of ${state.totals.trained} trained`),
    tile("Cellular", state.totals.cellular, `and ${state.totals.v2v} on V2V`));
}

function inMetres({ lat, lon }) {
  origin ??= { lat, lon };
  const east = ((lon - origin.lon + 540) % 360) - 180;
  return [east * METRES_PER_DEGREE * Math.cos((origin.lat * Math.PI) / 180), (lat - origin.lat) * METRES_PER_DEGREE];
}

function drawMap(present) {
  const placed = present.filter((car) => car.position);
  byId("with-positions").hidden = byId("map-buttons").hidden = !placed.length;
  byId("without-positions").hidden = placed.length > 0;
  byId("overview").classList.toggle("mapless", !placed.length);
  if (!placed.length) return drawClusterList(present);
  byId("unplaced").textContent = placed.length < present.length ? `Without a fix: ${present.length - placed.length}.` : "";
  map.streets = new Path2D();
  map.cars = placed.map(({ name, role, head, position }) => {
    const [x, y] = inMetres(position), trail = trails.get(name) ?? [];
    if (`${trail.at(-1)}` !== `${[x, y]}`) trails.set(name, [...trail.slice(1 - TRAIL_POINTS), [x, y]]);
    trails.get(name).forEach((point, i) => (i ? map.streets.lineTo(...point) : map.streets.moveTo(...point)));
    return { name, role, head, x, y };
  });
  map.frame(map.cars.map(({ x, y }) => [x, y]));
  map.draw();
}

// Shares have one axis. Each error has its own unit, and so its own chart.
function drawScores() {
  const curves = Object.entries(state.curves).map(([task, points], i) => ({
    name: `${task}, ${points.at(-1)?.metric}`, colour: `var(--${TASK_COLOURS[i % TASK_COLOURS.length]})`,
    isShare: points.at(-1)?.higher_is_better,
    points: points.filter(({ value }) => value !== null).map(({ round, value, text, cars }) => [round, value, `${text}, ${as.count(cars, "car")}`]),
  })).filter(({ points }) => points.length);
  const shares = curves.filter(({ isShare }) => isShare), errors = curves.filter(({ isShare }) => !isShare);
  const charts = [...(shares.length || !errors.length ? [shares] : []), ...errors.map((curve) => [curve])];
  const boxes = charts.map(() => el("div", { class: "chart" }));
  byId("scores").replaceChildren(...charts.map((chart, i) => el("div", { class: "card" },
    el("h3", {}, ...(chart === shares ? ["Scores, as the cars report them"] : ["Error ", el("span", { class: "soft" }, "(lower is better)")])), boxes[i])));
  charts.forEach((chart, i) =>
    lineChart(boxes[i], chart, chart === shares ? { top: 1, format: as.percent, empty: "No car has reported a score." } : {}));
}

function drawCharts() {
  const empty = "No round has closed yet.";
  const points = (value) => state.rounds.map((each) => [each.round, value(each)]).filter(([, y]) => y != null);
  drawScores();
  attendanceChart(byId("rounds"), (key) => points((each) => each[key]), empty);
  const links = Object.entries(LINKS).map(([link, look]) => ({ ...look, points: points((each) => each.bytes[link]) }));
  lineChart(byId("bytes"), links, { format: as.size, whole: true, empty: state.rounds.length ? "The cars have not all reported yet." : empty });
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
  byId("missed-title").textContent = rounds > 1 ? `Why cars missed the last ${rounds} rounds` : "Why cars missed rounds";
  byId("missed").replaceChildren(...(bars.length ? bars : [el("p", { class: "soft" }, rounds ? "No car has missed a closed round." : "No round has closed yet.")]));
}

function drawState() {
  const [word, cause] = silence === null ? [state.state, state.cause]
    : ["unreachable", `the EPC does not answer, so this page is out of date. It keeps trying (${silence})`];
  const grave = ["stalled", "unreachable", "stopped"].includes(word);
  Object.assign(byId("live"), { textContent: word, className: `pill ${word}` });
  Object.assign(byId("trouble"), {
    hidden: !cause, className: `notice ${grave ? "failed" : word}`,
    textContent: `${word[0].toUpperCase()}${word.slice(1)}: ${cause}.${age() ? ` The last round closed ${age()}.` : ""}`,
  });
  Object.assign(byId("refused"), {
    hidden: !state?.settings_refused,
    textContent: `The EPC keeps its earlier settings, because it refused an edit: ${state?.settings_refused}`,
  });
  document.body.classList.toggle("stale", silence !== null);
  document.title = state ? `${state.name}: ${word}, round ${state.round}` : word;
}

function draw() {
  if (state || silence !== null) drawState();
  if (!state) return;
  const cars = carsOf(), present = cars.filter((car) => car.present && !car.revoked);
  byId("name").textContent = state.name;
  byId("about").textContent = [
    `model ${state.model}`, `trial ${state.trial}`, `encoder ${state.encoder_sha256.slice(0, 12)}`,
    ...(state.converged_round === null ? [] : [`converged in round ${state.converged_round}`]),
    ...state.waiting_for.map((reason) => `waiting for ${reason}`),
  ].join(" · ");
  drawTiles(cars, present);
  drawMap(present);
  drawCharts();
  drawReasons();
  drawCars(state, cars);
}

async function poll() {
  setTimeout(poll, POLL_MS);
  if (poll.busy || (document.hidden && state)) return;
  poll.busy = true;
  try {
    const address = location.origin + location.pathname.replace(/[^/]*$/, "state.json"); // fetch refuses user:password@
    const answer = await fetch(address, { signal: AbortSignal.timeout(15000) });
    if (!answer.ok) throw new Error(await answer.text());
    state = await answer.json();
    [answeredAt, silence] = [Date.now(), null];
  } catch (error) {
    silence = error.message.trim();
  }
  poll.busy = false;
  draw();
}

byId("search").oninput = byId("only-missed").onchange = () => state && drawCars(state, carsOf());
byId("cars").onpointermove = (event) => showTip(event, event.target.dataset.tip);
byId("cars").onpointerleave = (event) => showTip(event, null);
addEventListener("resize", draw);
poll();
