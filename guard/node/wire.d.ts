// The parts of the sidecar's /v1/raw/ calls that the guard uses. Its /openapi.json describes them in full.

import type { Decision } from "./index.js";

export interface Route {
  checked: boolean;
  settled: boolean;
  unread: string;
  model_field: string;
  price_fields: string[];
}

export interface RawRequest {
  method: string;
  host: string;
  path: string;
  body: string;
  sealed: boolean;
}

export interface Sending {
  state: string;
  path: string;
  body: string | null;
  hide_events: string | null;
  hold_events: string | null;
}

export interface Admission {
  decision: Decision;
  send: Sending | null;
  reservation: string | null;
  left: Record<string, string> | null;
  worst_case: Record<string, string> | null;
}

export interface RawResponse {
  status: number;
  content_type: string;
  body: Buffer;
  ending: "complete" | "aborted" | "failed" | "not_sent";
  error: string;
}

export interface Settled {
  resend: Sending | null;
  notes: string;
}
