// The list of sessions, with its search and filters. The source does the searching.
const ROWS = 100;
const TYPING_PAUSE = 200;
const wide = matchMedia("(min-width: 821px)");

function listQuery() {
  const query = Object.fromEntries(LIST_PARAMETERS.map((name) => [name, parameter(name)]));
  const { filter, ...rest } = query;
  const state = filter === "stopped" ? { stopped: true } : { decision: filter };
  return {
    ...rest,
    ...state,
    where: address().getAll("where"),
    offset: Math.max(0, parseInt(query.offset) || 0),
    limit: ROWS,
  };
}

function sessionRow(session) {
  const about = joined([session.user, session.service, counted(session.llm_calls, "call")]);
  const parts = [
    el("b", "", el("bdi", "", session.id)),
    el("b", "", costOf(session)),
    el("span", "soft", about),
    sessionBadge(session),
  ];
  const row = link(changedAddress({ view: "sessions", session: session.id }), "", parts);
  return el("li", "", Object.assign(row, { ariaCurrent: session.id === parameter("session") || null }));
}

function pager({ sessions, matches, complete = true, next_offset }) {
  const { offset } = listQuery();
  const total = matches ?? (next_offset ? null : offset + sessions.length);
  const range = `${count(offset + 1)} to ${count(offset + sessions.length)}`;
  const shown =
    offset || next_offset ? (total ? `${range} of ${count(total)}` : range) : counted(sessions.length, "session");
  return el(
    "p",
    "pager",
    offset > 0 && link(changedAddress({ offset: Math.max(0, offset - ROWS) }), "", "Previous"),
    el(
      "span",
      "",
      sessions.length ? shown : "No session matches.",
      !complete && " The cheapest sessions were not searched.",
    ),
    next_offset && link(changedAddress({ offset: next_offset }), "", "Next"),
  );
}

const sessionList = feed({
  parts: ["sessions"],
  costly: true,
  question: () => showsSessions() && listQuery(),
  ask: (query, signal) => source.sessions(query, signal),
  draw(page) {
    put("sessions", el("ol", "", page.sessions.map(sessionRow)), pager(page));
    if (wide.matches && !parameter("session") && page.sessions.length)
      replaceAddress({ view: "sessions", session: page.sessions[0].id });
  },
});

// Each filter that a link from the first view has set, with a way to drop it.
function showChips() {
  const { where, finding, budget, key, since, until } = listQuery();
  const time = (text) => (Number.isNaN(Date.parse(text)) ? text : dayAndTime(text));
  const chip = (text, without) =>
    Object.assign(link(changedAddress({ ...without, view: "sessions", offset: 0 }), "chip", text), {
      ariaLabel: `Remove the filter: ${text}`,
    });
  const named = (pair) =>
    pair.replace(/^(.*?)=(.*)$/s, (_, name, value) => (value ? `${name} ${value}` : `no ${name}`));
  put(
    "chips",
    where.map((pair) => chip(named(pair), { where: where.filter((other) => other !== pair) })),
    finding && chip(finding === "any" ? "avoidable spend" : words(finding), { finding: "" }),
    budget && chip(`${key} in ${budget}`, { budget: "", key: "" }),
    since && chip(`since ${time(since)}`, { since: "" }),
    until && chip(`until ${time(until)}`, { until: "" }),
  );
}

const FILTERS = {
  "": "All sessions",
  stopped: "Stopped now",
  ...KINDS,
  circuit_break: "Stopped at any time",
  none: "No decision",
};
for (const [kind, name] of Object.entries(FILTERS)) byId("filter").add(new Option(name, kind));

for (const name of ["q", "filter", "sort"]) {
  byId(name).oninput = () => {
    sessionList.hold = Date.now() + TYPING_PAUSE;
    setTimeout(updateFeeds, TYPING_PAUSE + 5);
    replaceAddress({ view: "sessions", [name]: byId(name).value, offset: 0 });
  };
}
byId("skip").onclick = () => byId("session").focus();
