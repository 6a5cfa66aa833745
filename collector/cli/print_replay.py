"""A replay's results, for a person to read."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from ...regulator.decisions import KINDS
from .formatting import Record, counted, unknown_cost
from .print_sessions import print_decision, session_figures, session_table
from .print_spend import print_findings
from .tables import cell, console, indented


def print_replay(summary: Record, sessions: Iterable[Record], top: int) -> None:
    """The `top` sessions and decisions, what the telemetry lacks, and avoidable spend."""
    out = console()
    most_expensive: list[Record] = []
    shown: dict[str, list[tuple[str, Record]]] = {name: [] for name in KINDS}
    kinds: Counter[str] = Counter()
    count = 0
    for count, record in enumerate(sessions, 1):
        if count <= top:
            most_expensive.append(record)
        for decision in record["decisions"]:
            kinds[decision["kind"]] += 1
            if kinds[decision["kind"]] <= top:
                shown[decision["kind"]].append((record["id"], decision))
    if not count:
        out.print(f"No model or tool calls among {counted(summary['spans'], 'span')}.")
        if summary["unread"]:
            _print_gaps(out, summary)
        elif summary["spans"]:
            out.print("Those come from an instrumentor of the model's client. The guard makes no such spans.")
        return
    _print_sessions(out, most_expensive, count, summary["totals"])
    tally = ", ".join(f"{kinds[name]:,} {name}" for name in KINDS if kinds[name])
    out.print(Text.assemble(("\nDecisions: ", "bold"), tally or "none"))
    for session, decision in [found for group in shown.values() for found in group][:top]:
        print_decision(out, decision, session)
    if kinds.total() > top:
        out.print(f"  and {kinds.total() - top:,} more; see --top, --json or --html", style="dim")
    _print_gaps(out, summary)
    print_findings(out, summary["findings"], summary["totals"]["cost_usd"], top)


def _print_sessions(out: Console, most_expensive: list[Record], count: int, totals: Record) -> None:
    rows = session_table(most_expensive)
    if count > len(most_expensive):
        rows.add_row(f"and {count - len(most_expensive):,} more", style="dim")
    if count > 1:
        rows.add_section()
        rows.add_row(counted(count, "session"), "", "", *session_figures(totals), style="bold")
    out.print(rows)
    if left_out := unknown_cost(totals):
        out.print(left_out, style="yellow")


def _print_gaps(out: Console, summary: Record) -> None:
    dialects = ", ".join(f"{name} ({count:,})" for name, count in summary["dialects"].items())
    out.print(Text.assemble(("\nLibraries: ", "bold"), cell(dialects or "none")))
    out.print(Text.assemble(("Missing from the telemetry:", "bold"), "" if summary["gaps"] else " nothing"))
    for gap in summary["gaps"]:
        models = f" ({', '.join(summary['unpriced_models'])})" if gap["gap"] == "unpriced" else ""
        out.print(indented(cell(gap["what"] + models, "yellow")))
        for unread in summary["unread"] if gap["gap"] == "unread_usage" else ():
            where = f'Scope "{unread["scope"]}" ({unread["count"]:,}): {", ".join(unread["attributes"])}'
            out.print(indented(cell(where), 2))
        out.print(indented(cell(f"Fix: {gap['fix']}"), 2))
    if faults := ", ".join(f"{name} ({count:,})" for name, count in summary["faults"].items()):
        out.print(Text.assemble(("Malformed, and so ignored: ", "bold"), cell(faults)))
