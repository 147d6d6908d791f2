// Asks the store once a second, and shows what it says, or that it says nothing.

import { $, duration, show } from "./dom.js";
import { linksView } from "./links.js";
import { RankMap } from "./map.js";
import { decodeStates, verdict } from "./states.js";
import { diagnosisView, eventsView, jobsView, panelsView, sortJobs, titleView } from "./views.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 5000;
const LIST_INTERVAL_MS = 5000; // For the list, the store must look at every rank of every job.

const map = new RankMap();
let jobs = [];
let open = {}; // The job on show, and how much of its map and history the page has.
let listedAt = 0;
let answeredAt;
let wake = () => {};

class NoAnswer extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function ask(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${path}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new NoAnswer(0, "it cannot be reached");
  });
  const body = await response.json().catch(() => undefined);
  if (response.ok && body) return body;
  throw new NoAnswer(response.status, body?.error?.message ?? `HTTP ${response.status}, no JSON`);
}

// A job's id is its name as a URL carries it, which keeps even bytes that are not UTF-8.
const chosenId = () => location.hash.slice(1).replace(/[&+]/g, encodeURIComponent);

function showJobs() {
  const part = $("#filter").value.trim().toLowerCase();
  const matching = jobs.filter((job) => job.name.toLowerCase().includes(part));
  show($("#jobs"), jobsView(matching, open.id));
}

function showBlank(text) {
  show($("#blank"), text);
  $("#job").hidden = true;
  document.title = "Muster";
}

// A new event may replace an old one, so any new one brings the whole history again.
async function refreshEvents() {
  const path = `events?job=${open.id}`;
  const fresh = await ask(`${path}&epoch=${open.epoch}&after=${open.latest}`);
  if (fresh.events.length === 0 && fresh.epoch === open.epoch) return;
  const { epoch, latest, events } = open.epoch === 0 ? fresh : await ask(path);
  const timed = events.map((event) => ({ ...event, at: Date.now() - event.age_ms }));
  Object.assign(open, { epoch, latest, events: timed });
}

async function refreshLinks() {
  const { id, maps } = await ask(`links?job=${open.id}&side=128&known=${open.links}`);
  if (id !== open.links) $("#links").replaceChildren(...linksView(maps));
  open.links = id;
}

async function refreshJob(id) {
  if (id !== open.id) {
    open = { id, map: 0, links: 0, epoch: 0, latest: 0, events: [] };
    $("#find").value = "";
  }
  const status = await ask(`status?job=${id}&map=1&stacks=1&known_map=${open.map}`);
  const [job] = status.jobs;
  // Of a damaged job, the store has only the status.
  if (job.state === "damaged") {
    Object.assign(open, { links: 0, epoch: 0, latest: 0, events: [] });
    $("#links").replaceChildren();
  } else {
    await refreshEvents();
    await refreshLinks();
  }
  const states = job.map ? decodeStates(job) : new Uint8Array();
  jobs = jobs.map((listed) => (listed.id === id ? { ...job, id } : listed));
  show($("#blank"));
  $("#job").hidden = false;
  if (states.length === 0 || job.map.hosts.length > 0) map.setHosts(job.map ?? { hosts: [] });
  open.map = job.map?.id ?? 0;
  map.setStates(states);
  show($("#title"), titleView(job));
  show($("#diagnosis"), diagnosisView(job));
  show($("#panels"), panelsView(job, states));
  show($("#events"), eventsView(open.events));
  document.title = `${verdict(job).word}: ${$("#title h1").textContent} · Muster`;
}

async function refreshList() {
  const store = await ask("jobs");
  jobs = sortJobs(store.jobs);
  listedAt = performance.now();
  show($("#store"), `musterd ${store.version} · up ${duration(store.uptime_ms)}`);
}

async function refresh() {
  if (!open.id || performance.now() - listedAt >= LIST_INTERVAL_MS) await refreshList();
  $("#board").hidden = false;
  if (chosenId() === "" && jobs.length > 0) history.replaceState(null, "", `#${jobs[0].id}`);
  try {
    if (chosenId() !== "") await refreshJob(chosenId());
    else showBlank("No jobs yet. They appear here as soon as a launcher or a worker joins.");
  } catch (error) {
    if (![400, 403, 404].includes(error.status)) throw error;
    open = {};
    showBlank(error.message);
  }
  showJobs();
}

function showLink(word, problem) {
  show($("#link"), word);
  $("#link").className = `badge ${problem === undefined ? "good" : "bad"}`;
  show($("#lost"), problem);
  $("#lost").hidden = !problem;
  $("#board").classList.toggle("stale", Boolean(problem));
}

function showLoss(error) {
  if (!(error instanceof NoAnswer)) reportError(error);
  const age = answeredAt && ` This is how things stood ${duration(Date.now() - answeredAt)} ago.`;
  showLink("offline", `No status from the store: ${error.message}.${age ?? ""} Still trying.`);
  document.title = "offline · Muster";
}

function askForToken(refusal) {
  show($("#refusal"), sessionStorage.getItem("token") && refusal.message);
  sessionStorage.removeItem("token");
  showLink("locked", "");
  open = {};
  $("#board").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header cannot hold every character, and no token has those.
  sessionStorage.setItem("token", $("#token").value.trim().replace(/[^ -~]/g, "?"));
  $("#token").value = "";
  $("#login").hidden = true;
  wake();
});
$("#forget").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
$("#filter").addEventListener("input", showJobs);
addEventListener("hashchange", () => wake());
addEventListener("visibilitychange", () => wake());

for (;;) {
  const woken = new Promise((resolve) => (wake = resolve));
  if (!document.hidden && $("#login").hidden) {
    try {
      await refresh();
      answeredAt = Date.now();
      showLink("live");
    } catch (error) {
      if (error.status === 401) askForToken(error);
      else showLoss(error);
    }
    $("#forget").hidden = !sessionStorage.getItem("token");
  }
  await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, INTERVAL_MS))]);
}
