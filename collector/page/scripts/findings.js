// Avoidable spend, with its cause and its fix.
const FINDINGS = {
  cache_not_used: "The prompt cache is not used",
  cache_missed: "The prompt cache is missed",
  cache_expired: "The prompt cache expires",
  large_tool_result: "A large tool result is carried along",
  spent_after_break: "Calls went on after a stop",
};

function findingRow(found, filter) {
  const names = ["service", "agent", "model"].filter((name) => found[name]);
  const about = [...names.map((name) => found[name]), found.tool && `tool ${found.tool}`, counted(found.calls, "call")];
  return link(
    toSessions({ ...filter, finding: found.kind, where: names.map((name) => `${name}=${found[name]}`) }),
    "entry",
    el("b", "", FINDINGS[found.kind] ?? words(found.kind)),
    el("b", "", found.estimate && el("span", "soft", "about "), dollars(found.usd)),
    el("span", "soft wide", joined(about)),
    el("span", "wide fix", found.fix),
  );
}
