// The first view: who spent what in a period, and who is spending now.
const PERIODS = {
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "last week": "Last week (UTC)",
  "this month": "This month (UTC)",
  "last month": "Last month (UTC)",
  all: "All time",
};

const period = () => (source.periods.includes(parameter("period")) ? parameter("period") : source.periods[0]);
const dimension = () => parameter("by") || "user";
const overviewOf = (...question) => !showsSessions() && question;
// A period that is still running has no end, so that its link also shows later sessions.
const periodFilter = ({ since, until }) => ({
  since: period() !== "all" && since,
  until: period().startsWith("last ") && until,
});

function tile(href, name, value, note, classes = "") {
  return link(href, `tile ${classes}`, el("span", "soft", name), el("b", "", value), el("span", "soft", note));
}

function showDimensions() {
  const choice = (name) =>
    Object.assign(link(changedAddress({ by: name }), "", name), { ariaCurrent: name === dimension() || null });
  put("dimensions", settings.answer.dimensions.map(choice));
}

function spenderRows(report, filter) {
  const [[name], most] = [report.by, Number(report.rows[0].cost_usd)];
  return report.rows.map((row) => {
    const value = row[name];
    // These two stand for many values, which no session has.
    const merged = (value === "other" && report.notes.length > 0) || (value === "forgotten" && name === "user");
    return link(
      toSessions({ ...filter, where: !merged && `${name}=${value ?? ""}` }),
      "spender model",
      el("bdi", value === null ? "name soft" : "name", value ?? `no ${name}`),
      meter(row.cost_usd / most),
      el("span", "soft calls", counted(row.llm_calls, "call")),
      el("span", "soft share", percent(row.cost_usd / report.totals.cost_usd || 0)),
      el("b", "", costOf(row)),
    );
  });
}

const spenders = feed({
  parts: ["spenders", "findings", "tile-spend", "tile-avoidable"],
  question: () => overviewOf(period(), dimension()),
  ask: (question, signal) => source.spend(...question, signal),
  draw(report) {
    const [{ totals, rows, findings, more_rows }, filter] = [report, periodFilter(report)];
    const avoidable = findings.reduce((sum, found) => sum + Number(found.usd), 0);
    const used = `${counted(totals.llm_calls, "call")} · ${compact(tokensOf(totals))} tokens`;
    put("tile-spend", tile(toSessions(filter), "Spend", costOf(totals), used));
    const share = avoidable ? `about ${percent(avoidable / totals.cost_usd)} of spend` : "nothing found";
    put("tile-avoidable", tile(toSessions({ ...filter, finding: "any" }), "Avoidable", dollars(avoidable), share));
    const notes = [
      more_rows > 0 && expanded.has("spenders") && `${count(more_rows)} more spent less.`,
      unknownCalls(totals) > 0 &&
        `A + marks a cost that leaves out calls with no price or no usage: at least ${count(unknownCalls(totals))}.`,
      report.notes,
    ];
    const nothing = source.live
      ? "Nothing was spent in this period. Spend appears here as spans arrive."
      : "These files hold no model calls.";
    const ranked = rows.length ? shortList("spenders", spenderRows(report, filter), 8) : notice(nothing);
    put(
      "spenders",
      ranked,
      nonEmpty(notes).map((note) => el("p", "note", note)),
    );
    const found = findings.map((each) => findingRow(each, filter));
    put(
      "findings",
      found.length ? shortList("findings", found, 3) : notice("No avoidable spend was found in this period."),
    );
  },
});

feed({
  parts: ["now", "tile-now"],
  after: spenders,
  question: () => overviewOf(dimension()),
  async ask([by], signal) {
    const [report, { now }] = await Promise.all([source.spend("15m", by, signal), source.settings(signal)]);
    return {
      report,
      perHour: dollars((3600e3 * report.totals.cost_usd) / (Date.parse(now) - Date.parse(report.since))),
    };
  },
  draw({ report, perHour }) {
    const [filter, spent, since] = [{ since: report.since }, costOf(report.totals), `since ${minute(report.since)}`];
    const name = source.live ? "Right now" : "At the end";
    const figure = source.live ? [[perHour, el("small", "", "/hour")], `${spent} ${since}`] : [spent, since];
    put("tile-now", tile(toSessions({ ...filter, sort: "recent" }), name, ...figure));
    put("now-title", name, el("span", "soft", `by ${report.by[0]}, ${since}`));
    put(
      "now",
      report.rows.length
        ? shortList("present spenders", spenderRows(report, filter), 3)
        : notice(`Nothing was spent ${since}.`),
    );
  },
});

for (const [name, text] of Object.entries(PERIODS))
  if (source.periods.includes(name)) byId("period").add(new Option(text, name));
byId("period").onchange = () => (location.hash = changedAddress({ period: byId("period").value }));
