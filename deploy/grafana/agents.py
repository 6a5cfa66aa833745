"""What was stopped, and why."""

from panels import ANY, SHARE, SMALL_SHARE, bars, board, lines, number
from queries import mean, quantile, rate, total
from spanbrake.semconv import metrics as m

BREAK = 'kind="circuit_break"'

# No series of errors exists until the first one.
failed_share = f"({total(m.CALL_ERRORS)} or 0 * {total(m.CALLS)}) / {total(m.CALLS)}"

ROWS = {
    "At a glance": [
        number(
            "Circuit breaks",
            "Breaks in the time range.",
            "short",
            f"round({total(m.DECISIONS, BREAK)})",
            ANY,
            width=6,
        ),
        number("Model calls", "Calls in the time range.", "short", f"round({total(m.CALLS)})", width=6),
        number(
            "Failed model calls",
            "Share of calls that ended in an error.",
            SHARE,
            failed_share,
            SMALL_SHARE,
            width=6,
        ),
        number(
            "Failed tool calls",
            "Share of tool calls that ended in an error.",
            SHARE,
            f"{total(m.TOOL_ERRORS)} / {total(m.TOOL_CALLS)}",
            ("green", 0.1, "orange", 0.25, "red"),
            width=6,
        ),
    ],
    "What was stopped, and why": [
        bars(
            "Breaks by reason",
            "Circuit breaks in the time range.",
            "short",
            "{{service}}: {{reason}}",
            f"sort_desc(round({total(m.DECISIONS, BREAK, by='service, reason')}) > 0)",
            ANY,
        ).no_value("None"),
        bars(
            "Looping tools",
            "Warnings and breaks for repeating each tool, or its failure.",
            "short",
            "{{service}}: {{tool}}",
            f"sort_desc(topk(10, round({total(m.TOOL_LOOPS, by='service, tool')}) > 0))",
            ("orange",),
        ).no_value("None"),
        lines(
            "Decisions per minute",
            "Warnings rise before breaks do.",
            "short",
            {"{{kind}}": f"60 * {rate(m.DECISIONS, by='kind')}"},
            stacked=True,
            width=8,
        ),
    ],
    "Models": [
        lines(
            "Calls per second",
            "Each call counts once, however often it is reported.",
            "reqps",
            {"{{model}}": rate(m.CALLS, by="model")},
            stacked=True,
            width=8,
        ),
        lines(
            "Latency",
            "Median and 95th percentile of a call's duration.",
            "s",
            {
                "{{model}} p50": quantile(0.5, m.CALL_DURATION, "model"),
                "{{model}} p95": quantile(0.95, m.CALL_DURATION, "model"),
            },
            width=8,
        ),
        lines(
            "Errors per minute",
            "Failed calls by their kind of error.",
            "short",
            {"{{model}}: {{error}}": f"60 * {rate(m.CALL_ERRORS, by='model, error')}"},
            width=8,
        ),
    ],
    "Tools": [
        lines(
            "Tool calls per minute",
            "The ten busiest tools.",
            "short",
            {"{{tool}}": f"topk(10, 60 * {rate(m.TOOL_CALLS, by='tool')})"},
        ),
        lines(
            "Tool failure rate",
            "Share of each tool's calls that failed.",
            SHARE,
            {"{{tool}}": f"topk(10, {rate(m.TOOL_ERRORS, by='tool')} / {rate(m.TOOL_CALLS, by='tool')})"},
            ("green", 0.25, "red"),
        ),
    ],
    "Answers": [
        lines(
            "Drift",
            "Mean drift score of final answers; lower is better. Needs content capture.",
            SHARE,
            {"{{service}}": mean(m.DRIFT, "service")},
            width=8,
        ).max(1),
        lines(
            "Quality",
            "Mean of evaluators' scores; higher is better.",
            SHARE,
            {"{{service}}": mean(m.QUALITY, "service")},
            width=8,
        ).max(1),
        lines(
            "Confidence",
            "Mean confidence of answers; higher is better. Needs logprobs.",
            SHARE,
            {"{{service}}": mean(m.CONFIDENCE, "service")},
            width=8,
        ).max(1),
    ],
}

BOARD = board("spanbrake-agents", "Agent health", __doc__, ROWS)
