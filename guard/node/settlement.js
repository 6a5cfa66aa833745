// Telling the sidecar how a call ended: at once, after an outage, or as the process exits.

import { Worker } from "node:worker_threads";
import { abridged, framesWithoutText, MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES, withoutText } from "./bodies.js";
import { Journal } from "./journal.js";
import { MisdirectedError, UnreachableError } from "./sidecar.js";

/** @import { SidecarClient } from "./sidecar.js" */
/** @import { RawRequest, RawResponse, Sending, Settled } from "./wire.js" */
/**
 * @typedef {object} Settlement
 * @property {string} id
 * @property {{ method: string, path: string } | null} route Null for the estimate of a call that never ended.
 * @property {string} body For /v1/raw/settle, or with no route for /v1/charge.
 * @property {string | null} reservation
 * @property {Sending | undefined} [sent] How the sidecar changed the request, which the journal must know.
 * @property {(settled: Settled | undefined) => void} [done]
 */

const RETRY_MS = 500;
const CATCH_UP_MS = 1000;
const MAX_WAITING_WITH_TEXT = 64 * 2 ** 20;
const MAX_WAITING = 4 * MAX_WAITING_WITH_TEXT;

// An exit handler cannot wait for a promise, but it can wait for a thread.
const DELIVER_IN_A_THREAD = `import("node:worker_threads").then(async ({ workerData }) => {
  const { url, headers, settlements, progress } = workerData;
  const post = async (call, body) => {
    const response = await fetch(url + "/v1/raw/" + call, { method: "POST", headers, body, redirect: "error" });
    if (!response.ok) throw new Error();
    return response.json();
  };
  try {
    for (const { route, body } of settlements) {
      if ((await post("route", JSON.stringify(route))).settled) await post("settle", body);
      Atomics.add(progress, 0, 1);
      Atomics.notify(progress, 0);
    }
  } catch {
    Atomics.store(progress, 1, 1);
    Atomics.notify(progress, 0);
  }
})`;

/**
 * The body of /v1/raw/settle.
 * @param {object} fields
 * @param {RawRequest} request
 * @param {RawResponse} response
 * @param {boolean} brief Keep only what the cost needs, even if all of it would fit.
 */
export function settlementBody(fields, request, response, brief) {
  const size = Buffer.byteLength(request.body);
  const cut = brief || size > MAX_REQUEST_BYTES || response.body.length > MAX_RESPONSE_BYTES;
  const asked = cut ? abridged(request.body) : request.body;
  const isText = /json|text/.test(response.content_type);
  const answered = cut && isText ? Buffer.from(abridged(response.body.toString())) : response.body;
  return JSON.stringify({
    ...fields,
    request: { ...request, body: asked },
    response: { ...response, body: answered.subarray(0, MAX_RESPONSE_BYTES).toString("base64") },
    abridged: cut,
    omitted_bytes: Math.max(size - Buffer.byteLength(asked), 0),
  });
}

/**
 * The body of a settlement without its text and advice. Nothing is returned for what is no model call.
 * @param {Settlement} settlement
 */
function bodyForJournal({ body, reservation, sent }) {
  const { request, response, ...fields } = JSON.parse(body);
  // The state may hold text. Without it, only the request as it was sent shows a cheaper model or a lower limit.
  if (sent) request.path = sent.path;
  if (sent?.body) [request.body, fields.omitted_bytes] = [sent.body, 0];
  const [asked, received] = [withoutText(request.body), Buffer.from(response.body, "base64")];
  const isBinary = response.content_type.includes("amazon.eventstream");
  const answered = isBinary ? framesWithoutText(received) : Buffer.from(withoutText(received.toString()));
  // While the sidecar is down, any POST waits here, and its path may be a secret.
  const namesModel = /\/models?\//.test(request.path) || /"(model|usage)":/.test(`${asked}${answered}`);
  if (!reservation && !namesModel) return undefined;
  return JSON.stringify({
    ...fields,
    ...{ state: "", notes: "", advise: false, can_resend: false, abridged: true, reservation: reservation ?? "" },
    request: { ...request, body: asked },
    response: { ...response, body: answered.toString("base64") },
  });
}

/** What one sidecar has yet to receive. */
export class Backlog {
  /** @type {Set<() => Settlement>} The calls under way. Each can say how far it has come. */
  open = new Set();
  /** @type {Settlement[]} */
  #waiting = [];
  #bytes = 0;
  /** @type {Promise<void> | undefined} */
  #delivering;
  /** @type {NodeJS.Timeout | undefined} */
  #retry;
  #client;
  #journal;
  #takingOver;
  /** A settlement could not be written to the journal. */
  #unsaved = false;

