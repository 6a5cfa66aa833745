// A decision follows the step that caused it. One caused by feedback or a check has only its time.
function placeDecisions({ steps, decisions }) {
  const placeOf = (decision) =>
    steps.findIndex((step) => step.span_id && step.span_id === decision.span_id && step.trace_id === decision.trace_id) + 1 ||
    steps.findLastIndex((step) => Date.parse(step.time) <= Date.parse(decision.time)) + 1;
  return decisions
    .map((decision) => ({ ...decision, place: placeOf(decision) }))
    .sort((a, b) => a.place - b.place)
    .map((mark, index) => ({ ...mark, number: index + 1 }));
}

function decisionCard({ kind, reason, suggestion, evidence, number }) {
  const facts = Object.entries(evidence ?? {}).map(([name, value]) => [name, [value].flat().join(", ")]);
  return el(
    "div",
    `decision ${tone(kind)}`,
    el("p", "", number && el("span", "number", number), el("strong", "", KINDS[kind] ?? kind), el("code", "", reason)),
    el("p", "", suggestion),
    facts.length > 0 && el("dl", "", figures(facts)),
  );
}

// The column at `named` holds a name, and the others figures.
function tableRow(tag, cells, named = 0) {
  return el("tr", "", cells.map((cell, column) => el(tag, column === named ? "name" : "", cell)));
}

function tableCard(title, headings, rows, named = 0) {
  const table = el("table", "", el("thead", "", tableRow("th", headings, named)), el("tbody", "", rows));
  return el("section", "card", el("h3", "", title), table);
}

function timeline(session, marks) {
  const totals = runningTotal(session, "usd");
  const earlier = Math.max(0, session.model_steps + session.tool_steps - session.steps.length);
  const headings = ["#", "Time", "Step", "Took", "Tokens in", "Tokens out", "Cost", "Total"];
  const least = Math.min(1, ...session.steps.map((step) => Number(step.cost_usd) || 1));
  const aligned = (usd) => `$${Number(usd).toFixed(2 - Math.floor(Math.log10(least)))}`;
  const whole = (content) => el("tr", "", fill(el("td", "whole", content), { colspan: headings.length }, []));
  const marksAt = (place) => marks.filter((mark) => mark.place === place).map((mark) => (mark.row = whole(decisionCard(mark))));
  const rows = marksAt(0);
  session.steps.forEach((step, index) => {
    const name = [
      el("span", `dot ${step.error ? "failed" : step.kind}`, step.name || `unnamed ${step.kind}`),
      step.error ? el("span", "badge stop", "error") : step.finish_reason && el("span", "badge", step.finish_reason),
    ];
    const unknown = !Number(step.cost_usd) && !step.error && unknownCalls(session.models[step.name] ?? session);
    const spend = step.kind === "model"
      ? [count(step.input_tokens), count(step.output_tokens), unknown ? "unknown" : aligned(step.cost_usd), aligned(totals[index + 1])]
      : ["", "", "", ""];
    const when = [earlier + index + 1, clock(Date.parse(step.time))].map((text) => el("span", "soft", text));
    const row = tableRow("td", [...when, name, duration(step.latency_ms), ...spend], 2);
    row.title = step.span_id ? `trace ${step.trace_id}, span ${step.span_id}` : "";
    rows.push(row, ...marksAt(index + 1));
  });
  const note = earlier > 0 && el("span", "soft", `${counted(earlier, "earlier step")} counted in the totals, but not kept`);
  const card = tableCard(["Timeline", note], headings, rows, 2);
  card.id = "timeline";
  return card;
}

function breakdowns({ models, tools }) {
  const modelRows = Object.entries(models).map(([name, used]) =>
    tableRow("td", [name || "unnamed", count(used.llm_calls), count(tokensOf(used)), dollars(used.cost_usd)]));
  const toolRows = Object.entries(tools).map(([name, used]) => tableRow("td", [name, count(used.calls), count(used.errors)]));
  return el(
    "div",
    "pair",
    modelRows.length > 0 && tableCard("Models", ["Model", "Calls", "Tokens", "Cost"], modelRows),
    toolRows.length > 0 && tableCard("Tools", ["Tool", "Calls", "Errors"], toolRows),
  );
}

function showSession(session) {
  const pane = byId("session");
  const marks = placeDecisions(session);
  const about = [
    session.user && `user ${session.user}`,
    session.service && `service ${session.service}`,
    !session.named && "a trace that names no session",
    moment(Date.parse(session.started)),
    `lasted ${duration(Date.parse(session.updated) - Date.parse(session.started))}`,
  ];
  const overview = el("section", "card", el("dl", "figures", figures([
    ["Cost", costOf(session)],
    ["Turns", count(session.turns)],
    ["Model calls", count(session.llm_calls)],
    ["Tool calls", count(session.tool_calls)],
    ["Tool errors", count(session.tool_errors), session.tool_errors && "stop"],
    ["Tokens in", count(session.input_tokens)],
    ["From cache", count(session.cache_read_tokens)],
    ["Tokens out", count(session.output_tokens)],
  ])));
  const parts = [
    el("div", "", el("h2", "", el("bdi", "", session.id), badge(session.state)), el("p", "soft", about.filter(Boolean).join(" · "))),
    session.state !== "continue" && decisionCard(session.standing),
    overview,
    timeline(session, marks),
    breakdowns(session),
  ];
  const scrolled = pane.scrollTop;
  pane.replaceChildren(...parts.filter(Boolean));
  overview.append(...chart(session, marks, Math.max(overview.clientWidth - 32, 280), (mark) => mark.row.scrollIntoView({ block: "center" })));
  if (unknownCalls(session)) {
    const calls = `${counted(session.unpriced_calls, "unpriced call")} and ${counted(session.unmetered_calls, "unmetered call")}`;
    overview.append(el("p", "soft", `The cost leaves out ${calls}, for which a USD budget is charged ${dollars(session.estimated_usd)}.`));
  }
  pane.scrollTop = scrolled;
}

const showNotice = (text) => byId("session").replaceChildren(el("p", "empty", text));
