"use strict";
// The table of cars, and the clusters as a list for when there is no map.

const MAX_ROWS = 300;
const UNKNOWN = "\u2013";

const grouped = (count) => count.toLocaleString("en");

// For each recent round: who was counted, and why each other car was not.
function attendanceOf(state) {
  return state.attendance.map(({ round, counted, missed }) => ({
    round,
    counted: new Set(counted),
    why: new Map(Object.entries(missed).flatMap(([why, names]) => names.map((name) => [name, why]))),
  }));
}

function strip(name, attendance) {
  return attendance.map(({ round, counted, why }) => {
    const fate = counted.has(name) ? "counted" : why.has(name) ? "missed" : "";
    return el("i", { class: fate, "data-tip": `round ${round}: ${why.get(name) ?? (fate || "not enrolled")}` });
  });
}

// A line for each task, so that the table is as wide for ten tasks as for one.
function servedLines(car, tasks) {
  return tasks.filter((task) => car.served[task]).map((task) => {
    const { round, trained, score, reason } = car.served[task];
    const words = round === null ? [UNKNOWN] : [trained ? `round ${round}` : "untrained", ...(score ? [score.text] : [])];
    return el("div", { "data-tip": reason }, el("span", { class: "soft" }, `${task} `), words.join(", "));
  });
}

const roleOf = (car) => (car.present ? roleText(car) : "away");

// Where a car does not serve what one would expect.
function servingNotes(car) {
  const notable = ["refused", "earlier_trial", "trial_too_young", "unvouched", "released", "fetching"];
  return Object.entries(car.served).filter(([, { why }]) => notable.includes(why)).map(([task, { why, reason, candidate }]) => ({
    text: `${task}: ${reason}${candidate ? ` (round ${candidate.round}: ${candidate.score.text})` : ""}`,
    look: why === "refused" ? "bad" : "",
  }));
}

function notesOn(car, attendance) {
  const missed = attendance.findLast(({ why }) => why.has(car.name)), why = missed?.why.get(car.name);
  const waiting = car.present ? car.waiting_for.map((reason) => `waiting for ${reason}`) : [];
  return [
    ...car.problems.map((text) => ({ text, look: "bad" })),
    ...(car.missing && !waiting.includes(car.missing) ? [{ text: `missing from the open round: ${car.missing}`, look: "bad" }] : []),
    ...servingNotes(car),
    ...(missed ? [{ text: `missed round ${missed.round}: ${why}`, look: missed === attendance.at(-1) ? "bad" : "soft" }] : []),
    ...waiting.filter((text) => text !== why).map((text) => ({ text, look: "" })),
  ];
}

function carRow(car, tasks, attendance) {
  const cell = (text, look = "") => el("td", { class: look }, text);
  const head = car.role === "CH" ? car.name : car.head;
  const mark = el("span", { style: { color: head ? clusterColour(head) : "var(--alone)" } }, car.role === "CH" ? "◆ " : "● ");
  return el("tr", { class: car.present ? "" : "absent", "data-car": car.name },
    el("td", {}, carButton(car.name)),
    el("td", { class: "text" }, ...car.notes.map(({ text, look }) => el("div", { class: look }, text))),
    el("td", { class: "role" }, ...(car.present ? [mark] : []), roleOf(car)),
    el("td", { class: "strip", "data-select": car.name }, ...strip(car.name, attendance)),
    el("td", { class: "served" }, ...servedLines(car, tasks)),
    cell(car.heard_s_ago === null ? "never" : `${as.duration(car.heard_s_ago)} ago`),
    cell(`${car.round ?? UNKNOWN}`),
    cell(`${car.updates_counted}/${car.updates_trained}`),
    ...Object.keys(LINKS).map((link) => cell(link in car.bytes ? as.size(car.bytes[link]) : UNKNOWN)));
}

function drawCars(state, cars) {
  const attendance = attendanceOf(state), sought = byId("search").value.trim().toLowerCase();
  const { listed } = state, noted = cars.map((car) => ({ ...car, notes: notesOn(car, attendance) }));
  const found = listed ? noted : noted // the EPC has searched a large fleet
    .filter((car) => !byId("only-missed").checked || car.missing || attendance.at(-1)?.why.has(car.name))
    .filter((car) => [car.name, roleOf(car), ...car.notes.map(({ text }) => text)].join("\n").toLowerCase().includes(sought));
  const title = (text, look = "") => el("th", { class: look }, text);
  update(byId("cars"),
    el("thead", {}, el("tr", {}, title("car"), ...["notes", "role", "recent rounds", "serves"].map((text) => title(text, "text")),
      ...["heard", "holds round", "counted of trained", ...Object.values(LINKS).map(({ name }) => name)].map((text) => title(text)))),
    el("tbody", {}, ...found.slice(0, MAX_ROWS).map((car) => carRow(car, state.tasks, attendance))));
  byId("pages").hidden = !(listed?.pages > 1);
  [byId("earlier").disabled, byId("later").disabled] = [listed?.page === 1, listed?.page === listed?.pages];
  update(byId("more"), listed?.pages > 1 ? `Page ${grouped(listed.page)} of ${grouped(listed.pages)}: ${grouped(listed.found)} cars, those in trouble first.`
    : !cars.length && !listed ? "No car is enrolled yet. Add one with epc-server enroll."
    : found.length > MAX_ROWS ? `The first ${MAX_ROWS} of ${found.length}. Search to see others.`
    : found.length ? "" : "No car matches.");
}

function drawClusterList(present) {
  const groups = new Map();
  for (const car of present) {
    const head = car.role === "CH" ? car.name : car.head ?? "";
    if (!groups.has(head)) groups.set(head, []);
    if (head !== car.name) groups.get(head).push(car.name);
  }
  const boxes = [...groups].sort(([a], [b]) => !a - !b).slice(0, MAX_ROWS).map(([head, names]) =>
    el("div", { class: "cluster", style: { borderLeftColor: head ? clusterColour(head) : "var(--alone)" } },
      el("b", {}, ...(head ? ["◆ ", carButton(head)] : [`alone (${names.length})`])), ...names.slice(0, MAX_ROWS).map(carButton)));
  update(byId("clusters"), ...(boxes.length ? boxes : [el("p", { class: "soft" }, "No car has been heard lately.")]));
}
