// Every host of a large job as a tile on a canvas. Trouble gets a badge that does not shrink.

import { count, printable } from "./dom.js";
import { STATES, isTrouble, worstOf } from "./states.js";

const MOST_TILES = 16384;
const MOST_BADGES = 64;
const MOST_NAMES = 12;
const BADGE_RADIUS = 9;
const MARGIN = BADGE_RADIUS + 2;
const LABEL_WIDTH = 84;
const LABEL_SPACING = 22;
const FONT = "ui-monospace, Menlo, Consolas, monospace";

// Columns are a power of two, so that racks line up and a faulty one shows as a stripe.
function arrange(hostCount, width) {
  const hostsPerTile = Math.ceil(hostCount / MOST_TILES);
  const tiles = Math.ceil(hostCount / hostsPerTile);
  const room = width - LABEL_WIDTH - MARGIN;
  const wanted = 2 ** Math.ceil(Math.log2(Math.sqrt(tiles * 2)));
  const columns = Math.min(wanted, 2 ** Math.floor(Math.log2(Math.max(room, 48) / 3)));
  const across = Math.max(3, Math.floor(room / columns));
  const down = across < 12 ? across : Math.min(Math.round(across * 0.55), 30);
  const rows = Math.ceil(tiles / columns);
  return { hostsPerTile, tiles, columns, rows, across, down, gap: across < 12 ? 1 : 3 };
}

// Hosts differ at the end of their first label: "…gpu-0417" of "rack3-gpu-0417.example.org".
function shorten(name) {
  const label = /^\d+\./.test(name) ? name : name.split(".")[0];
  return label.length > 11 ? `…${label.slice(-10)}` : label;
}

export class Overview {
  #canvas;
  #grid;
  #hosts = [];

  constructor(canvas) {
    this.#canvas = canvas;
  }

  // The most worrying host of the tile under the pointer, if any.
  hostAt({ offsetX, offsetY }) {
    const { columns, across, down } = this.#grid;
    const column = Math.floor((offsetX - LABEL_WIDTH) / across);
    const row = Math.floor((offsetY - MARGIN) / down);
    if (column < 0 || column >= columns || row < 0) return undefined;
    return this.#worstIn(row * columns + column);
  }

  get caption() {
    const { hostsPerTile, columns } = this.#grid;
    const tile = hostsPerTile === 1 ? "a host" : count(hostsPerTile, "host");
    return `Each tile is ${tile}, ${columns} to a row in rank order. Point at one, or click it.`;
  }

  draw(hosts, states, chosen) {
    const canvas = this.#canvas;
    const width = canvas.parentNode.clientWidth;
    this.#hosts = hosts;
    this.#grid = arrange(hosts.length, width);
    const height = this.#grid.rows * this.#grid.down + 2 * MARGIN;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    canvas.style.height = `${height}px`;

    const style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.textBaseline = "middle";
    this.#drawTiles(pen, states, STATES.map(({ name }) => colour(name)));
    this.#drawRowLabels(pen, colour);
    pen.strokeStyle = colour("text");
    pen.lineWidth = 2;
    for (const host of chosen) {
      const { x, y, w, h } = this.#box(Math.floor(host.index / this.#grid.hostsPerTile));
      pen.strokeRect(x - 2, y - 2, w + 4, h + 4);
    }
    this.#drawBadges(pen, colour, width);
  }

  #worstIn(tile) {
    const { hostsPerTile } = this.#grid;
    return this.#hosts
      .slice(tile * hostsPerTile, (tile + 1) * hostsPerTile)
      .reduce((worst, host) => (worst?.worst >= host.worst ? worst : host), undefined);
  }

  #box(tile) {
    const { columns, across, down, gap } = this.#grid;
    const x = LABEL_WIDTH + (tile % columns) * across;
    const y = MARGIN + Math.floor(tile / columns) * down;
    return { x, y, w: across - gap, h: down - gap };
  }

  // Where there is room, a tile is cut into its ranks.
  #drawTiles(pen, states, colours) {
    for (let tile = 0; tile < this.#grid.tiles; tile++) {
      const { x, y, w, h } = this.#box(tile);
      const host = this.#worstIn(tile);
      const cells = Math.max(1, Math.min(host.size, w < 20 ? 1 : 8));
      const rows = cells > 2 && cells % 2 === 0 ? 2 : 1;
      const columns = cells / rows;
      const seam = cells > 1 ? 1 : 0;
      const across = Math.floor((w + seam) / columns);
      const down = Math.floor((h + seam) / rows);
      const rankAt = (cell) => host.first + Math.floor((cell * host.size) / cells);
      for (let cell = 0; cell < cells; cell++) {
        pen.fillStyle = colours[worstOf(states, rankAt(cell), rankAt(cell + 1))];
        const left = x + (cell % columns) * across;
        pen.fillRect(left, y + Math.floor(cell / columns) * down, across - seam, down - seam);
      }
    }
  }

  #drawRowLabels(pen, colour) {
    const { rows, columns, down, hostsPerTile } = this.#grid;
    pen.font = `11px ${FONT}`;
    pen.fillStyle = colour("muted");
    pen.textAlign = "right";
    const step = 2 ** Math.max(0, Math.ceil(Math.log2(LABEL_SPACING / down)));
    for (let row = 0; row < rows; row += step) {
      const name = printable(this.#hosts[row * columns * hostsPerTile].name);
      const { y, h } = this.#box(row * columns);
      pen.fillText(shorten(name), LABEL_WIDTH - MARGIN, y + h / 2);
    }
  }

  // The worst come first, and one that would cover another is left to its tile's colour.
  #drawBadges(pen, colour, width) {
    const troubled = this.#hosts.filter((host) => isTrouble(host.worst));
    troubled.sort((a, b) => b.worst - a.worst);
    const taken = [];
    const claim = (left, right, y) => {
      const clash = (o) => left < o.right && o.left < right && Math.abs(y - o.y) < 2 * BADGE_RADIUS;
      return right <= width && left >= 0 && !taken.some(clash) && taken.push({ left, right, y });
    };
    const badges = [];
    for (const host of troubled) {
      const box = this.#box(Math.floor(host.index / this.#grid.hostsPerTile));
      const [x, y] = [box.x + box.w / 2, box.y + box.h / 2];
      if (claim(x - BADGE_RADIUS, x + BADGE_RADIUS, y)) badges.push({ host, x, y });
      if (badges.length === MOST_BADGES) break;
    }
    pen.font = `bold 12px ${FONT}`;
    pen.textAlign = "center";
    pen.strokeStyle = colour("card");
    const pill = (left, right, y, fill, ink, text) => {
      pen.beginPath();
      pen.roundRect(left, y - BADGE_RADIUS, right - left, 2 * BADGE_RADIUS, BADGE_RADIUS);
      pen.fillStyle = colour(fill);
      pen.fill();
      pen.stroke();
      pen.fillStyle = colour(ink);
      pen.fillText(text, (left + right) / 2, y + 0.5);
    };
    for (const { host, x, y } of badges) {
      const { name, sign } = STATES[host.worst];
      pill(x - BADGE_RADIUS, x + BADGE_RADIUS, y, name, "on-state", sign);
      if (badges.length > MOST_NAMES) continue;
      const text = printable(host.name).slice(0, 40);
      const length = pen.measureText(text).width + 14;
      const left = [x + BADGE_RADIUS, x - BADGE_RADIUS - length].find((at) =>
        claim(at, at + length, y),
      );
      if (left !== undefined) pill(left, left + length, y, "text", "card", text);
    }
  }
}
