// The sessions that are stopped now, on the first view.
const MOST_STOPPED = 50;

function stoppedRow(session) {
  const stop = standingStop(session);
  const since =
    Number(stop?.cost_since_usd) > 0 && el("span", "stop toned", `${dollars(stop.cost_since_usd)} spent since`);
  const about = joined([
    session.user,
    reasonOf(stop ?? session.standing),
    stop?.step > 0 && `step ${count(stop.step)}`,
    since,
  ]);
  return el(
    "div",
    "account",
    link(toSession(session.id), "name", el("b", "", el("bdi", "", session.id))),
    el("b", "share", costOf(session)),
    el("span", "soft", about),
    source.live && !session.standing.evidence.budget && sessionButton(session),
  );
}

feed({
  parts: ["stopped", "tile-stopped"],
  question: () => overviewOf(),
  ask: (_, signal) => source.sessions({ stopped: true, limit: MOST_STOPPED }, signal),
  draw({ sessions, matches, next_offset }) {
    const number = matches ? count(matches) : count(sessions.length) + (next_offset ? "+" : "");
    const note = `${sessions.length === 1 ? "session" : "sessions"} under a circuit break`;
    put(
      "tile-stopped",
      tile(toSessions({ filter: "stopped" }), "Stopped", number, note, sessions.length ? "stop" : ""),
    );
    const earlier = link(toSessions({ filter: "circuit_break" }), "", "See earlier stops");
    put(
      "stopped",
      sessions.length
        ? shortList("stopped sessions", sessions.map(stoppedRow), 3)
        : notice("No session is stopped. ", earlier),
    );
  },
});
