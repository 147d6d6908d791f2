// The map of ranks: a card for each host of a small job; of a large one, an overview and the
// cards of the hosts that are in trouble or were asked for.

import { $, count, el, more, number, range, ranks, show } from "./dom.js";
import { Overview } from "./overview.js";
import { STATES, isTrouble, worstOf } from "./states.js";

const MOST_CARDS = 16;
const MOST_CARDS_BESIDE_OVERVIEW = 6;
const MOST_CELLS = 16;

const signOf = (state) => el(`i.sign.${STATES[state].name}`, STATES[state].sign);

// A host with many ranks shows runs of them, and of too many runs the most worrying.
function cellsOf({ first, size }, states) {
  const cells = [];
  for (let rank = first; rank < first + size; rank++) {
    if (size > MOST_CELLS && cells.at(-1)?.state === states[rank]) cells.at(-1).last = rank;
    else cells.push({ first: rank, last: rank, state: states[rank] });
  }
  const shown = cells.sort((a, b) => b.state - a.state).slice(0, MOST_CELLS);
  return [
    shown
      .sort((a, b) => a.first - b.first)
      .map(({ first, last, state }) => {
        const { name, label, sign } = STATES[state];
        return el(`span.cell.${name}`, { title: label }, el("i", sign), range(first, last));
      }),
    cells.length > shown.length && el("span.muted", "and more"),
  ];
}

function hostCard(host, states) {
  const trouble = isTrouble(host.worst);
  const note = trouble ? STATES[host.worst].label : host.topology;
  return el(
    trouble ? "div.host.trouble" : "div.host",
    el("div.head", el("b", host.name), el("span", note)),
    el("div.cells", cellsOf(host, states)),
  );
}

const describe = ({ name, topology, first, size, worst }) =>
  [name, topology, ranks(range(first, first + size - 1)), STATES[worst].label]
    .filter(Boolean)
    .join(" · ");

function legendOf(states) {
  const totals = new Uint32Array(STATES.length);
  for (const state of states) totals[state]++;
  return STATES.map(
    ({ label }, state) =>
      totals[state] > 0 && el("span", signOf(state), el("b", number(totals[state])), ` ${label}`),
  ).reverse();
}

export class RankMap {
  #canvas = $("#overview canvas");
  #overview = new Overview(this.#canvas);
  #hosts = [];
  #states = [];
  #pointed;

  constructor() {
    $("#find").addEventListener("input", () => this.#draw());
    new ResizeObserver(() => this.#draw()).observe($("#legend"));
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
    this.#canvas.addEventListener("pointermove", (at) => this.#point(this.#overview.hostAt(at)));
    this.#canvas.addEventListener("pointerleave", () => this.#point(undefined));
    this.#canvas.addEventListener("click", (at) => {
      $("#find").value = this.#overview.hostAt(at)?.name ?? "";
      this.#draw();
    });
  }

  setHosts({ hosts, sizes, topologies }) {
    let end = 0;
    this.#pointed = undefined;
    this.#hosts = hosts.map((name, index) => {
      const size = sizes[index];
      end += size;
      return { name, index, size, first: end - size, topology: topologies[index] ?? "" };
    });
  }

  setStates(states) {
    this.#states = states;
    for (const host of this.#hosts) {
      host.worst = worstOf(states, host.first, host.first + host.size);
    }
    $("#map").hidden = states.length === 0;
    show($("#legend"), legendOf(states));
    this.#canvas.ariaLabel = `${count(this.#hosts.length, "host")}; those in trouble follow`;
    this.#draw();
  }

  #point(host) {
    this.#pointed = host;
    show($("#overview figcaption"), host ? describe(host) : this.#overview.caption);
  }

  // A whole name or a rank finds its own host alone; anything else, the hosts that contain it.
  #search(text) {
    const rank = /^\d+$/.test(text) ? Number(text) : -1;
    const exact = this.#hosts.filter(
      ({ name, first, size }) => name === text || (rank >= first && rank < first + size),
    );
    if (exact.length > 0) return exact;
    const part = text.toLowerCase();
    const matches = ({ name, topology }) => `${name} ${topology}`.toLowerCase().includes(part);
    return this.#hosts.filter(matches);
  }

  #draw() {
    const text = $("#find").value.trim();
    const large = this.#hosts.length > MOST_CARDS;
    let hosts = this.#hosts;
    if (text !== "") hosts = this.#search(text);
    else if (large) hosts = hosts.filter((host) => isTrouble(host.worst));
    if (large) hosts.sort((a, b) => b.worst - a.worst);
    const shown = hosts.slice(0, large ? MOST_CARDS_BESIDE_OVERVIEW : MOST_CARDS);

    $("#overview").hidden = !large;
    if (large) {
      this.#overview.draw(this.#hosts, this.#states, text !== "" ? shown : []);
      this.#point(this.#pointed);
    }
    show(
      $("#hosts"),
      shown.map((host) => hostCard(host, this.#states)),
      more(hosts.length, shown.length, "host"),
      text !== "" && hosts.length === 0 && el("p.muted", "No host or rank matches."),
    );
  }
}
