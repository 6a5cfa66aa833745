// The life of one guarded call: check, send, settle.

import { randomUUID } from "node:crypto";
import { MAX_REQUEST_BYTES, withoutFiles } from "./bodies.js";
import { BrakeError, endingOf } from "./error.js";
import { metered } from "./response.js";
import { settlementBody } from "./settlement.js";
import { RejectedError, UnreachableError } from "./sidecar.js";
import { shortName, Wait } from "./waiting.js";

/** @import { Admission, RawRequest, RawResponse, Route, Sending } from "./wire.js" */
/** @typedef {Pick<RawResponse, "ending" | "error">} Ending */

/** The only errors whose text the sidecar reads. Another might quote a key. */
const BAD_REQUEST = [400, 422];
const GATEWAY_TIMEOUTS = [504, 524];
/** @type {Ending} */
const COMPLETE = { ending: "complete", error: "" };
/** @type {Ending} */
const ABORTED = { ending: "aborted", error: "" };

export class GuardedCall {
  #id = randomUUID().replaceAll("-", "");
  #start = new Date();
  /** @type {Sending | undefined} Not set for a call that goes ahead unchecked. */
  #sending;
  /** @type {string | null} */
  #reservation = null;
  /** @type {string | null} What to charge if the process is killed during the call. */
  #ifKilled = null;
  /** @type {import("./allowance.js").UncheckedCall | undefined} What the allowance counts it as, if unchecked. */
  #unchecked;
  /** @type {Omit<RawResponse, "body"> & { received: Uint8Array[] }} The response so far. */
  #response = { status: 0, content_type: "", received: [], ...ABORTED };
  #brake;
  #options;
  #caller;
  #request;
  #restoreFiles;

  /**
   * @param {import("./fetch.js").BrakeState} brake
   * @param {import("./index.js").GuardOptions} options
   * @param {ReturnType<typeof import("./caller.js").findCaller>} caller
   * @param {RawRequest} request
   */
  constructor(brake, options, caller, request) {
    const { json, restore } = withoutFiles(request.body);
    this.#brake = brake;
    this.#options = options;
    this.#caller = caller;
    this.#request = { ...request, body: json };
    this.#restoreFiles = restore;
  }

