"use strict";
// Text reaches the page only as text nodes, so no name or reason can become markup.

const byId = (id) => document.getElementById(id);

function el(tag, attributes = {}, ...children) {
  const drawn = ["svg", "path", "line", "rect", "circle", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { style = {}, ...plain } = attributes;
  for (const [name, value] of Object.entries(plain)) node.setAttribute(name, value);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

const tip = document.body.appendChild(el("div", { class: "tip", hidden: "" }));

function showTip(event, text) {
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${event.clientY + 14}px`;
}

const LINKS = {
  cellular_up: { name: "cellular up", colour: "var(--blue)" },
  cellular_down: { name: "cellular down", colour: "var(--violet)" },
  v2v: { name: "V2V", colour: "var(--green)" },
};

const as = {
  number: (value) => `${+value.toPrecision(value < 1000 ? 3 : 15)}`,
  count: (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`,
  percent: (share) => `${+(100 * share).toFixed(1)}%`,
  size(bytes) {
    const power = Math.max(0, Math.min(3, Math.floor(Math.log10(bytes || 1) / 3)));
    return `${+(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB"][power]}`;
  },
  duration(s) {
    const [scale, unit] = s < 100 ? [1, "s"] : s < 6000 ? [60, "min"] : s < 172800 ? [3600, "h"] : [86400, "d"];
    return `${Math.round(s / scale)} ${unit}`;
  },
  clock(s) {
    const two = (n) => `${Math.floor(n)}`.padStart(2, "0");
    return `${Math.floor(s / 3600)}:${two((s / 60) % 60)}:${two(s % 60)}`;
  },
};

// The last index at which `times` is at most t, or -1.
function indexAt(times, t) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= t) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}
