// How long a call waits for other calls to leave it room under a cap, as in the Python guard's waiting.py.
// Responses are read as they come, so no call in this process can be held up by one that waits for it.

import { Recent } from "./recent.js";

const SHORTEST_PAUSE_MS = 20;
const LONGEST_PAUSE_MS = 1000;
/** For a call in another process, which may have been killed, or may be waiting for this one. */
const PATIENCE_MS = 60_000;
const LONGEST_WAIT_MS = 600_000;
/** @type {Recent<number>} The whole process shares these times, so a call that never ends is waited for only once. */
const firstWaitedFor = new Recent(10_000);
let logged = false;

/** @param {string} reservation */
export const shortName = (reservation) => reservation.slice(0, 12);

export class Wait {
  #began = performance.now();
  #underWay;

  /** @param {Set<string>} underWay This process's calls, by the short names of their reservations. */
  constructor(underWay) {
    this.#underWay = underWay;
    if (logged) return;
    logged = true;
    console.warn(
      "spanbrake: a call waits for others to end, since their answers could use up a budget. " +
        "To run more at once, raise the cap, or give requests a lower output limit.",
    );
  }

  /** How long it has lasted. */
  get seconds() {
    return (performance.now() - this.#began) / 1000;
  }

  /**
   * Pause until the sidecar is to be asked again. False, at once, if these calls may never end.
   * @param {string[]} inTheWay
   * @param {AbortSignal | null} signal Its reason is thrown.
   */
  async pause(inTheWay, signal) {
    const now = performance.now();
    const mayEnd = inTheWay.filter((name) => {
      const since = firstWaitedFor.get(name) ?? now;
      firstWaitedFor.set(name, since);
      return this.#underWay.has(name) || now - since <= PATIENCE_MS;
    });
    if (!mayEnd.length || now - this.#began > LONGEST_WAIT_MS) return false;
    const pause = Math.min(Math.max((now - this.#began) / 4, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
    // Calls that began together ask at different times, so room that comes free is soon taken.
    await new Promise((resolve) => setTimeout(resolve, (pause * (1 + Math.random())) / 2));
    signal?.throwIfAborted();
    return true;
  }
}
