// Passing a response on to the caller while keeping a copy for the sidecar.

/** @import { Sending } from "./wire.js" */

const EVENT_END = /(?<=\r\n\r\n|\n\n)/;
/** A server may leave a stream open after its last event. */
const MAX_HOLD_MS = 1000;

/**
 * The response to hand on. Its body ends only once the call is settled, so the next check counts this call.
 * The provider's body is read as fast as it comes, so one that the caller drops is still charged exactly.
 * @param {Response} response
 * @param {Sending | undefined} sending
 * @param {Uint8Array[]} received Each piece is added as it comes.
 * @param {(end: { cancelled: boolean, failure: { error: unknown } | undefined }) => Promise<unknown>} settle
 */
export function metered(response, sending, received, settle) {
  const reader = /** @type {ReadableStream<Uint8Array>} */ (response.body).getReader();
  let cancelled = false;
  /** @type {{ error: unknown } | undefined} */
  let failure;
  /** @type {Promise<void>} */
  let finished;

  /** @param {ReadableStreamDefaultController<Uint8Array>} controller */
  async function readAll(controller) {
    const events = new EventFilter(sending, (bytes) => cancelled || controller.enqueue(bytes));
    try {
      for (let piece; !(piece = await reader.read()).done; ) {
        received.push(piece.value);
        events.feed(piece.value);
      }
    } catch (error) {
      failure = { error };
    }
    await settle({ cancelled, failure });
    events.flush();
  }

  const body = new ReadableStream(
    {
      start(controller) {
        finished = readAll(controller);
      },
      async pull(controller) {
        await finished;
        // An error discards what is queued, so it waits until the caller has read that.
        if (cancelled || controller.desiredSize !== 0) return;
        if (failure) controller.error(failure.error);
        else controller.close();
      },
      async cancel(reason) {
        cancelled = true;
        await reader.cancel(reason).catch(() => {});
        await finished;
      },
    },
    { highWaterMark: 0 },
  );
  const headers = new Headers(response.headers);
  // What we pass on is already decompressed.
  for (const stale of ["content-encoding", "content-length"]) headers.delete(stale);
  const passed = new Response(body, { status: response.status, statusText: response.statusText, headers });
  return Object.defineProperty(passed, "url", { value: response.url });
}

/** Hides and holds back server-sent events as the sidecar said. It sees each byte as one character. */
class EventFilter {
  #partial = "";
  #held = "";
  /** @type {NodeJS.Timeout | undefined} */
  #holding;
  #hide;
  #hold;
  #pass;

  /**
   * @param {Sending | undefined} sending
   * @param {(bytes: Uint8Array) => unknown} pass
   */
  constructor(sending, pass) {
    this.#hide = sending?.hide_events ? new RegExp(sending.hide_events) : undefined;
    this.#hold = sending?.hold_events ? new RegExp(sending.hold_events) : undefined;
    this.#pass = pass;
  }

  /** @param {Uint8Array} bytes */
  feed(bytes) {
    if (!this.#hide && !this.#hold) return void this.#pass(bytes);
    // The added space makes the last part the unfinished event, even when that is empty.
    const events = `${this.#partial}${Buffer.from(bytes).toString("latin1")} `.split(EVENT_END);
    this.#partial = events.pop()?.slice(0, -1) ?? "";
    for (const event of events) {
      if (this.#hold?.test(event)) this.#holding ??= setTimeout(() => this.#release(), MAX_HOLD_MS);
      if (!this.#hide?.test(event)) this.#held += event;
    }
    if (!this.#holding) this.#release();
  }

  flush() {
    this.#held += this.#partial;
    this.#release();
  }

  #release() {
    clearTimeout(this.#holding);
    if (this.#held) this.#pass(new Uint8Array(Buffer.from(this.#held, "latin1")));
    [this.#held, this.#holding] = ["", undefined];
  }
}
