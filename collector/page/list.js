const ROWS = 100;
const ORDERS = {
  cost: (entry) => entry.cost,
  cheap: (entry) => -entry.cost,
  tokens: (entry) => tokensOf(entry.session),
  calls: (entry) => entry.session.llm_calls,
  recent: (entry) => entry.updated,
};
const list = { entries: [], drawn: ROWS, matches: 0, partial: false, current: null };

const linkTo = (id) => `#${new URLSearchParams({ session: id })}`;

function setSessions(sessions, totals, partial) {
  list.partial = partial;
  list.entries = sessions.map((session) => {
    const kinds = new Set([session.state, ...session.decisions.map((decision) => decision.kind)]);
    if (kinds.size > 1) kinds.delete("continue");
    if (stops(session.state)) kinds.add("stopped");
    const reasons = session.decisions.map((decision) => decision.reason);
    const words = [session.id, session.user, session.service, ...Object.keys(session.models), ...Object.keys(session.tools), ...reasons];
    return { session, kinds, words: words.join("\n").toLowerCase(), cost: Number(session.cost_usd), updated: Date.parse(session.updated) };
  });
  const having = (kind) => list.entries.filter((entry) => entry.kinds.has(kind)).length;
  byId("totals").replaceChildren(...figures([
    ["Spend", costOf(totals)],
    ["Sessions", count(sessions.length) + (partial ? "+" : "")],
    ["Stopped", count(having("stopped")), having("stopped") && "stop"],
    ["Model calls", count(totals.llm_calls)],
    ["Tokens", compact(tokensOf(totals))],
  ]));
  // Options are changed in place, since replacing them would close the menu under the user's pointer.
  const filter = byId("filter");
  Object.entries({ "": "All sessions", stopped: "Stopped now", ...KINDS, continue: "No decision" }).forEach(([kind, name], place) => {
    const option = filter.options[place] ?? filter.appendChild(new Option("", kind));
    const found = kind ? having(kind) : sessions.length;
    option.text = `${name} (${count(found)})`;
    option.hidden = Boolean(kind) && !found;
  });
  drawList();
}

function sessionRow({ session, kinds }) {
  const past = Object.keys(KINDS).find((kind) => kinds.has(kind) && kind !== "continue");
  const flag = session.state !== "continue" ? badge(session.state) : el("span", past && "badge", past && `Earlier: ${KINDS[past].toLowerCase()}`);
  const about = [session.user, session.service, counted(session.llm_calls, "call")].filter(Boolean).join(" · ");
  const link = el("a", "", el("b", "", session.id), el("b", "", costOf(session)), el("span", "soft", about), flag);
  link.href = linkTo(session.id);
  if (session.id === list.current) link.ariaCurrent = "true";
  return el("li", "", link);
}

function drawList() {
  const typed = byId("search").value.trim();
  const [query, kind, order] = [typed.toLowerCase(), byId("filter").value, ORDERS[byId("sort").value]];
  const matches = list.entries.filter((entry) => (!kind || entry.kinds.has(kind)) && entry.words.includes(query));
  matches.sort((a, b) => order(b) - order(a));
  list.matches = matches.length;
  const focused = document.activeElement?.closest("#sessions a")?.href;
  byId("sessions").replaceChildren(...matches.slice(0, list.drawn).map(sessionRow));
  if (focused) [...byId("sessions").querySelectorAll("a")].find((link) => link.href === focused)?.focus({ preventScroll: true });
  const shown = `${count(Math.min(list.drawn, matches.length))} of ${counted(matches.length, "session")}`;
  byId("more").replaceChildren(matches.length ? shown : "No session matches.");
  if (list.partial && typed && !report) {
    byId("more").append(" Not every session is listed. ", fill(el("a", "", "Open this id"), { href: linkTo(typed) }, []));
  }
}

for (const control of ["search", "filter", "sort"]) {
  byId(control).addEventListener("input", () => {
    list.drawn = ROWS;
    byId("scroller").scrollTop = 0;
    drawList();
  });
}

// Rows are added as the end comes into view, so the page holds few however many sessions there are.
new IntersectionObserver(([end]) => {
  if (end.isIntersecting && list.drawn < list.matches) {
    list.drawn += ROWS;
    drawList();
  }
}, { root: byId("scroller"), rootMargin: "400px" }).observe(byId("more"));
