// The current context, and the spans above a span. A span knows only its parent's id, so each start is noted.

// Every copy of @opentelemetry/api 1.x shares its state under these symbols, so it need not be imported.
const API = Symbol.for("opentelemetry.js.api.1");
export const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");

const MAX_DEPTH = 64;

/** @typedef {Record<string, unknown>} Attributes */
/** @type {WeakMap<object, Attributes[]>} */
const above = new WeakMap();
const tracked = new WeakSet();

const api = () => /** @type {any} */ (globalThis)[API];

export const activeContext = () => api()?.context?.active();

/**
 * The attributes of the spans above a span, nearest first.
 * @param {object | undefined} span
 */
export const attributesAbove = (span) => (span && above.get(span)) ?? [];

/** From now on, note the parent of each span. Does nothing until a tracer provider is registered. */
export function trackSpans() {
  const tracer = api()?.trace?.getTracer("spanbrake");
  const prototype = tracer && Object.getPrototypeOf(tracer);
  if (!prototype?.startSpan || tracked.has(prototype)) return;
  tracked.add(prototype);
  const { startSpan } = prototype;
  prototype.startSpan = function (/** @type {any[]} */ ...given) {
    const span = startSpan.apply(this, given);
    const parent = (given[2] ?? activeContext())?.getValue(SPAN);
    if (parent && parent.spanContext().traceId === span.spanContext().traceId) {
      // Work that schedules itself nests without end, and it is the outermost spans that name it.
      above.set(span, [parent.attributes ?? {}, ...attributesAbove(parent).slice(1 - MAX_DEPTH)]);
    }
    return span;
  };
}

// A request's first spans may start before its guard is made, and the provider may be registered after this import.
trackSpans();
queueMicrotask(trackSpans);