  /**
   * Reserve the call, or throw `BrakeError`.
   * @param {Route | Error} route An error if the sidecar could not say what the path is.
   * @param {boolean} refuses_limit
   * @param {AbortSignal | null} signal Ends a wait for other calls.
   */
  async check(route, refuses_limit, signal) {
    const { client, allowance, backlog, underWay } = this.#brake;
    try {
      if (route instanceof Error) throw route;
      if (Buffer.byteLength(this.#request.body) > MAX_REQUEST_BYTES) {
        throw new RejectedError(`its text is over the limit of ${MAX_REQUEST_BYTES >> 20} MiB`);
      }
      /** @type {Admission} */
      let admission;
      for (let wait, may_wait = true; ; may_wait = await wait.pause(admission.wait_for, signal)) {
        await backlog.catchUp();
        this.#start = new Date();
        const waiting = { may_wait, waited: wait?.seconds ?? 0 };
        const asked = { ...this.#fields(), request: this.#request, reservation: this.#id, ...waiting, refuses_limit };
        admission = await client.post("raw/check", JSON.stringify(asked), this.#id);
        allowance.note(this.#caller.fields, this.#request, route, admission);
        if (!admission.wait_for.length) break;
        wait ??= new Wait(underWay);
      }
      if (!admission.send) throw new BrakeError(admission.decision);
      underWay.add(shortName(this.#id));
      [this.#sending, this.#reservation, this.#ifKilled] = [admission.send, admission.reservation, admission.if_killed];
    } catch (error) {
      if (error instanceof UnreachableError) return this.#goUnchecked(route, error);
      if (!(error instanceof RejectedError)) throw error;
      throw this.#refusal("check_rejected", `The call could not be checked: ${error.message}.`);
    }
  }

  /**
   * The response to hand on, or none if the provider refused an output limit that was added.
   * @param {(path: string, body: string | undefined) => Promise<Response>} send With no body, sends the caller's.
   * @param {AbortSignal | null | undefined} signal
   * @returns {Promise<Response | undefined>}
   */
  async run(send, signal) {
    const { path, body } = this.#sending ?? { path: this.#request.path, body: null };
    this.#brake.backlog.open.add(this.#soFar);
    if (signal?.aborted) {
      await this.#settle({ ending: "not_sent", error: "" });
      throw signal.reason;
    }
    if (this.#reservation && this.#ifKilled) this.#brake.backlog.note(this.#id, this.#reservation, this.#ifKilled);
    let response;
    try {
      response = await send(path, body === null ? undefined : this.#restoreFiles(body));
    } catch (error) {
      await this.#settle(endingOf(error, signal));
      throw error;
    }
    const { status, headers } = response;
    const received = this.#response.received;
    Object.assign(this.#response, { status, content_type: headers.get("content-type")?.slice(0, 200) ?? "" });
    if (response.ok && response.body) {
      return metered(response, this.#sending, received, ({ cancelled, failure }) =>
        this.#settle(cancelled ? ABORTED : failure ? endingOf(failure.error, signal) : COMPLETE),
      );
    }
    const malformed = BAD_REQUEST.includes(status);
    if (malformed) received.push(new Uint8Array(await response.clone().arrayBuffer().catch(() => [])));
    const settled = await this.#settle(COMPLETE, malformed);
    if (!settled?.resend) return settled?.refuses_limit ? undefined : response;
    this.#sending = settled.resend;
    this.#brake.underWay.add(shortName(this.#id));
    this.#response = { status: 0, content_type: "", received: [], ...ABORTED };
    return this.run(send, signal);
  }

  /**
   * @param {Route | Error} route
   * @param {Error} outage
   */
  #goUnchecked(route, outage) {
    const known = route instanceof Error ? undefined : route;
    const { allowance } = this.#brake;
    const names = allowance.names(this.#caller.fields);
    const stop = allowance.stop(names.session ?? "");
    if (stop) throw this.#refusal(stop.reason, stop.suggestion);
    this.#unchecked = allowance.take(names, this.#request, known, this.#options.offlineCalls);
    if (!this.#unchecked) {
      throw this.#refusal(
        "regulator_unreachable",
        `The sidecar is unreachable (${outage.message}), and this call does not fit in what may be spent ` +
          "without it. Bring it back, or allow more calls with offlineCalls.",
      );
    }
    if (Date.now() > this.#brake.quietUntil) {
      this.#brake.quietUntil = Date.now() + 600_000;
      console.warn(`spanbrake: the sidecar is unreachable (${outage.message}), so calls go ahead unchecked`);
    }
  }

  /**
   * Never throws: the caller has paid for an answer, and must get it.
   * @param {Ending} ending
   */
  async #settle(ending, canResend = false) {
    const { allowance, backlog } = this.#brake;
    const { status } = Object.assign(this.#response, ending);
    const free = status ? status >= 300 && !GATEWAY_TIMEOUTS.includes(status) : ending.ending === "not_sent";
    if (free && this.#unchecked) allowance.refund(this.#unchecked);
    if (free && this.#ifKilled) backlog.withdraw(this.#id);
    try {
      if (free && !this.#reservation) return undefined;
      const settled = await backlog.send(this.#settlement(canResend, false));
      if (!free && this.#ifKilled) backlog.withdraw(this.#id);
      return settled;
    } catch {
      return void backlog.add(this.#soFar());
    } finally {
      backlog.open.delete(this.#soFar);
      this.#brake.underWay.delete(shortName(this.#id));
    }
  }

  #soFar = () => this.#settlement(false, this.#brake.backlog.isLarge);

  /**
   * @param {boolean} can_resend
   * @param {boolean} brief
   * @returns {import("./settlement.js").Settlement}
   */
  #settlement(can_resend, brief) {
    const { received, ...response } = this.#response;
    const { method, path } = this.#request;
    const times = { start: this.#start, end: new Date() };
    const fields = { ...this.#fields(), ...times, call: this.#id, state: this.#sending?.state, can_resend };
    return {
      id: this.#id,
      route: { method, path },
      body: settlementBody(fields, this.#request, { ...response, body: Buffer.concat(received) }, brief),
      reservation: this.#reservation,
      sent: this.#sending,
      done: onDelivery(this.#brake, this.#caller.key, this.#unchecked),
    };
  }

  #fields() {
    const advise = Boolean(this.#options.advise);
    const notes = advise ? this.#brake.notes.get(this.#caller.key) : "";
    return { ...this.#caller.fields, advise, notes, cache_prompts: Boolean(this.#options.cachePrompts) };
  }

  /**
   * @param {string} reason
   * @param {string} suggestion
   */
  #refusal(reason, suggestion) {
    const { session, trace_id, span_id } = this.#caller.fields;
    const cause = { session, trace_id, span_id, time: this.#start.toISOString() };
    return new BrakeError({ kind: "circuit_break", reason, suggestion, evidence: {}, ...cause });
  }
}

/**
 * Made outside the call, so that a settlement that waits does not keep the call's bodies in memory.
 * @param {import("./fetch.js").BrakeState} brake
 * @param {string} caller
 * @param {import("./allowance.js").UncheckedCall | undefined} unchecked
 * @returns {import("./settlement.js").Settlement["done"]}
 */
function onDelivery(brake, caller, unchecked) {
  return (settled) => {
    if (unchecked) brake.allowance.delivered(unchecked);
    if (settled) brake.allowance.noteStop(settled.decision);
    if (settled?.notes) brake.notes.set(caller, settled.notes);
  };
}
