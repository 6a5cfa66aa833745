"""A replay's results, for a person to read."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...regulator.decisions import KINDS
from .formatting import counted, dollars, unknown_cost
from .print_spend import print_findings
from .tables import cell, console, indented, kind, table

Record = dict[str, Any]


def print_report(summary: Record, sessions: Iterable[Record], top: int) -> None:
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


def session_table(records: list[Record]) -> Table:
    rows = table("Session", "User", "State", "Turns>", "Calls>", "Tools>", "Errors>", "Tokens>", "Cost>")
    for record in records:
        rows.add_row(cell(record["id"]), cell(record["user"] or ""), kind(record["state"]), *_figures(record))
    return rows


def _print_sessions(out: Console, most_expensive: list[Record], count: int, totals: Record) -> None:
    rows = session_table(most_expensive)
    if count > len(most_expensive):
        rows.add_row(f"and {count - len(most_expensive):,} more", style="dim")
    if count > 1:
        rows.add_section()
        rows.add_row(counted(count, "session"), "", "", *_figures(totals), style="bold")
    out.print(rows)
    if left_out := unknown_cost(totals):
        out.print(left_out, style="yellow")


def _figures(record: Record) -> list[str]:
    counts = [record[key] for key in ("turns", "llm_calls", "tool_calls", "tool_errors")]
    counts.append(record["input_tokens"] + record["output_tokens"])
    unknown = "+" if record["unpriced_calls"] or record["unmetered_calls"] else ""
    return [*(f"{count:,}" for count in counts), dollars(record["cost_usd"]) + unknown]


def print_decision(out: Console, decision: Record, session: str = "") -> None:
    where = [session, f"span {decision['span_id']}" if decision["span_id"] else "", decision["time"] or ""]
    heading = Text("  ").join(
        [kind(decision["kind"]), cell(decision["reason"]), cell("  ".join(filter(None, where)), "dim")]
    )
    out.print(indented(heading))
    evidence = ", ".join(f"{key}={value}" for key, value in decision["evidence"].items())
    for line in (cell(decision["suggestion"]), cell(evidence, "dim")):
        if line:
            out.print(indented(line, 2))


def _print_gaps(out: Console, summary: Record) -> None:
    dialects = ", ".join(f"{name} ({count:,})" for name, count in summary["dialects"].items())
    out.print(Text.assemble(("\nDialects: ", "bold"), cell(dialects or "none")))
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
