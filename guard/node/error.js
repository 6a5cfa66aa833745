// The guard's refusal, and what other errors say about a call's cost.

/** @import { Decision } from "./index.js" */

const HEADER = "x-spanbrake-refusal";
const NEVER_SENT = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|UND_ERR_INVALID_ARG)$|CERT|SIGNATURE/;

export class BrakeError extends Error {
  name = "BrakeError";

  /** @param {Decision} decision */
  constructor(decision) {
    super(`${decision.kind} (${decision.reason}): ${decision.suggestion}`);
    this.decision = decision;
  }

  /** @param {unknown} error */
  static find(error) {
    for (const each of withCauses(error)) {
      if (each instanceof BrakeError) return each;
      const headers = each.headers ?? each.responseHeaders;
      const refusal = typeof headers?.get === "function" ? headers.get(HEADER) : headers?.[HEADER];
      if (refusal) return new BrakeError(JSON.parse(decodeURIComponent(refusal)));
    }
    return undefined;
  }

  /** OpenAI's SDK retries whatever `fetch` throws. No SDK retries this, and each keeps its headers. */
  toResponse() {
    const error = { type: "spanbrake_refusal", code: this.decision.reason, message: `spanbrake: ${this.message}` };
    const headers = { [HEADER]: encodeURIComponent(JSON.stringify(this.decision)), "x-should-retry": "false" };
    return Response.json({ type: "error", error }, { status: 402, statusText: "Payment Required", headers });
  }
}

/**
 * How a call ended, given what `fetch` or its body threw.
 * @param {unknown} error
 * @param {AbortSignal | null | undefined} signal
 * @returns {Pick<import("./wire.js").RawResponse, "ending" | "error">}
 */
export function endingOf(error, signal) {
  // A caller who gives up is no sign of a failing model.
  if (signal?.aborted) return { ending: "aborted", error: "" };
  const neverSent = [...withCauses(error)].some((each) => each.syscall === "connect" || NEVER_SENT.test(each.code));
  return { ending: neverSent ? "not_sent" : "failed", error: failureName(error) };
}

/**
 * The kind of the innermost error. Its message might quote a URL or a header.
 * @param {unknown} error
 */
export function failureName(error) {
  const cause = [...withCauses(error)].at(-1);
  return String((typeof cause?.code === "string" ? cause.code : cause?.name) ?? "Error").slice(0, 100);
}

/**
 * An error, and all the errors that it holds.
 * @param {unknown} error
 */
function withCauses(error) {
  /** @type {Set<any>} */
  const found = new Set(typeof error === "object" && error ? [error] : []);
  for (const each of found) {
    for (const held of [each.cause, each.errors, ...Object.values(each)].flat()) {
      if (held instanceof Error) found.add(held);
    }
  }
  return found;
}
