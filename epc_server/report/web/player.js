"use strict";
// Plays a recorded drive on the map.

const FASTEST_MPS = 70; // a longer jump is a teleport, or another vehicle taking a car's place

// The page holds rows of `width` numbers, each as the difference from the row before.
function summed(differences, width) {
  const rows = [];
  for (let i = 0; i < differences.length; i += width) {
    rows.push(differences.slice(i, i + width).map((value, column) => value + (rows.at(-1)?.[column] ?? 0)));
  }
  return rows;
}

function recordedCar({ name, track, roles }, longestStep_s) {
  const rows = summed(track, 3), places = rows.map(([, x, y]) => [x, y]);
  const times = rows.map(([tenths]) => tenths / 10), roleTimes = roles.map(([t]) => t);
  const joined = (i) => {
    const step_s = times[i + 1] - times[i];
    return step_s <= longestStep_s && Math.hypot(rows[i + 1][1] - rows[i][1], rows[i + 1][2] - rows[i][2]) <= FASTEST_MPS * step_s;
  };
  const at = (t) => {
    const i = indexAt(times, t), [, role, head] = roles[indexAt(roleTimes, t)] ?? [];
    if (i < 0) return null;
    if (role === "off" || t - times[i] > longestStep_s) return { name, x: places[i][0], y: places[i][1], away: `last seen at ${as.clock(times[i])}` };
    const [x, y] = places[i], [toX, toY] = joined(i) ? places[i + 1] : places[i];
    const share = joined(i) ? (t - times[i]) / (times[i + 1] - times[i]) : 0;
    return { name, role, head, x: x + share * (toX - x), y: y + share * (toY - y) };
  };
  return { places, times, joined, at };
}

function playDrive({ drive, start_s, duration_s, round_ends, marks }) {
  const map = Object.assign(new FleetMap(), { origin: drive.origin }), slider = byId("time"), button = byId("play");
  const cars = drive.cars.map((car) => recordedCar(car, Math.max(45, 3 * drive.step_s)));
  for (const street of drive.streets) {
    summed(street, 2).forEach(([x, y], i) => (i ? map.streets.lineTo(x, y) : map.streets.moveTo(x, y)));
  }
  const finest_s = Math.min(...cars.map(({ times }) => (times.at(-1) - times[0]) / (times.length - 1) || Infinity));
  for (const { places, times, joined } of drive.streets.length ? [] : cars) { // without a street map, the finer tracks draw one
    const follows = (i) => i && joined(i - 1) && times[i] - times[i - 1] <= 4 * finest_s;
    places.forEach(([x, y], i) => (follows(i) ? map.streets.lineTo(x, y) : map.streets.moveTo(x, y)));
  }
  map.frame(cars.flatMap((car) => car.places));
  const roundTimes = round_ends.map(([t]) => t), end_s = Math.max(0, duration_s - 0.2);
  let now_s = 0, frame = null, present = [];

  function show(t) {
    slider.value = now_s = Math.min(t, end_s);
    map.cars = cars.map((car) => car.at(now_s)).filter(Boolean);
    present = map.cars.filter((car) => !car.away);
    map.draw();
    const heads = map.cars.filter((car) => car.role === "CH").length;
    byId("clock").textContent = `${as.clock(now_s)} · round ${round_ends[indexAt(roundTimes, now_s)]?.[1] ?? 0}`;
    byId("in-view").textContent = `Cars: ${present.length}. Clusters: ${heads}.`;
  }
  function pause() {
    cancelAnimationFrame(frame);
    [frame, button.textContent] = [null, "Play"];
  }
  function play(before_ms) {
    button.textContent = "Pause";
    frame = requestAnimationFrame((now_ms) => {
      const nextFix_s = () => Math.min(...cars.map((car) => car.times[indexAt(car.times, now_s) + 1] ?? end_s));
      show(present.length ? now_s + ((now_ms - (before_ms ?? now_ms)) / 1000) * byId("speed").value : nextFix_s());
      now_s < end_s ? play(now_ms) : pause();
    });
  }
  button.onclick = () => {
    if (frame) return pause();
    if (now_s >= end_s) show(0);
    play();
  };
  slider.max = end_s;
  slider.oninput = () => show(+slider.value);
  for (const { kind, at, text } of d3.sort(marksByTime(marks, start_s), (mark) => mark.at)) {
    const words = `${as.clock(at)} ${text}`, style = { left: `${(100 * Math.min(at, end_s)) / end_s}%`, color: MARK_COLOURS[kind] };
    byId("time-marks").appendChild(el("button", { "data-tip": words, "aria-label": words, style })).onclick = () => show(at + 0.1);
  }
  const busiest = cars.reduce((a, b) => (b.times.length > a.times.length ? b : a));
  show(busiest.times[busiest.times.length >> 2]); // at the very start there are no clusters to see
}
