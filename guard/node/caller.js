// Whose call it is: what the application said, else what its spans, its baggage and its resource say.

import { SPAN, activeContext, attributesAbove } from "./spans.js";

const BAGGAGE = Symbol.for("OpenTelemetry Baggage Key");

const MAX_ATTRIBUTES = 128;
const MAX_CHARS = 1024;
const MAY_HOLD_A_KEY = /header|(^|\.)url(\.|$)|^process\./;
const MAY_HOLD_TEXT = new RegExp(
  `^(gen_ai\\.(input|output|prompt|system_|tool\\.)|ai\\.(prompt|response|toolCall|value)|llm\\.(input|output|prompt)` +
    `|(input|output)\\.value|traceloop\\.entity\\.(input|output))`,
);

/** @param {import("./index.js").GuardOptions} options */
export function findCaller(options) {
  const context = activeContext();
  const span = context?.getValue(SPAN);
  const ids = span?.spanContext();
  /** @type {[string, { value: string }][]} */
  const entries = context?.getValue(BAGGAGE)?.getAllEntries() ?? [];
  const baggage = scalars(Object.fromEntries(entries.map(([key, entry]) => [key, entry.value])));
  const given = Object.fromEntries(Object.entries(options.attributes ?? {}).filter(([, value]) => value != null));
  const nearestFirst = [span?.attributes, baggage, ...attributesAbove(span)];
  // The nearest value wins, and the nearest keys come first, as the last ones may not fit.
  const found = Object.assign({}, ...nearestFirst, ...nearestFirst.toReversed());
  const resource = scalars(span?.resource?.attributes ?? {});
  const [session, user] = [String(options.session ?? ""), String(options.user ?? "")];
  const named = session || user || Object.keys({ ...baggage, ...given }).length;
  return {
    /** Tells callers apart within this process. It is "" for those with no name. */
    key: named ? JSON.stringify([session, user, baggage, given]) : "",
    fields: {
      session,
      user,
      service: String(resource["service.name"] ?? process.env.OTEL_SERVICE_NAME ?? ""),
      attributes: { ...scalars(found), ...given },
      trace_id: String(ids?.traceId ?? ""),
      span_id: String(ids?.spanId ?? ""),
      resource,
    },
    /** So that the span of a refused call is not taken for a failure of the model. */
    markRefused: () => void span?.setAttribute("spanbrake.refused", true),
  };
}

/**
 * Any of these may be a budget's key, and the sidecar's budgets are not known here.
 * @param {Record<string, unknown>} attributes
 */
function scalars(attributes) {
  const wanted = Object.entries(attributes).filter(
    ([key, value]) =>
      (typeof value === "string" || typeof value === "boolean" || Number.isFinite(value)) &&
      key.length + String(value).length <= MAX_CHARS &&
      !/\p{Surrogate}/u.test(`${key} ${value}`) &&
      !MAY_HOLD_A_KEY.test(key) &&
      !MAY_HOLD_TEXT.test(key),
  );
  return Object.fromEntries(wanted.slice(0, MAX_ATTRIBUTES));
}
