// What a rank can be doing, least worrying first. Each state has a sign as well as a colour.

export const STATES = [
  { letters: "l", name: "left", label: "left", sign: "–" },
  { letters: "w", name: "waiting", label: "waiting", sign: "…" },
  { letters: "b", name: "busy", label: "at work", sign: "▸" },
  { letters: "B", name: "late", label: "holding others up", sign: "!" },
  { letters: "W", name: "deadlocked", label: "deadlocked", sign: "⇄" },
  { letters: "nN", name: "unseen", label: "never connected", sign: "?" },
  { letters: "tT", name: "stopped", label: "stopped", sign: "‖" },
  { letters: "sS", name: "silent", label: "silent", sign: "~" },
  { letters: "dD", name: "disconnected", label: "disconnected", sign: "⊘" },
  { letters: "xX", name: "lost", label: "lost", sign: "×" },
];

const BUSY = 2;

export const isTrouble = (state) => state > BUSY;

// A healthy job waits for somebody most of the time. Only a wait this long is worth a look.
const PATIENCE_MS = 5000;

// How a job is doing, as a tone (a class in style.css) and a word.
export function verdict({ state, diagnosis, hold_ms }) {
  if (["failed", "aborted", "damaged"].includes(state)) return { tone: "bad", word: state };
  if (hold_ms > 0) return { tone: "warn", word: "held" };
  if (["stuck", "deadlock", "mismatch"].includes(diagnosis?.kind)) {
    return { tone: "bad", word: diagnosis.kind };
  }
  if (diagnosis?.kind === "unwell" || diagnosis?.waited_ms >= PATIENCE_MS) {
    return { tone: "warn", word: diagnosis.kind };
  }
  if (state === "restarting" || state === "paused") return { tone: "warn", word: state };
  return { tone: state === "running" || state === "forming" ? "good" : "quiet", word: state };
}

// The job's letters as indices into STATES.
export function decodeStates(job) {
  const byLetter = new Uint8Array(128).fill(BUSY);
  STATES.forEach(({ letters }, state) => {
    for (const letter of letters) byLetter[letter.charCodeAt(0)] = state;
  });
  if (verdict(job).tone === "good") byLetter["B".charCodeAt(0)] = BUSY;
  return new TextEncoder().encode(job.map.states).map((letter) => byLetter[letter]);
}

export function worstOf(states, first, end) {
  let worst = 0;
  for (let rank = first; rank < end; rank++) worst = Math.max(worst, states[rank]);
  return worst;
}
