// Every string reaches the page as a text node, so a span's text can never become markup.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}
const el = (tag, classes, ...children) => fill(document.createElement(tag), classes ? { class: classes } : {}, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const KINDS = {
  circuit_break: "Circuit break",
  guardrail_block: "Guardrail block",
  degrade_model: "Cheaper model",
  truncate: "Truncate",
  budget_alert: "Budget alert",
  loop_warn: "Loop warning",
  compress_context: "Large context",
  scope_drift_warn: "Scope drift",
  procedural_warning: "Corrected before",
  low_confidence_spans: "Low confidence",
  continue: "Continue",
};
const stops = (kind) => kind === "circuit_break" || kind === "guardrail_block";
const tone = (kind) => (stops(kind) ? "stop" : kind === "continue" ? "fine" : "warn");
const badge = (kind) => el("span", `badge ${tone(kind)}`, KINDS[kind] ?? kind);

const count = new Intl.NumberFormat("en-US").format;
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const fractions = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;

function dollars(amount) {
  const usd = Number(amount);
  const small = `$${fractions(usd)}`;
  return usd >= 0.1 || small.length <= 5 ? cents(usd) : small;
}

const amount = (value, unit) => (unit === "usd" ? dollars(value) : counted(Number(value), unit.slice(0, -1)));
const tokensOf = (record) => record.input_tokens + record.output_tokens;
const unknownCalls = (record) => record.unpriced_calls + record.unmetered_calls;
const costOf = (record) => dollars(record.cost_usd) + (unknownCalls(record) ? "+" : "");

function duration(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${(ms / 1e3).toFixed(1)} s`;
  return ms < 7200e3 ? `${Math.round(ms / 60e3)} min` : `${(ms / 3600e3).toFixed(1)} h`;
}

const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" }).format;
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }).format;

const figures = (entries) => entries.map(([name, value, classes]) => el("div", classes, el("dt", "", name), el("dd", "", value)));
