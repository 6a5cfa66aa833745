// The `fetch` that an SDK is given. It knows no provider: the sidecar says which requests are model calls.

import { subscribe } from "node:diagnostics_channel";
import { OfflineAllowance } from "./allowance.js";
import { readBody } from "./bodies.js";
import { GuardedCall } from "./call.js";
import { findCaller } from "./caller.js";
import { BrakeError } from "./error.js";
import { Recent } from "./recent.js";
import { Backlog } from "./settlement.js";
import { SidecarClient } from "./sidecar.js";
import { trackSpans } from "./spans.js";

/** What this process remembers of one sidecar. All guards of that sidecar share it. */
export class BrakeState {
  allowance = new OfflineAllowance();
  /** @type {Recent<string>} The advice that each caller's last request held. */
  notes = new Recent(10_000);
  /** @type {Set<string>} The calls that have a reservation, by its short name. */
  underWay = new Set();
  /** When the next outage may be logged. */
  quietUntil = 0;

  /** @param {SidecarClient} client */
  constructor(client) {
    this.client = client;
    this.backlog = new Backlog(client);
    // The AI SDK sends a model that is given as a string to Vercel's gateway, past any guarded `fetch`.
    subscribe("undici:request:create", (/** @type {any} */ { request }) => {
      if (/\/(language|embedding)-model$/.test(request.path)) client.reportUnread("Vercel's gateway");
    });
  }
}

const OPTIONS = "session user attributes advise cachePrompts offlineCalls url token timeoutMs fetch".split(" ");
/** @type {Map<string, BrakeState>} */
const brakes = new Map();
/** @type {WeakMap<typeof fetch, typeof fetch>} So that guarding a guarded `fetch` replaces its guard. */
const unguarded = new WeakMap();

/** @type {typeof import("./index.js").guardedFetch} */
export function guardedFetch(options = {}) {
  trackSpans();
  const brake = brakeFor(options);
  const given = options.fetch ?? globalThis.fetch;
  const send = unguarded.get(given) ?? given;

  /** @type {typeof fetch} */
  const guarded = async (input, init) => {
    trackSpans();
    const caller = findCaller(options);
    const whole = input instanceof Request ? input : undefined;
    const url = new URL(whole?.url ?? String(input));
    const target = { method: (init?.method ?? whole?.method ?? "GET").toUpperCase(), path: url.pathname };
    if (!/^https?:$/.test(url.protocol)) return send(input, init);
    const route = await brake.client.route(target).catch((/** @type {Error} */ error) => error);
    // Where the sidecar cannot say, any POST may be a model call.
    if (route instanceof Error ? target.method !== "POST" : !route.settled) return send(input, init);

    const { headers, body, json, isForm } = await readBody(input, init);
    const sealed = isForm || Boolean(headers.get("authorization")?.startsWith("AWS4-"));
    const request = { ...target, host: url.hostname, body: json, sealed };
    const signal = init?.signal ?? whole?.signal ?? null;
    // A request whose added output limit the provider refuses can cost more without it, so it is checked anew.
    for (let refusesLimit = false; ; refusesLimit = true) {
      const call = new GuardedCall(brake, options, caller, request);
      try {
        if (route instanceof Error || route.checked) await call.check(route, refusesLimit, signal);
      } catch (error) {
        caller.markRefused(); // Nothing was sent, even if the signal ended a wait.
        if (!(error instanceof BrakeError)) throw error;
        return error.toResponse();
      }
      const response = await call.run((path, edited) => {
        if (edited !== undefined) headers.delete("content-length");
        const to = path === target.path ? input : `${url.origin}${path}${url.search}`;
        return send(to, { ...init, method: target.method, headers, body: edited ?? body, signal });
      }, signal);
      if (response) return response;
    }
  };
  unguarded.set(guarded, send);
  return guarded;
}

/** @param {import("./index.js").GuardOptions} options */
function brakeFor(options) {
  const { offlineCalls = 0, timeoutMs = 5000 } = options;
  const unknown = typeof options === "object" ? Object.keys(options).find((key) => !OPTIONS.includes(key)) : "";
  if (unknown !== undefined) {
    throw new TypeError(`guardedFetch takes an object with ${OPTIONS.join(", ")}${unknown && `; not ${unknown}`}`);
  }
  if (!Number.isInteger(offlineCalls) || offlineCalls < 0) {
    throw new TypeError(`offlineCalls must be a whole number, zero or more, not ${offlineCalls}`);
  }
  const url = String(options.url ?? (process.env.SPANBRAKE_URL || "http://127.0.0.1:4318"));
  const token = (options.token ?? process.env.SPANBRAKE_TOKEN ?? "").trim();
  const key = JSON.stringify([url, token, timeoutMs]);
  const brake = brakes.get(key) ?? new BrakeState(new SidecarClient(url, token, timeoutMs));
  brakes.set(key, brake);
  return brake;
}
