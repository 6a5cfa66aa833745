// Decisions in plain words: as badges, and as cards.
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
};
const REASONS = {
  cost_cap_reached: "Cap reached",
  shadow_cap_reached: "Shadow cap reached",
  threshold_passed: "Threshold passed",
  learned_limit_passed: "Far beyond this agent's usual runs",
  stopped_by_operator: "Stopped by an operator",
  repeated_tool_call_loop: "Repeating a tool call",
  repeated_reply_loop: "Repeating a reply",
  delegation_loop: "Delegating in a loop",
  repeated_failure_pattern: "Failing repeatedly",
  quality_decline_no_recovery: "Quality fell",
};
const AMOUNTS = ["limit", "spent", "needed", "reserved", "estimated"];
const SHARES = ["threshold", "quantile"];

const words = (name) => name.replaceAll("_", " ");
const reasonOf = ({ reason }) => REASONS[reason] ?? words(reason);
const tone = (kind) => (kind === "circuit_break" || kind === "guardrail_block" ? "stop" : "warn");

// Only a session's own decisions count. A stop outranks whatever came after it.
function sessionBadge({ stopped, stops, decisions, state }) {
  if (stopped) return el("span", "badge stop", "Stopped");
  if (stops.length) return el("span", "badge stop past", "Stopped earlier");
  const kind = Object.keys(KINDS).find((each) => decisions.some((decision) => decision.kind === each));
  return kind && el("span", `badge ${tone(kind)} ${kind === state ? "" : "past"}`, KINDS[kind]);
}

// A budget's sentence has exact amounts and a time in UTC, for programs.
function readable({ suggestion, evidence }) {
  if (!evidence.budget) return suggestion;
  const text = suggestion.replace(/\$([\d,]+\.\d+)/g, (_, usd) => dollars(usd.replaceAll(",", "")));
  return evidence.resets_at ? text.replace(evidence.resets_at, dayAndTime(evidence.resets_at)) : text;
}

function fact(name, value, unit) {
  if (unit && AMOUNTS.includes(name)) return amount(value, unit);
  if (SHARES.includes(name) && unit) return `${rounded(100 * value)}%`;
  if (name === "resets_at") return dayAndTime(value);
  if (name === "retry_after") return duration(1000 * value);
  if (typeof value !== "number") return String(value);
  return Number.isInteger(value) ? count(value) : rounded(value);
}

function stopFigures({ step, time, cost_usd, cost_since_usd, stands }) {
  const known = (text) => (step === null ? "unknown" : text);
  return el(
    "dl",
    "figures plain",
    figures([
      ["At step", known(count(step))],
      ["Time", clock(time)],
      ["Cost by then", known(dollars(cost_usd))],
      ["Spent since", known(dollars(cost_since_usd)), stands && Number(cost_since_usd) > 0 && "stop"],
    ]),
  );
}

function decisionCard(decision, ...more) {
  const { kind, reason, evidence, number, when } = decision;
  const facts = Object.entries(evidence)
    .filter(([name]) => name !== "unit")
    .map(([name, value]) => [
      words(name),
      [value]
        .flat()
        .map((each) => fact(name, each, evidence.unit))
        .join(", "),
    ]);
  const title = [
    el("strong", "", KINDS[kind] ?? words(kind)),
    reason && fill(el("b", "", reasonOf(decision)), { title: reason }),
  ];
  return el(
    "div",
    `decision ${tone(kind)}`,
    el("p", "title", number && el("span", "number", number), title, when && el("span", "soft", when)),
    el("p", "", readable(decision)),
    facts.length > 0 && el("dl", "facts", figures(facts)),
    more,
  );
}
