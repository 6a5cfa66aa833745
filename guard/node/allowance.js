// Which calls may go ahead while the sidecar is unreachable. The rules are those of guard/allowance.py,
// except that a reply cannot be read here, so an unchecked call counts at its worst case.

import { Recent } from "./recent.js";

/** @import { Admission, RawRequest, Route } from "./wire.js" */
/** @typedef {Record<string, bigint>} Amounts By unit: picodollars, tokens and calls. */
/** @typedef {{ left: Amounts, delivered: Amounts }} Reading What caps had left, and the unchecked spend by then. */

/** How many calls go ahead where the guard cannot tell what a cap has left, or what they cost. */
const BLIND_CALLS = 20;

/**
 * The guard is not told which callers share a cap. So all of the process's unchecked spend counts against
 * each caller's own last headroom, and against the latest headroom of any caller.
 */
export class OfflineAllowance {
  /** @type {Recent<Reading | null>} Null where no cap applied to that caller and model. */
  #readings = new Recent(10_000);
  /** @type {Reading | undefined} */
  #latest;
  /** @type {Recent<{ worst: Amounts, bytes: bigint }>} */
  #quotes = new Recent(256);
  #answered = false;
  /** @type {Amounts} */
  #spent = {};
  /** @type {Amounts} */
  #delivered = {};
  #undelivered = 0;

  /**
   * Remember the sidecar's answer to a check.
   * @param {string} caller
   * @param {RawRequest} request
   * @param {Route} route
   * @param {Admission} admission
   */
  note(caller, request, route, { send, left, worst_case }) {
    const { model, settings, bytes } = describe(request, route);
    const reading = left && { left: amounts(left), delivered: this.#delivered };
    if (send || reading) this.#readings.set(caller + model, reading);
    if (!send) return;
    this.#answered = true;
    this.#latest = reading ?? this.#latest;
    if (worst_case) this.#quotes.set(settings, { worst: amounts(worst_case), bytes });
  }

  /**
   * Count one more unchecked call, and return what it was counted as. Returns nothing if there is no room.
   * @param {string} caller
   * @param {RawRequest} request
   * @param {Route | undefined} route
   * @param {number | undefined} limit
   */
  take(caller, request, route, limit) {
    const { model, settings, bytes } = describe(request, route);
    const own = this.#readings.get(caller + model);
    const readings = caller && own === null ? [] : [own, this.#latest].flatMap((each) => each ?? []);
    const spend = readings.length ? this.#priced(settings, bytes) : {};
    const known = readings.length ? this.#quotes.has(settings) : this.#answered;
    const fits =
      limit === undefined
        ? (known || this.#undelivered < BLIND_CALLS) && readings.every((each) => this.#fits(each, spend))
        : this.#undelivered < limit;
    if (!fits) return undefined;
    this.#undelivered += 1;
    this.#spent = plus(this.#spent, spend);
    return spend;
  }

  /**
   * The call cost nothing after all.
   * @param {Amounts} spend
   */
  refund(spend) {
    this.#spent = plus(this.#spent, spend, -1n);
  }

  /**
   * The sidecar has now heard of an unchecked call, so its later answers include it.
   * @param {Amounts} spend
   */
  delivered(spend) {
    this.#undelivered -= 1;
    this.#delivered = plus(this.#delivered, spend);
  }

  /**
   * @param {Reading} reading
   * @param {Amounts} spend
   */
  #fits({ left, delivered }, spend) {
    const since = plus(plus(this.#spent, spend), delivered, -1n);
    return Object.entries(left).every(([unit, room]) => (since[unit] ?? 0n) <= room);
  }

  /**
   * The last worst case of a call with these settings, else the largest of any, grown with the request.
   * @param {string} settings
   * @param {bigint} bytes
   */
  #priced(settings, bytes) {
    const own = this.#quotes.get(settings);
    /** @type {Amounts} */
    const most = {};
    for (const quote of own ? [own] : this.#quotes.values()) {
      for (const [unit, amount] of Object.entries(quote.worst)) {
        const grown = bytes > quote.bytes ? (amount * bytes) / quote.bytes : amount;
        if (grown > (most[unit] ?? 0n)) most[unit] = grown;
      }
    }
    return { ...most, calls: 1n };
  }
}

/**
 * What a call's price depends on, read from the fields that the sidecar named.
 * @param {RawRequest} request
 * @param {Route | undefined} route
 */
function describe({ host, path, body }, route) {
  /** @type {any} */
  let fields;
  try {
    fields = route && JSON.parse(body);
  } catch {
    // Judging a malformed request is left to the provider.
  }
  const at = (/** @type {string} */ name) => name.split(".").reduce((value, key) => value?.[key], fields);
  const model = JSON.stringify([host, path, route && at(route.model_field)]);
  const settings = model + JSON.stringify(route?.price_fields.map(at));
  return { model, settings, bytes: BigInt(Buffer.byteLength(body) || 1) };
}

/** @param {Record<string, string>} texts */
function amounts(texts) {
  return Object.fromEntries(Object.entries(texts).map(([unit, text]) => [unit, BigInt(text)]));
}

/**
 * @param {Amounts} sum
 * @param {Amounts} more
 */
function plus(sum, more, sign = 1n) {
  const changed = Object.entries(more).map(([unit, amount]) => [unit, (sum[unit] ?? 0n) + sign * amount]);
  return /** @type {Amounts} */ ({ ...sum, ...Object.fromEntries(changed) });
}
