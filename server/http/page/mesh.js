// A mesh as one strip for each axis, which shows at which coordinates the trouble lies.

import { el, number, range } from "./dom.js";
import { STATES, isTrouble } from "./states.js";

const MOST_BINS = 32;

// "dp=4,tp=8; first fastest; offset 8", as the members agreed on it.
function parseShape(terms) {
  const [shape, ...options] = terms.split("; ");
  const axes = shape.split(",").map((axis, i) => {
    const [size, name = `axis ${i}`] = axis.split("=").reverse();
    return { name, size: Number(size) };
  });
  let cells = 1;
  for (const axis of options.includes("first fastest") ? axes : [...axes].reverse()) {
    axis.stride = cells;
    cells *= axis.size;
  }
  return { axes, cells, options };
}

// The world rank of each cell, if the status says enough to tell.
function placeCells(mesh, { cells, options }, worldSize) {
  const whole = /^(\d+)-(\d+)$/.exec(mesh.ranks);
  const offset = Number(/; offset (\d+)/.exec(mesh.shape)?.[1] ?? 0);
  const shuffled = options.some((option) => option.startsWith("arrangement"));
  const first = Number(whole?.[1]) + offset;
  return !shuffled && first + cells <= worldSize ? first : undefined;
}

function axisRow({ name, size, stride }, states) {
  const perBin = Math.ceil(size / MOST_BINS);
  const worst = new Uint8Array(Math.ceil(size / perBin));
  for (let cell = 0; cell < states.length; cell++) {
    const bin = Math.floor((Math.floor(cell / stride) % size) / perBin);
    if (states[cell] > worst[bin]) worst[bin] = states[cell];
  }
  const bins = Array.from(worst, (state, bin) => {
    const { name: look, label, sign } = STATES[state];
    const indices = range(bin * perBin, Math.min(size, (bin + 1) * perBin) - 1);
    const text = [isTrouble(state) && sign, size <= 16 && indices].filter(Boolean).join(" ");
    return el(`span.${look}`, { title: `${name} ${indices}: ${label}` }, text);
  });
  return el("div.axis", el("b", name), el("span.muted", number(size)), el("div.strip", bins));
}

export function meshView(mesh, states) {
  const shape = parseShape(mesh.shape);
  const sound = shape.axes.every(({ size }) => Number.isInteger(size) && size > 0);
  const first = sound ? placeCells(mesh, shape, states.length) : undefined;
  return el(
    "div.mesh",
    el("p", el("code", mesh.shape), el("span.muted", ` over ${mesh.group || "world"}`)),
    first !== undefined &&
      shape.axes.map((axis) => axisRow(axis, states.subarray(first, first + shape.cells))),
  );
}
