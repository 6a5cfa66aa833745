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

export interface Cap {
  budget: string;
  per: string;
  where: Record<string, string[]>;
  unit: string;
  fresh: string;
  key: string | null;
  left: string;
  exceeded: boolean;
  exempt: boolean;
}

export interface Caps {
  budgets: Cap[];
  names: Record<string, string>;
  model: string;
  canonical_model: string;
  identity: Record<string, string[]>;
}

export interface Admission {
  decision: Decision;
  send: Sending | null;
  reservation: string | null;
  worst_case: Record<string, string> | null;
  if_killed: string | null;
  caps: Caps;
  wait_for: string[];
}

export interface RawResponse {
  status: number;
  content_type: string;
  body: Buffer;
  ending: "complete" | "aborted" | "failed" | "not_sent";
  error: string;
}

export interface Settled {
  decision: Decision;
  resend: Sending | null;
  refuses_limit: boolean;
  notes: string;
}