  /** @param {SidecarClient} client */
  constructor(client) {
    this.#client = client;
    this.#journal = new Journal(client.url);
    for (const entry of this.#journal.read()) this.#queue(entry);
    this.#takingOver = this.#journal.takeOver().then((entries) => entries.forEach((entry) => this.#queue(entry)));
    process.once("exit", () => {
      this.#deliverAtExit();
      this.#journal.close();
    });
  }

  /** So much waits that more must come without its text. */
  get isLarge() {
    return this.#bytes > MAX_WAITING_WITH_TEXT;
  }

  /**
   * Leave an estimate on disk, which the next guard charges if this process is killed during the call.
   * @param {string} id
   * @param {string} reservation
   * @param {string} body The `if_killed` of the call's admission.
   */
  note(id, reservation, body) {
    this.#journal.saveUnderWay({ id, route: null, reservation, body });
  }

  /**
   * The call is settled, or cost nothing.
   * @param {string} id
   */
  withdraw(id) {
    this.#journal.remove(id);
  }

  /**
   * Safe to repeat, and throws only `UnreachableError`.
   * @param {Settlement} settlement
   */
  async send({ route, body, reservation, done }) {
    /** @type {Settled | undefined} */
    let settled;
    try {
      if (!route) await this.#sendEstimate(reservation, body);
      else if ((await this.#client.route(route)).settled) settled = await this.#client.post("raw/settle", body);
    } catch (error) {
      ifOutage(error);
      console.error(`spanbrake: a call's response could not be settled: ${/** @type {Error} */ (error).message}`);
      // With no figures, the reserved size is charged as an estimate.
      await (reservation && this.#client.post("settle", JSON.stringify({ reservation })).catch(ifOutage));
    }
    if (!settled?.resend) done?.(settled);
    return settled;
  }

  /**
   * The ledger keeps the first settlement of a call, so this adds nothing if the real cost did arrive.
   * @param {string | null} reservation
   * @param {string} charge
   */
  async #sendEstimate(reservation, charge) {
    const { model, guess } = JSON.parse(charge);
    try {
      await this.#client.post("settle", JSON.stringify({ reservation, model, guess }));
    } catch (error) {
      ifOutage(error);
      await this.#client.post("charge", charge); // The sidecar has forgotten the reservation.
    }
  }

  /**
   * Try it in the background until the sidecar is back.
   * @param {Settlement} settlement
   */
  add(settlement) {
    if (this.#bytes > MAX_WAITING) {
      console.error(`spanbrake: a settlement is lost: ${this.#waiting.length} already wait`);
      return;
    }
    this.#save(settlement);
    this.#queue({ ...settlement, sent: undefined });
  }

  /** @param {Settlement} settlement */
  #save(settlement) {
    const { id, route, reservation } = settlement;
    const body = bodyForJournal(settlement);
    if (body && !this.#journal.save({ id, route, reservation, body })) this.#unsaved = true;
  }

  /** @param {Settlement} settlement */
  #queue(settlement) {
    this.#waiting.push(settlement);
    this.#bytes += settlement.body.length;
    this.#retry ??= setInterval(() => this.#deliver(), RETRY_MS).unref();
  }

  /** Give what waits a moment to arrive, so that the next check counts it. */
  async catchUp() {
    await this.#takingOver;
    if (!this.#waiting.length) return;
    await Promise.race([this.#deliver(), new Promise((resolve) => setTimeout(resolve, CATCH_UP_MS).unref())]);
  }

  #deliver() {
    return (this.#delivering ??= this.#sendAll().finally(() => (this.#delivering = undefined)));
  }

  async #sendAll() {
    for (let first; (first = this.#waiting[0]); this.#waiting.shift()) {
      try {
        await this.send(first);
      } catch {
        this.#waiting.push(...this.#waiting.splice(0, 1)); // One that always fails must not hold up the rest.
        return;
      }
      this.#bytes -= first.body.length;
      this.#journal.remove(first.id);
    }
    clearInterval(this.#retry);
    [this.#retry, this.#unsaved] = [undefined, false];
  }

  #deliverAtExit() {
    const open = [...this.open].map((soFar) => soFar());
    // The estimates for other processes' calls stay on disk for the next guard.
    const all = [...this.#waiting.filter(({ route }) => route), ...open];
    if (!all.length) return;
    const { url, headers, timeoutMs } = this.#client;
    const progress = new Int32Array(new SharedArrayBuffer(8)); // How many have arrived, and whether one failed.
    const settlements = all.map(({ route, body }) => ({ route, body }));
    const workerData = { url, headers, settlements, progress };
    new Worker(DELIVER_IN_A_THREAD, { eval: true, execArgv: [], workerData }).unref();
    let arrived;
    while ((arrived = Atomics.load(progress, 0)) < all.length) {
      if (Atomics.load(progress, 1) || Atomics.wait(progress, 0, arrived, timeoutMs) === "timed-out") break;
    }
    const rest = all.splice(Atomics.load(progress, 0));
    for (const { id } of all) this.#journal.remove(id);
    for (const settlement of open) if (rest.includes(settlement)) this.#save(settlement);
    if (!rest.length) return;
    const [count, are, wait] =
      rest.length === 1 ? ["1 settlement", "is", "waits"] : [`${rest.length} settlements`, "are", "wait"];
    const fate = this.#unsaved ? `${are} lost` : `${wait} in ${this.#journal.folder} for its next guard`;
    console.error(`spanbrake: the sidecar is unreachable, so ${count} ${fate}`);
  }
}

/**
 * A wrong token or a wrong server at the URL is put right in time, as an outage is, and a settlement must wait for that.
 * @param {unknown} error
 */
function ifOutage(error) {
  if (error instanceof UnreachableError) throw error;
  if (error instanceof MisdirectedError) throw new UnreachableError(error.message);
}
