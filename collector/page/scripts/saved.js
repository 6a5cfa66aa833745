// The page's source when it is a file: the replay's answers, searched as the sidecar would search them.
const saved = JSON.parse(byId("report").textContent);

const ORDERS = {
  cost: (session) => -session.cost_usd,
  cheap: (session) => Number(session.cost_usd),
  tokens: (session) => -tokensOf(session),
  calls: (session) => -session.llm_calls,
  recent: (session) => -Date.parse(session.updated),
};
const decisionsOf = (session) => [...session.decisions, ...session.stops];
const hasTrace = (session, id) => session.steps.some((step) => step.trace_id === id.toLowerCase());

function hasNames(session, where) {
  const wanted = where.map((pair) => pair.split(/=(.*)/s));
  const has = (names, name, value) =>
    name === "model" ? Object.hasOwn(session.models, value) : (names[name] ?? "") === value;
  return session.callers.some((names) => wanted.every(([name, value]) => has(names, name, value)));
}

function passes(session, { where = [], stopped, decision, finding, budget, key, since, until }) {
  const kinds = decisionsOf(session).map((each) => each.kind);
  return (
    (!stopped || session.stopped) &&
    (!decision || (kinds.length ? kinds : ["none"]).includes(decision)) &&
    (!finding || session.findings.some((each) => [each.kind, "any"].includes(finding))) &&
    (!budget || new Map(Object.entries(session.budget_keys)).get(budget)?.includes(key)) &&
    !(Date.parse(session.updated) < Date.parse(since) || Date.parse(session.started) >= Date.parse(until)) &&
    hasNames(session, where)
  );
}

// 0 for the session's id, 1 for the whole of another name, 2 for a part of one, and 3 for no match.
function matchDistance(session, text) {
  if (!text || session.id.toLowerCase() === text || hasTrace(session, text)) return 0;
  const reasons = decisionsOf(session).map((decision) => decision.reason);
  const names = [
    session.id,
    session.callers.map(Object.values),
    Object.keys(session.models),
    Object.keys(session.tools),
    reasons,
  ];
  const words = names.flat(2).map((word) => word.toLowerCase());
  return words.includes(text) ? 1 : words.some((word) => word.includes(text)) ? 2 : 3;
}

function search(query) {
  const [text, rank, offset] = [
    (query.q ?? "").trim().toLowerCase(),
    ORDERS[query.sort] ?? ORDERS.cost,
    query.offset ?? 0,
  ];
  const found = saved.sessions
    .filter((session) => passes(session, query))
    .map((session) => ({ session, distance: matchDistance(session, text), rank: rank(session) }))
    .filter(({ distance }) => distance < 3)
    .sort((a, b) => a.distance - b.distance || a.rank - b.rank);
  const end = offset + query.limit;
  const sessions = found.slice(offset, end).map(({ session }) => session);
  return { sessions, matches: found.length, complete: !saved.left_out, next_offset: end < found.length ? end : null };
}

const leftOut = saved.left_out ? `, less ${counted(saved.left_out, "cheaper session")}` : "";
const source = {
  live: false,
  status: `Replay of ${counted(saved.spans, "span")}${leftOut}`,
  periods: Object.keys(saved.spend).filter((period) => period !== "15m"),
  settings: async () => saved.settings,
  spend: async (period, by) => saved.spend[period][by] ?? Promise.reject(new Error(`the file has no spend by "${by}"`)),
  trend: async (period) => saved.spend[period].hour ?? saved.spend[period].day,
  budgets: async () => saved.budgets,
  sessions: async (query) => search(query),
  session: async (id) =>
    saved.sessions.find((each) => each.id === id) ?? saved.sessions.find((each) => hasTrace(each, id)) ?? null,
};
