// Building elements. Every string reaches the page as a text node, so a span's text can never become markup.
const nonEmpty = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...nonEmpty(children));
  return node;
}

const byId = (id) => document.getElementById(id);
const el = (tag, classes, ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (href, classes, ...children) => fill(el("a", classes, children), { href });
const notice = (...text) => el("p", "notice", text);
const figures = (entries) =>
  entries.map(([name, value, classes]) => el("div", classes, el("dt", "", name), el("dd", "", value)));
const joined = (parts) => nonEmpty(parts).flatMap((part, place) => (place ? [" · ", part] : [part]));

// `label` tells apart buttons that have the same text.
function button(text, label, onClick) {
  return Object.assign(el("button", "", text), { ariaLabel: label, onclick: onClick });
}

function meter(share, classes = "") {
  const filled = el("i");
  filled.style.width = `${100 * Math.min(1, share || 0)}%`;
  return el("span", `meter ${classes}`, filled);
}

// The keyboard stays where it was when a part of the page is drawn again.
function put(id, ...children) {
  const [node, focused] = [byId(id), document.activeElement];
  const controls = () => [...node.querySelectorAll("a, button")];
  const place = controls().indexOf(focused);
  const identity = (control) => control.ariaLabel ?? control.firstChild?.textContent;
  node.replaceChildren(...nonEmpty(children));
  if (place < 0) return;
  const same = [controls()[place], ...controls()].find((control) => control && identity(control) === identity(focused));
  same?.focus({ preventScroll: true });
}

// The first few rows, and a button for the rest.
const expanded = new Set();
function shortList(name, rows, size) {
  if (rows.length <= size + 1) return rows;
  const all = expanded.has(name);
  const toggle = button(all ? "Show fewer" : `Show ${rows.length - size} more`, `More or fewer ${name}`, () => {
    if (!expanded.delete(name)) expanded.add(name);
    redraw();
  });
  return [all ? rows : rows.slice(0, size), fill(toggle, { class: "more", "aria-expanded": all })];
}
