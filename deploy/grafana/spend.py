"""Who is burning money, and how much is left."""

from panels import ANY, SHARE, SMALL_SHARE, bars, board, lines, listing, number
from queries import rate, series, shared, total
from spanbrake.semconv import metrics as m

USD = "currencyUSD"
FULLNESS = ("green", 0.8, "orange", 1, "red")
BUDGET = "budget, key"
BUDGET_NAME = "{{budget}}: {{key}}"
AGENT = "service, agent"
AGENT_NAME = "{{service}}: {{agent}}"

# A cap of zero has no share.
budget_used = f"max by ({BUDGET}) ({series(m.BUDGET_SPENT)} / ({series(m.BUDGET_LIMIT)} > 0))"
stopped = shared(m.STOPPED, "reason")

ROWS = {
    "At a glance": [
        number(
            "Spend",
            "Cost of calls with a known price in the time range. Prometheus extrapolates "
            "slightly; the ledger is exact.",
            USD,
            total(m.COST),
        ),
        number(
            "Burn rate per hour", "What an hour costs at the present rate.", USD, f"3600 * {rate(m.COST)}"
        ),
        number(
            "Sessions stopped now",
            "Sessions under a circuit break, in all services.",
            "short",
            f"sum({stopped})",
            ANY,
        ),
        number(
            "Fullest budget", "The largest share spent of any cap.", SHARE, f"max({budget_used})", FULLNESS
        ),
        number(
            "Saved by the cache",
            "What cache reads would have cost on top at the full input price.",
            USD,
            total(m.SAVED),
            ("green",),
        ),
        number(
            "Unpriced share",
            "Calls to models with no known price. Spend leaves them out; add them under `prices`.",
            SHARE,
            f"{total(m.UNPRICED)} / {total(m.CALLS)}",
            SMALL_SHARE,
        ),
    ],
    "Who is spending, and what was stopped": [
        listing(
            "Most expensive sessions",
            "Cost so far of the most expensive sessions that the store still holds. The "
            "sidecar's own page tells each one's story.",
            USD,
            "cost",
            shared(m.TOP_SPENDERS, "session, user, service, state"),
            width=10,
        ),
        bars(
            "Spend by service",
            "Cost in the time range.",
            USD,
            "{{service}}",
            f"sort_desc(topk(10, {total(m.COST, by='service')}))",
            width=6,
        ),
        bars(
            "Stopped now, by reason",
            "Sessions under a circuit break, in all services.",
            "short",
            "{{reason}}",
            stopped,
            ANY,
        ),
        lines(
            "Burn rate by model",
            "Cost per hour.",
            USD,
            {"{{provider}} {{model}}": f"3600 * {rate(m.COST, by='provider, model')}"},
            stacked=True,
            width=8,
        ),
        lines(
            "Burn rate by token type",
            "Cost per hour. The types do not overlap.",
            USD,
            {"{{type}}": f"3600 * {rate(m.COST, by='type')}"},
            stacked=True,
            width=8,
        ),
        lines(
            "Tokens per second",
            "`input` leaves out the cache, and `output` leaves out reasoning.",
            "short",
            {"{{type}}": rate(m.TOKENS, by="type")},
            stacked=True,
            width=8,
        ),
    ],
    "Agents, and what was avoidable": [
        bars(
            "Spend by agent",
            "Cost in the time range, for all models. `unknown` stands for calls under no named agent.",
            USD,
            AGENT_NAME,
            f"sort_desc(topk(10, {total(m.AGENT_COST, by=AGENT)} > 0))",
        ),
        lines(
            "Cache rate by agent",
            "The share of input tokens that were read from the cache, for all models. It is 0 "
            "where the spans have no cache figures.",
            SHARE,
            {AGENT_NAME: f"{rate(m.AGENT_CACHE_READ, by=AGENT)} / {rate(m.AGENT_INPUT, by=AGENT)}"},
            width=8,
        ).max(1),
        bars(
            "Avoidable spend by cause",
            "An estimate for the time range, for all models. `spanbrake report` names the agent, "
            "an example session and the fix.",
            USD,
            "{{kind}}",
            f"sort_desc({total(m.AVOIDABLE, by='kind')} > 0)",
            ("orange",),
        ),
    ],
    "Budgets": [
        bars(
            "Budget used",
            "Share of each cap that is spent in the current window. `fullest` stands for "
            "the session or user nearest its cap.",
            SHARE,
            BUDGET_NAME,
            f"sort_desc({budget_used})",
            FULLNESS,
        ).max(1),
        bars(
            "Time to exhaustion",
            "At the burn rate of about the last quarter of an hour.",
            "s",
            BUDGET_NAME,
            f"sort({shared(m.BUDGET_TIME_LEFT, BUDGET, fold='min')})",
            ("red", 3600, "orange", 86400, "green"),
        ),
        listing(
            "Remaining",
            "What each budget can still spend, in its own unit.",
            "short",
            "remaining",
            shared(m.BUDGET_REMAINING, f"{BUDGET}, unit", fold="min"),
            width=8,
        ),
    ],
    "What spend leaves out": [
        lines(
            "Calls with a gap",
            "Unpriced: no known price. Unmetered: no usage. Unattributed: no user yet.",
            SHARE,
            {
                "unpriced": f"{rate(m.UNPRICED)} / {rate(m.CALLS)}",
                "unmetered": f"{rate(m.UNMETERED)} / {rate(m.CALLS)}",
                "unattributed": f"clamp_min(1 - {rate(m.ATTRIBUTED)} / {rate(m.CALLS)}, 0)",
            },
            SMALL_SHARE,
        ),
        bars(
            "Estimates charged to budgets",
            "The cautious stand-in for unpriced and unmetered calls.",
            USD,
            "{{model}}",
            f"sort_desc(topk(10, {total(m.ESTIMATED, by='model')} > 0))",
            ("orange",),
            width=12,
        ),
    ],
}

BOARD = board("spanbrake-spend", "Spend and budgets", __doc__, ROWS)
