// How full each budget's keys are.
const NEARLY_FULL = 0.8;
const isRolling = ({ window }) => /^\d/.test(window ?? "");

function budgetRow(state, name = state.key) {
  const { budget, key, unit } = state;
  const share = Number(state.limit) ? state.spent / state.limit : 1;
  const level = share >= 1 ? "stop" : share >= NEARLY_FULL ? "warn" : "model";
  const notes = joined([
    `${amount(state.spent, unit)} of ${amount(state.limit, unit)}`,
    Number(state.credit) > 0 && `with ${amount(state.credit, unit)} credit`,
    Number(state.reserved) > 0 && `${amount(state.reserved, unit)} reserved`,
    Number(state.estimated) > 0 && `${amount(state.estimated, unit)} estimated`,
    state.limit_is_set && "own limit",
  ]);
  return el(
    "div",
    `account ${level}`,
    link(state.per === "session" ? toSession(key) : toSessions({ budget, key }), "name", el("bdi", "", name)),
    el("b", "share", percent(share)),
    meter(share),
    el("span", "soft", notes),
    el("span", "buttons", source.live && budgetButtons(state)),
  );
}

function budgetTerms(state) {
  const { per, window, shadow, resets_at } = state;
  const rolling = isRolling(state);
  return joined([
    per === "global" ? "for everything" : `per ${per}`,
    rolling ? `in any ${window}` : resets_at && `resets ${dayAndTime(resets_at)}`,
    shadow && "shadow mode, which stops nothing",
  ]);
}

feed({
  parts: ["budgets"],
  question: () => !showsSessions(),
  ask: (_, signal) => source.budgets(signal),
  draw(budgets) {
    const groups = [...Map.groupBy(budgets, (state) => state.budget)].map(([name, states]) =>
      el(
        "div",
        "budget",
        el("h4", "", el("bdi", "", name), el("span", "soft", budgetTerms(states[0]))),
        shortList(
          `keys of ${name}`,
          states.map((state) => budgetRow(state)),
          2,
        ),
      ),
    );
    put("budgets", groups.length ? groups : notice("No budget is set, or none has spend in its window."));
  },
});
