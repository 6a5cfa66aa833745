/** Why a call was refused. The fields are those of the decision API. */
export interface Decision {
  kind: "circuit_break" | "guardrail_block";
  /** Such as `cost_cap_reached`, `repeated_tool_call_loop` or `regulator_unreachable`. */
  reason: string;
  suggestion: string;
  evidence: Record<string, unknown>;
  session: string;
  trace_id: string;
  span_id: string;
  time: string | null;
}

export interface GuardOptions {
  /** Default: from the current span, the OpenTelemetry baggage or the spans above. */
  session?: string | number | undefined;
  /** Default: from the current span, the OpenTelemetry baggage or the spans above. */
  user?: string | number | undefined;
  /** Values for budgets by attribute, such as `{ "tenant.id": "acme" }`. */
  attributes?: Record<string, string | number | boolean | null | undefined> | undefined;
  /** Add loop warnings, budget alerts and remembered corrections to the prompt. Default: false. */
  advise?: boolean | undefined;
  /** Mark Claude's prompts for the provider's cache, where the application marks none. Default: false. */
  cachePrompts?: boolean | undefined;
  /** How many calls go ahead while the sidecar is unreachable. Default: as many as the caps had room for. */
  offlineCalls?: number | undefined;
  /** The sidecar's HTTP port. Default: `SPANBRAKE_URL`, else `http://127.0.0.1:4318`. */
  url?: string | undefined;
  /** Default: `SPANBRAKE_TOKEN`. */
  token?: string | undefined;
  /** How long to wait before the sidecar counts as unreachable. Default: 5000. */
  timeoutMs?: number | undefined;
  /** What sends requests to the provider. Default: the global `fetch`. */
  fetch?: typeof fetch | undefined;
}

/**
 * A `fetch` that reserves each model call before it is sent, and settles it before its body ends.
 * A refused call gets status 402, which no SDK retries; `BrakeError.find` reads the SDK's error.
 * It is cheap to make one for each request to your application.
 */
export function guardedFetch(options?: GuardOptions): typeof fetch;

/** The call was refused, and nothing was sent to the model. */
export class BrakeError extends Error {
  constructor(decision: Decision);
  readonly decision: Decision;
  /** The refusal that is, or lies behind, an SDK's error or a `Response`. */
  static find(error: unknown): BrakeError | undefined;
}
