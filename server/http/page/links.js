// Measured links as heat maps in rank order: a table of figures for a few, and a canvas for many.

import { count, el, number, ranks, show } from "./dom.js";

const MOST_FIGURES = 8;
const CANVAS_PIXELS = 1024;
const LEAST_RANGE = 4; // The scale spans this factor or more, so that noise stays one colour.
const BROKEN = "#d62b39";

// From the fastest to the slowest. Lightness alone tells them apart, and red is for broken links.
const RAMP = [
  [160, 222, 200],
  [96, 172, 204],
  [70, 104, 184],
  [74, 40, 134],
];

function figure(value, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

const rate = (n) => (n > 0 ? figure(n, ["B/s", "kB/s", "MB/s", "GB/s", "TB/s"]) : "broken");
const latency = (ns) => (ns > 0 ? figure(ns, ["ns", "µs", "ms", "s"]) : "");
const speed = (link) => [rate(link.bytes_per_second), latency(link.latency_ns)];

function rampColour(heat) {
  const at = Math.min(heat, 0.999) * (RAMP.length - 1);
  const [from, to] = RAMP.slice(Math.floor(at));
  return `rgb(${from.map((part, i) => part + (to[i] - part) * (at % 1)).join(" ")})`;
}

function scaleOf(map) {
  const rates = map.bytes_per_second.filter((n) => n > 0);
  const fastest = Math.max(...rates);
  const slowest = Math.min(...rates, fastest / LEAST_RANGE);
  const heat = (n) => Math.log(fastest / n) / Math.log(fastest / slowest);
  return { fastest, slowest, heat, colour: (n) => (n > 0 ? rampColour(heat(n)) : BROKEN) };
}

const hostsOf = ({ first_host: first, last_host: last }) =>
  first === last ? first : `${first} to ${last}`;

const rowName = (row) => [row.ranks && ranks(row.ranks), hostsOf(row)].filter(Boolean).join(", ");

function describe(map, row, column) {
  const cell = row * map.rows.length + column;
  const link = { bytes_per_second: map.bytes_per_second[cell], latency_ns: map.latency_ns[cell] };
  const letter = map.cells[cell];
  const facts = letter === "-" ? ["not measured"] : [...speed(link), letter === "e" && "estimated"];
  const ends = `${rowName(map.rows[row])} ↔ ${rowName(map.rows[column])}`;
  return `${ends}: ${facts.filter(Boolean).join(", ")}`;
}

function figuresView(map, scale) {
  const cellView = (row, column) => {
    const cell = row * map.rows.length + column;
    const [letter, value] = [map.cells[cell], map.bytes_per_second[cell]];
    if (letter === "-") return el("td");
    const text = `${letter === "e" ? "~" : ""}${rate(value)}`;
    const look = value === 0 ? "td.broken" : scale.heat(value) > 0.55 ? "td.dark" : "td";
    const view = el(look, { title: describe(map, row, column) }, text);
    view.style.background = scale.colour(value);
    return view;
  };
  const rowView = (row, i) =>
    el("tr", el("th", rowName(row)), map.rows.map((_, column) => cellView(i, column)));
  return el(
    "table.figures",
    el("tr", el("th"), map.rows.map((row) => el("th", row.ranks || hostsOf(row)))),
    map.rows.map(rowView),
  );
}

function canvasView(map, scale) {
  const side = map.rows.length;
  const size = Math.floor(CANVAS_PIXELS / side);
  const pixels = size * side;
  const label = `The ${map.kind} as a heat map`;
  const canvas = el("canvas", { width: pixels, height: pixels, role: "img", "aria-label": label });
  const context = canvas.getContext("2d");
  [...map.cells].forEach((letter, cell) => {
    if (letter === "-") return;
    const inset = letter === "e" ? Math.max(1, size >> 3) : 0;
    const [x, y] = [(cell % side) * size, Math.floor(cell / side) * size];
    context.fillStyle = scale.colour(map.bytes_per_second[cell]);
    context.globalAlpha = 0.7;
    context.fillRect(x, y, size, size);
    context.globalAlpha = 1;
    context.fillRect(x + inset, y + inset, size - 2 * inset, size - 2 * inset);
  });
  const unit = map.kind === "profile" ? "rank" : "node";
  const hint = [
    map.per_row > 1 &&
      `A cell shows the slowest link between two runs of ${count(map.per_row, unit)}.`,
    map.cells.includes("e") && "Estimates have a faint rim.",
    "Point at a cell for its figures.",
  ]
    .filter(Boolean)
    .join(" ");
  const caption = el("figcaption", hint);
  const index = (part) => Math.max(0, Math.min(side - 1, Math.floor(part * side)));
  canvas.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const [row, column] = [offsetY / canvas.clientHeight, offsetX / canvas.clientWidth].map(index);
    show(caption, describe(map, row, column));
  });
  canvas.addEventListener("pointerleave", () => show(caption, hint));
  const ticks = [0, 1, 2, 3].map((quarter) => map.rows[Math.floor((quarter * side) / 4)]);
  const axis = () => ticks.map((row) => el("span", /^\d+/.exec(row.ranks)?.[0] ?? row.first_host));
  return el("figure.heat", el("div.across", axis()), el("div.down", axis()), canvas, caption);
}

function scaleView({ fastest, slowest }) {
  const bar = el("span.ramp");
  const stops = RAMP.map((colour) => `rgb(${colour.join(" ")})`).reverse();
  bar.style.background = `linear-gradient(to right, ${stops})`;
  return fastest > 0 && el("p.scale.muted", rate(slowest), bar, rate(fastest));
}

const listView = (title, rows) =>
  rows.length > 0 && [
    el("h2", title),
    el("table", rows.map((cells) => el("tr", cells.map((cell) => el("td", cell))))),
  ];

function mapView(map) {
  const scale = scaleOf(map);
  const facts = [
    count(map.size, map.kind === "profile" ? "rank" : "node"),
    map.backend,
    map.generation > 0 && `generation ${number(map.generation)}`,
    `${count(map.pair_count, "pair")} measured`,
    map.pair_count > 0 && `median ${rate(map.median_bytes_per_second)}`,
    new Date(Date.now() - map.age_ms).toLocaleString(),
  ];
  const level = (each) => [count(each.cluster_count, "cluster"), ...speed(each)];
  const pair = (link) => [`${link.a} ↔ ${link.b}`, ...speed(link)];
  return el(
    "section.card",
    el("h2", `Links: ${map.kind}`),
    el("p.muted", facts.filter(Boolean).join(" · ")),
    el(
      "div.links",
      map.rows.length <= MOST_FIGURES ? figuresView(map, scale) : canvasView(map, scale),
      el(
        "div.lists",
        scaleView(scale),
        listView("Levels", map.levels.map(level)),
        listView("Slowest", map.slowest.map(pair)),
      ),
    ),
  );
}

export const linksView = (maps) => maps.map(mapView);
