"use strict";

const POLL_MS = 2000;
const TRAIL_POINTS = 30;

const map = new FleetMap(), trails = new Map();
let state = null, answeredAt = 0, silence = null, page = 1;

// Of a large fleet, the EPC sends one page of cars, in its own order.
const carsOf = () => (state.order ?? Object.keys(state.vehicles).sort((a, b) => a.localeCompare(b, "en", { numeric: true })))
  .map((name) => ({ ...state.vehicles[name], name }));

// It goes on growing while the EPC does not answer.
function age() {
  return state?.last_round_s_ago == null ? "" : `${as.duration(state.last_round_s_ago + state.read_s_ago + (Date.now() - answeredAt) / 1000)} ago`;
}

function drawTiles() {
  const tile = (name, value, detail) =>
    el("div", { class: "tile" }, el("span", { class: "soft" }, name), el("b", {}, value), el("span", { class: "soft" }, detail));
  const last = state.rounds.at(-1), { present, enrolled, roles: { CH: heads = 0 } } = state.summary;
  const taskTile = (task) => {
    const score = state.scores[task];
    if (!score) return tile(task, UNKNOWN, "no car has scored it");
    return tile(`${task}, ${score.metric}`, score.value_text, score.basis);
  };
  update(byId("tiles"),
    tile("Round", `${state.round}`, last ? [as.count(last.vehicles, "car"), age()].filter(Boolean).join(", ") : "none closed yet"),
    tile("Cars heard", `${grouped(present)} of ${grouped(enrolled)}`, `${grouped(heads)} ${heads === 1 ? "cluster" : "clusters"}`),
    ...state.tasks.map(taskTile),
    tile("Updates counted", state.totals.counted, `of ${state.totals.trained} trained`),
    tile("Cellular", state.totals.cellular, `and ${state.totals.v2v} on V2V`));
}

function bars(ranked, label) {
  return ranked.map(([why, count]) => el("div", { class: "bar" }, label(why),
    el("i", { style: { width: `${(100 * count) / ranked[0][1]}%`, background: "var(--red)" } }), el("b", {}, grouped(count))));
}

function drawSummary() {
  byId("summary").hidden = !state.listed;
  update(byId("map-title"), state.listed ? "The cars on this page" : "Cars and clusters");
  if (!state.listed) return;
  const { conditions, reasons } = state.summary, ranked = Object.entries(reasons);
  update(byId("conditions"), Object.entries(conditions).filter(([, count]) => count).map(([name, count]) => `${name} ${grouped(count)}`).join(" · "));
  update(byId("reasons"), ...bars(ranked, (why) => el("span", {}, el("button", { class: "car", "data-find": why }, why))));
}

function drawMap(cars, present) {
  const placed = cars.filter((car) => car.position && !car.revoked), unplaced = present.filter((car) => !car.position).length;
  byId("with-positions").hidden = byId("map-buttons").hidden = !placed.length;
  byId("without-positions").hidden = placed.length > 0;
  byId("overview").classList.toggle("mapless", !placed.length);
  byId("map-card").hidden = Boolean(state.listed) && !placed.length; // a page holds only parts of clusters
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
  for (const { missed, missed_counts } of state.attendance) {
    const pairs = missed_counts ? Object.entries(missed_counts) : Object.entries(missed).map(([why, names]) => [why, names.length]);
    for (const [why, count] of pairs) counts.set(why, (counts.get(why) ?? 0) + count);
  }
  for (const [why, count] of Object.entries(state.missing_counts)) counts.set(`the open round: ${why}`, count);
  const rows = bars([...counts].sort(([, a], [, b]) => b - a).slice(0, 20), (why) => el("span", {}, why));
  update(byId("missed-title"), rounds > 1 ? `Why cars missed the last ${rounds} rounds` : "Why cars missed rounds");
  update(byId("missed"), ...(rows.length ? rows : [el("p", { class: "soft" }, rounds ? "No car has missed a closed round." : "No round has closed yet.")]));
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
    ...(state.listed ? [`read ${as.duration(state.read_s_ago)} ago`] : []),
    ...(state.masking ? [`masked in groups of at least ${state.masking.least_group}`] : []),
    ...(state.converged_round === null ? [] : [`converged in round ${state.converged_round}`]),
    ...state.waiting_for.map((reason) => `waiting for ${reason}`),
  ].join(" · "));
  drawTiles();
  drawSummary();
  drawMap(cars, present);
  drawCharts();
  drawReasons();
  drawCars(state, cars);
}

async function fetched(file) {
  const address = location.origin + location.pathname.replace(/[^/]*$/, "") + file; // fetch refuses user:password@
  const answer = await fetch(address, { signal: AbortSignal.timeout(state && !state.listed ? 15000 : 120000) });
  if (!answer.ok) throw new Error(await answer.text());
  return answer.json();
}

async function showStory() {
  const name = selectedCar();
  if (!state || !(state.listed ? name : Object.hasOwn(state.vehicles, name))) return drawStory(name, null);
  const story = await fetched(`car.json?${new URLSearchParams({ name })}`).catch(() => null); // the next poll tries again
  if (story && name === selectedCar()) drawStory(name, story, state.marks);
}

function query() {
  const asked = { find: byId("search").value, missed: +byId("only-missed").checked, page, car: selectedCar() };
  return state?.listed ? `?${new URLSearchParams(asked)}` : "";
}

async function refresh() {
  if (refresh.busy) return;
  refresh.busy = true;
  const asked = query();
  try {
    state = await fetched(`state.json${asked}`);
    [answeredAt, silence] = [Date.now(), null];
  } catch (error) {
    silence = error.message.trim();
  }
  try {
    draw();
    await showStory();
  } finally {
    refresh.busy = false;
  }
  if (asked !== query()) refresh(); // somebody typed meanwhile
}

function poll() {
  setTimeout(poll, POLL_MS);
  if (!document.hidden || !state) refresh();
}

function turnTo(number) {
  page = number;
  if (state?.listed) refresh();
  else if (state) drawCars(state, carsOf());
}

byId("search").oninput = byId("only-missed").onchange = () => turnTo(1);
byId("earlier").onclick = () => turnTo(state.listed.page - 1);
byId("later").onclick = () => turnTo(state.listed.page + 1);
byId("reasons").onclick = ({ target }) => {
  if (!target.dataset.find) return;
  byId("search").value = target.dataset.find;
  byId("search").scrollIntoView();
  turnTo(1);
};
onSelection(showStory);
poll();
