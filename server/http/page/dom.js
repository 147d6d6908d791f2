// Building the page from data. Strings only ever become text nodes, so no name can become markup.

// Control characters, and those that reorder or hide their neighbours.
const UNPRINTABLE = /[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

export const printable = (text) =>
  String(text).replace(UNPRINTABLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const $ = (selector) => document.querySelector(selector);

const toNodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(printable(child))));

// el("a.job.open", {href}, ...children). The attributes are optional; false children are left out.
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      element.setAttribute(name, printable(value));
    }
  }
  element.append(...toNodes(children));
  return element;
}

// Changes only what differs, so that a selection or the focus outlives each refresh.
export function show(parent, ...children) {
  const nodes = toNodes(children);
  nodes.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) {
      parent.append(node);
    } else if (node instanceof Text && old instanceof Text) {
      if (old.data !== node.data) old.data = node.data;
    } else if (old.cloneNode().isEqualNode(node.cloneNode())) {
      show(old, [...node.childNodes]);
    } else {
      old.replaceWith(node);
    }
  });
  while (parent.childNodes.length > nodes.length) parent.lastChild.remove();
}

const NUMBERS = new Intl.NumberFormat("en");

export const number = (n) => NUMBERS.format(n);

export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

export const more = (total, shown, noun) =>
  total > shown && el("p.muted", `and ${count(total - shown, `more ${noun}`)}`);

export function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 9950) return `${(ms / 1000).toFixed(1)} s`;
  if (ms < 120e3) return `${Math.round(ms / 1000)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 172800e3 ? `${Math.round(ms / 3600e3)} h` : `${Math.round(ms / 86400e3)} d`;
}

export const range = (first, last) => (first === last ? `${first}` : `${first}-${last}`);

// "rank 3" or "ranks 3,6-9", cut short.
export function ranks(list) {
  const parts = list.split(",");
  const shown = parts.length > 6 ? `${parts.slice(0, 6).join(",")},…` : list;
  return `${/^\d+$/.test(list) ? "rank" : "ranks"} ${shown}`;
}
