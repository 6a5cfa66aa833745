// One session: how it stands, its figures, its traces and its steps.

// Several breaks can stand at once, and the session has been stopped since the earliest.
const standingStop = ({ stops }) => stops.find((stop) => stop.stands);

function stateCards(session) {
  const { stopped, standing, stops } = session;
  const stop = stopped ? standingStop(session) : stops.at(-1);
  const same = stop?.reason === standing.reason && stop.evidence.budget === standing.evidence.budget;
  if (stopped)
    return [stop && decisionCard(same ? standing : stop, stopFigures(stop)), !same && decisionCard(standing)];
  const past = stop && decisionCard({ ...stop, when: "It has since ended." }, stopFigures(stop));
  if (standing.kind !== "circuit_break") return [past, standing.kind !== "continue" && decisionCard(standing)];
  const full = `Other sessions have since filled the budget "${standing.evidence.budget}", so a new call here would be refused.`;
  return [past, el("p", "decision aside", full)];
}

function traceRow([id, [step]], _, all) {
  const [text, url] = [el("code", "", id), traceUrl(id, step.span_id)];
  const copy = button("Copy", `Copy trace id ${id}`, () => {
    // Unlike navigator.clipboard, this also works on a page that is served without TLS.
    getSelection().selectAllChildren(text);
    if (document.execCommand("copy")) copy.textContent = "Copied";
  });
  return el(
    "p",
    "trace",
    el("span", "soft", all.length > 1 ? `Trace at step ${count(step.number)}` : "Trace"),
    text,
    copy,
    url && outsideLink(url, "Open the trace"),
  );
}

function sessionHeading(session) {
  const names = new Map(
    session.callers.flatMap(Object.entries).map(([name, value]) => [`${name}=${value}`, [name, value]]),
  );
  const about = joined([
    [...names]
      .slice(0, 8)
      .map(([where, [name, value]]) =>
        el("span", "", `${name} `, link(toSessions({ where }), "", el("bdi", "", value))),
      ),
    !session.named && "a trace that names no session",
    moment(session.started),
    `lasted ${duration(Date.parse(session.updated) - Date.parse(session.started))}`,
  ]);
  const traces = [
    ...Map.groupBy(
      session.steps.filter((step) => step.span_id),
      (step) => step.trace_id,
    ),
  ].reverse();
  return el(
    "div",
    "",
    el(
      "div",
      "heading",
      el("h2", "", el("bdi", "", session.id), sessionBadge(session)),
      source.live && sessionButton(session),
    ),
    el("p", "soft", about),
    shortList("traces", traces.map(traceRow), 1),
  );
}

function breakdowns({ models, tools, budgets = [], findings }) {
  const modelRows = Object.entries(models).map(([name, used]) =>
    tableRow("td", [name || "unnamed", count(used.llm_calls), count(tokensOf(used)), costOf(used)]),
  );
  const toolRows = Object.entries(tools).map(([name, used]) =>
    tableRow("td", [name, count(used.calls), count(used.errors)]),
  );
  const card = (title, rows) => rows.length > 0 && el("section", "card", el("h3", "", title), rows);
  const accounts = budgets.map((state) =>
    budgetRow(state, state.per === "session" ? state.budget : `${state.key} in ${state.budget}`),
  );
  return {
    budgets: accounts.length > 0 && el("section", "card", el("h3", "", "Budgets"), el("div", "pair", accounts)),
    rest: el(
      "div",
      "pair",
      modelRows.length > 0 && tableCard("Models", ["Model", "Calls", "Tokens", "Cost"], modelRows),
      toolRows.length > 0 && tableCard("Tools", ["Tool", "Calls", "Errors"], toolRows),
      card(
        "Avoidable spend",
        findings.map((found) => findingRow(found, {})),
      ),
    ),
  };
}

const backToList = () => link(changedAddress({ view: "sessions", session: "" }), "back", "All sessions");

function showSession(session) {
  const [pane, marks, { budgets, rest }] = [byId("session"), marksOf(session), breakdowns(session)];
  const totals = el(
    "section",
    "card",
    el(
      "dl",
      "figures",
      figures([
        ["Cost", costOf(session)],
        ["Turns", count(session.turns)],
        ["Model calls", count(session.llm_calls)],
        ["Tool calls", count(session.tool_calls)],
        ["Tool errors", count(session.tool_errors), session.tool_errors && "stop"],
        ["Tokens in", count(session.input_tokens)],
        ["From cache", count(session.cache_read_tokens)],
        ["Tokens out", count(session.output_tokens)],
      ]),
    ),
  );
  const scrolled = pane.scrollTop;
  const [steps, overBudget] = [timeline(session, marks), session.standing.evidence.budget];
  put(
    "session",
    backToList(),
    sessionHeading(session),
    stateCards(session),
    totals,
    overBudget ? [budgets, steps] : [steps, budgets],
    rest,
  );
  totals.append(...sessionChart(session, marks, Math.max(totals.firstChild.clientWidth, 240)));
  if (unknownCalls(session)) {
    const calls = `${counted(session.unpriced_calls, "call")} with no known price and ${counted(session.unmetered_calls, "call")} with no token counts`;
    const overlap = session.unpriced_calls && session.unmetered_calls ? " (a call can be both)" : "";
    totals.append(
      el(
        "p",
        "note",
        `The cost leaves out ${calls}${overlap}, for which a USD budget is charged ${dollars(session.estimated_usd)}.`,
      ),
    );
  }
  pane.scrollTop = scrolled;
}

feed({
  parts: ["session"],
  after: settings,
  question: () => showsSessions() && [parameter("session")],
  ask: async ([id], signal) => id && source.session(id, signal),
  draw(session) {
    const id = parameter("session");
    if (!id) put("session", notice("Choose a session from the list."));
    else if (!session) put("session", backToList(), notice(`There is no session or trace "${id}" here.`));
    else if (session.id !== id) replaceAddress({ session: session.id });
    else showSession(session);
  },
});
