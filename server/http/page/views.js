// The parts of the page that are text: each turns a piece of the status into elements.

import { count, duration, el, more, number, ranks } from "./dom.js";
import { meshView } from "./mesh.js";
import { verdict } from "./states.js";

const MOST_JOBS = 200;
const MOST_CULPRITS = 6;
const MOST_PIDS = 8;
const MOST_MESHES = 4;
const TONES = ["bad", "warn", "good", "quiet"];

const badge = ({ tone, word }) => el(`span.badge.${tone}`, word);

const card = (title, ...children) => el("section.card", el("h2", title), children);

// Those in trouble come first.
export const sortJobs = (jobs) =>
  jobs.sort(
    (a, b) =>
      TONES.indexOf(verdict(a).tone) - TONES.indexOf(verdict(b).tone) ||
      a.name.localeCompare(b.name, "en", { numeric: true }),
  );

export function jobsView(jobs, openId) {
  const link = (job) =>
    el(
      "a.job",
      { href: `#${job.id}`, "aria-current": job.id === openId },
      el("b", job.name),
      badge(verdict(job)),
      el("span.muted", job.world_size > 0 ? count(job.world_size, "rank") : "no world yet"),
    );
  return [jobs.slice(0, MOST_JOBS).map(link), more(jobs.length, MOST_JOBS, "job")];
}

export function titleView(job) {
  const { lowest, highest } = job.progress ?? {};
  const facts = [
    ["Ranks", number(job.world_size)],
    ["Hosts", number(job.node_count)],
    job.map?.warm && ["Warm", ranks(job.map.warm)],
    ["Generation", job.generation],
    ["Restarts", job.restarts],
    ["Keys", number(job.job_keys + job.generation_keys)],
    job.progress && ["Progress", lowest === highest ? lowest : `${lowest} to ${highest}`],
  ];
  return [
    el("h1", job.name),
    el("dl", facts.map((fact) => fact && el("div", el("dt", fact[0]), el("dd", fact[1])))),
  ];
}

const CALM = {
  idle: "No world has formed. The job only holds keys.",
  running: "No sign of trouble.",
  succeeded: "Every rank finished.",
};

function pidsText(all) {
  const pids = all.filter((pid) => pid !== 0);
  const shown = `${pids.slice(0, MOST_PIDS).join(", ")}${pids.length > MOST_PIDS ? ", …" : ""}`;
  return pids.length > 0 && ` · ${pids.length === 1 ? "pid" : "pids"} ${shown}`;
}

function culpritView({ host, ranks: list, condition, silent_ms, pids }) {
  const silent = condition === "silent" || condition === "disconnected";
  return el(
    "li",
    el("b", host),
    el(
      "span",
      `${ranks(list)} · ${condition}`,
      silent && ` for ${duration(silent_ms)}`,
      pidsText(pids),
    ),
  );
}

const listing = (name, caption, lines) =>
  el(
    `figure.listing.${name}`,
    el("figcaption.muted", caption),
    el("pre", { tabindex: 0 }, lines.map((line) => el("div", line || " "))),
  );

export function diagnosisView(job) {
  const { tone, word } = verdict(job);
  const calm = tone === "good" && job.state === "running";
  const diagnosis = calm ? null : job.diagnosis;
  const culprits = diagnosis?.culprits.slice(0, MOST_CULPRITS) ?? [];
  const past = ["running", "paused", "forming", "succeeded"].includes(job.state);
  const cause = job.cause && `${past ? "Earlier: " : ""}${job.cause}`;
  const headline = diagnosis?.summary || (!past && job.cause) || CALM[job.state];
  return el(
    `section.card.diagnosis.${tone}`,
    badge({ tone, word }),
    el("p.headline", headline ?? job.waits[0]?.message ?? `The job is ${job.state}.`),
    culprits.length > 0 && el("ul.culprits", culprits.map(culpritView)),
    diagnosis && diagnosis.culprits.length > MOST_CULPRITS &&
      el("p.muted", `and more: ${count(diagnosis.rank_count, "rank")} in all`),
    diagnosis?.chain.length > 1 && el("ol", diagnosis.chain.map((link) => el("li", link.message))),
    diagnosis?.stack &&
      listing("stack", `Stack of ${diagnosis.stack.who}, innermost first`, diagnosis.stack.frames),
    job.cause !== headline && cause && el("p", cause),
    job.traceback.length > 0 && listing("traceback", "Traceback or last output", job.traceback),
    job.unavailable && el("p.muted", job.unavailable),
    job.hold_ms > 0 && el("p", `No lease or deadline ends for ${duration(job.hold_ms)}.`),
    diagnosis?.advice && el("p.muted", diagnosis.advice),
  );
}

const waitView = (wait) =>
  el(
    "li",
    el(
      "div.head",
      el("span", el("span.muted", wait.kind), " ", wait.kind !== "join" && el("b", wait.name)),
      el("b", duration(wait.waited_ms)),
    ),
    el("p.muted", wait.message),
  );

function bars(rows) {
  const longest = Math.max(1, ...rows.map((row) => row.ms));
  const bar = ({ name, ms, note }) => [
    el("span", name),
    el("progress", { value: ms, max: longest }),
    el("b", duration(ms)),
    el("span.muted", note),
  ];
  return el("div.bars", rows.map(bar));
}

export function panelsView(job, states) {
  const phase = ({ name, took_ms, last_host }) => ({
    name,
    ms: took_ms,
    note: last_host && `last: ${last_host}`,
  });
  const straggler = ({ host, rank, delay_ms, times }) => ({
    name: host,
    ms: delay_ms,
    note: `last ${count(times, "time")}, mostly rank ${rank}`,
  });
  const outsider = ({ host, state, reason, warm }) =>
    el("li.head", el("b", host), el("span.muted", state, warm && ", warm", reason && `: ${reason}`));
  return [
    card(
      "Waits",
      job.waits.length > 0 ? el("ul.rows", job.waits.map(waitView)) : el("p.muted", "None."),
      more(job.wait_count, job.waits.length, "wait"),
    ),
    job.meshes.length > 0 &&
      card(
        "Mesh",
        job.meshes.slice(0, MOST_MESHES).map((mesh) => meshView(mesh, states)),
        more(job.meshes.length, MOST_MESHES, "layout"),
      ),
    job.waiting.length > 0 &&
      card(
        "Outside the world",
        el("ul.rows", job.waiting.slice(0, 8).map(outsider)),
        more(job.waiting_count, 8, "claim"),
      ),
    job.stragglers.length > 0 && card("Habitually last", bars(job.stragglers.map(straggler))),
    job.bringup.length > 0 && card("Bring-up", bars(job.bringup.map(phase))),
  ];
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

// Newest first. `at` is the time by this browser's clock.
export function eventsView(events) {
  const row = ({ at, kind, bad_news, message }) =>
    el(
      bad_news ? "li.bad" : "li.quiet",
      el("time", { title: new Date(at).toString() }, CLOCK.format(at)),
      el("b", kind),
      el("p", message),
    );
  return [
    el("h2", "Events"),
    events.length > 0 ? el("ol.timeline", events.map(row).reverse()) : el("p.muted", "None."),
  ];
}
