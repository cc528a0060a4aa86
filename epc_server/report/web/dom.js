"use strict";
// Text reaches the page only as text nodes, so no name or reason can become markup.

const byId = (id) => document.getElementById(id);

function el(tag, attributes = {}, ...children) {
  const drawn = ["line", "path", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const { style = {}, ...plain } = attributes;
  for (const [name, value] of Object.entries(plain)) node.setAttribute(name, value);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

// As replaceChildren, but nodes that are there stay, and with them the focus and any selected text.
function update(parent, ...children) {
  children = children.map((child) => (typeof child === "string" ? new Text(child) : child));
  children.forEach((fresh, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName) old.replaceWith(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old instanceof Text) old.data = isSelected(old) ? old.data : fresh.data;
    else {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) {
        if (name === "style") old.style.cssText = value; // the dashboard's policy forbids the attribute
        else old.setAttribute(name, value);
      }
      update(old, ...fresh.childNodes);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

const tip = document.body.appendChild(el("div", { class: "tip", role: "status", hidden: "" }));

// Above the point where there is room, so that a finger does not hide it.
function showTip(text, x, y) {
  tip.hidden = !text;
  tip.textContent = text ?? "";
  tip.style.left = "0";
  tip.style.left = `${Math.max(4, Math.min(x + 14, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${y > tip.offsetHeight + 20 ? y - tip.offsetHeight - 14 : y + 18}px`;
}

// Whatever has data-tip shows it to a mouse, a finger and the keyboard.
for (const name of ["pointerover", "pointerdown", "focusin"]) {
  addEventListener(name, ({ target }) => {
    const { left, top } = target.getBoundingClientRect?.() ?? {};
    showTip(target.closest?.("[data-tip]")?.dataset.tip, left, top);
  }, { capture: true });
}
addEventListener("scroll", () => showTip(null), { capture: true });
addEventListener("keydown", ({ key }) => key === "Escape" && showTip(null));

const carButton = (name) => el("button", { class: "car", "data-select": name }, name);

const COLOURS = { blue: "#3574d9", orange: "#d9730d", green: "#1a9a70", violet: "#9163d6", red: "#d9444f", grey: "#8b95a3" };
const PALETTE = [...Object.values(COLOURS).slice(0, 5), "#17a2b8", "#a6761d", "#d665b0", "#7a9a1a", COLOURS.grey];

const LINKS = {
  cellular_up: { name: "cellular up", colour: COLOURS.blue },
  cellular_down: { name: "cellular down", colour: COLOURS.violet },
  v2v: { name: "V2V", colour: COLOURS.green },
};

const as = {
  number: (value) => `${+value.toPrecision(value < 1000 ? 4 : 15)}`,
  count: (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`,
  percent: (share) => `${+(100 * share).toFixed(2)}%`,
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
const indexAt = (times, t) => d3.bisectRight(times, t) - 1;
