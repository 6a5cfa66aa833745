"""Whether everything is counted and forwarded."""

from panels import ANY, SHARE, bars, board, lines, number
from queries import quantile, rate, series, total
from spanbrake.semconv import metrics as m

ROWS = {
    "At a glance": [
        number(
            "Replicas without a store",
            "Replicas whose store did not answer the latest collection.",
            "short",
            f"sum(1 - {series(m.STORE_UP)})",
            ANY,
        ),
        number(
            "Queue used",
            "The fullest queue. When it is full, senders are told to retry.",
            SHARE,
            f"max({series(m.QUEUE_SIZE)} / {series(m.QUEUE_CAPACITY)})",
            ("green", 0.5, "orange", 0.8, "red"),
        ),
        number(
            "Rejected by the backend",
            "Items that became dead letters, or were rejected in a partial success.",
            "short",
            f"round({total(m.REJECTED)})",
            ANY,
        ),
        number(
            "Not counted",
            "Spans and logs that a processor had to drop.",
            "short",
            f"round({total(m.DROPPED)})",
            ANY,
        ),
        number(
            "Internal errors",
            "Faults that spanbrake contained. Its log has the first of each kind.",
            "short",
            f"round({total(m.INTERNAL_ERRORS)})",
            ANY,
        ),
        number(
            "Failed reloads",
            "After one, the old config is still in force.",
            "short",
            f"""round({total(m.CONFIG_RELOADS, 'result="failed"')})""",
            ANY,
        ),
    ],
    "In": [
        lines(
            "Received per second",
            "What the sidecar acknowledged.",
            "short",
            {"{{signal}}": rate(m.RECEIVED, by="signal")},
            stacked=True,
            width=8,
        ),
        lines(
            "Time to acknowledge",
            "Includes the ledger's commit and the hand-over to the backend or queue.",
            "s",
            {
                "{{signal}} p50": quantile(0.5, m.INGEST_DURATION, "signal"),
                "{{signal}} p99": quantile(0.99, m.INGEST_DURATION, "signal"),
            },
            ("green", 1, "red"),
            width=8,
        ),
        lines(
            "Trouble per minute",
            "Refused requests by reason, and store operations and webhooks that failed.",
            "short",
            {
                "refused: {{reason}}": f"60 * {rate(m.REFUSED, by='reason')}",
                "store errors": f"60 * {rate(m.STORE_ERRORS)}",
                "webhook failures": f"60 * {rate(m.WEBHOOK_FAILURES)}",
            },
            width=8,
        ),
    ],
    "Out": [
        lines(
            "Forwarded per second",
            "Items delivered and rejected, and deliveries that were retried.",
            "short",
            {"sent": rate(m.FORWARDED), "rejected": rate(m.REJECTED), "retries": rate(m.RETRIED)},
            width=8,
        ),
        lines(
            "Queue on disk",
            "What waits for the backend.",
            "bytes",
            {"{{instance}}": series(m.QUEUE_SIZE)},
            width=8,
        ),
        lines(
            "Oldest queued request",
            "How far the backend lags.",
            "s",
            {"{{instance}}": series(m.QUEUE_AGE)},
            ("green", 300, "red"),
            width=8,
        ),
        lines(
            "Dead letters",
            "What the backend would not take. `spanbrake queue list` shows why.",
            "bytes",
            {"{{instance}}": series(m.DEAD_LETTERS_SIZE)},
            width=8,
        ),
        lines(
            "Queues left behind",
            "What stopped sidecars left on disk. `spanbrake queue send` sends it.",
            "bytes",
            {"{{instance}}": series(m.QUEUE_LEFT_BEHIND)},
            width=8,
        ),
        lines(
            "Lost per minute",
            "Items that will never be sent. The sidecar's log says why.",
            "short",
            {"{{signal}}": f"60 * {rate(m.LOST, by='signal')}"},
            width=8,
        ),
    ],
    "What the telemetry holds": [
        bars(
            "Dialects",
            "GenAI spans and logs by the convention that they follow.",
            "short",
            "{{dialect}}",
            f"sort_desc(round({total(m.READ, by='dialect')}))",
        ),
        bars(
            "Gaps",
            "What spans leave out. `spanbrake replay` gives the fix for each.",
            "short",
            "{{gap}}",
            f"sort_desc(round({total(m.GAPS, by='gap')}))",
            ("orange",),
        ).no_value("None"),
        bars(
            "Malformed fields",
            "Each was ignored; the rest of its span still counted.",
            "short",
            "{{field}}",
            f"sort_desc(round({total(m.MALFORMED, by='field')}))",
            ("orange",),
        ).no_value("None"),
        lines(
            "Counted per second",
            "Model calls that reached the ledger. A fall here while Received holds "
            "up means that spans are no longer understood.",
            "reqps",
            {"{{service}}": rate(m.CALLS, by="service")},
            stacked=True,
            width=16,
        ),
        bars(
            "Usage that is not read",
            "Spans and logs that seem to hold token counts in no known dialect, by the library that "
            "made them. Their spend is not counted until you map their attributes under `emitters`.",
            "short",
            "{{scope}}",
            f"sort_desc(round({total(m.UNREAD, by='scope')}))",
            ("red",),
        ).no_value("None"),
    ],
}

BOARD = board("spanbrake-itself", "spanbrake itself", __doc__, ROWS)
