"""Sessions and their decisions, for a person to read."""

from collections.abc import Sequence
from decimal import Decimal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .formatting import Record, amount, counted, dollars, plus_if_incomplete, unknown_cost
from .print_spend import print_findings
from .tables import cell, console, indented, kind, table

STEPS = 15


def print_sessions(records: Sequence[Record], *, reasons: bool = False) -> None:
    """A row for each session."""
    console().print(session_table(records, reasons=reasons) if records else "No sessions to list.")


def print_session(record: Record) -> None:
    """One session, with its latest steps, findings and decisions."""
    out = console()
    who = [f"{field} {record[field]}" for field in ("user", "service") if record[field]]
    out.print(
        Text("  ").join([cell(record["id"], "bold"), kind(record["state"]), cell(", ".join(who), "dim")])
    )
    counts = [
        dollars(record["cost_usd"]),
        counted(record["turns"], "turn"),
        f"{counted(record['llm_calls'], 'model call')} ({record['failed_calls']:,} failed)",
        f"{counted(record['tool_calls'], 'tool call')} ({record['tool_errors']:,} failed)",
        counted(record["input_tokens"] + record["output_tokens"], "token"),
    ]
    out.print(cell(f"{', '.join(counts)}; {record['started']} to {record['updated']}"))
    if left_out := unknown_cost(record):
        out.print(left_out, style="yellow")
    if cap := record["cap"]:
        spent, limit = (amount(cap[field], cap["unit"]) for field in ("spent", "limit"))
        out.print(cell(f"Budget {cap['budget']}: {spent} of {limit}"))
    if record["steps"]:
        rows = table("Latest steps", "", "Name", "ms>", "Tokens>", "Cost>", "Outcome")
        for step in record["steps"][-STEPS:]:
            model = step["kind"] == "model"
            rows.add_row(
                cell(step["time"], "dim"),
                cell(step["kind"]),
                cell(step["name"]),
                f"{step['latency_ms']:,.0f}",
                f"{step['input_tokens'] + step['output_tokens']:,}" if model else "",
                *_cost_and_outcome(step),
            )
        out.print("", rows)
    if findings := record["findings"]:
        print_findings(out, findings, record["cost_usd"], STEPS)
    if record["decisions"]:
        out.print("\nDecisions", style="bold")
        for decision in record["decisions"]:
            print_decision(out, decision)
    # A cap that another session filled stops this one too, with no decision of its own.
    shown = [decision["suggestion"] for decision in record["decisions"][-1:]]
    if record["state"] != "continue" and record["standing"]["suggestion"] not in shown:
        out.print("\nActive decisions", style="bold")
        print_decision(out, record["standing"])


def _cost_and_outcome(step: Record) -> tuple[str, Text]:
    known, estimate = Decimal(step["cost_usd"]), Decimal(step["estimated_usd"])
    costs = [dollars(known) if known else "", f"{dollars(estimate)} estimated" if estimate else ""]
    # A failure is charged an estimate only if the model may have worked on the request.
    failure = "timed out or cut off" if estimate else "error"
    outcome = cell(failure, "red") if step["error"] else cell(step["finish_reason"] or "")
    return " + ".join(filter(None, costs)), outcome


def session_table(records: Sequence[Record], *, reasons: bool = False) -> Table:
    """A table to which the caller may add totals. With `reasons`, it gives each state's reason instead."""
    figures = ("Turns>", "Calls>", "Tools>", "Errors>", "Tokens>", "Cost>")
    rows = table("Session", "User", "Reason" if reasons else "State", *figures)
    for record in records:
        state = cell(record["standing"]["reason"]) if reasons else kind(record["state"])
        rows.add_row(cell(record["id"]), cell(record["user"] or ""), state, *session_figures(record))
    return rows


def session_figures(record: Record) -> list[str]:
    """The cells that follow a row's state."""
    counts = [record[key] for key in ("turns", "llm_calls", "tool_calls")]
    counts.append(record["failed_calls"] + record["tool_errors"])
    counts.append(record["input_tokens"] + record["output_tokens"])
    return [*(f"{count:,}" for count in counts), dollars(record["cost_usd"]) + plus_if_incomplete(record)]


def print_decision(out: Console, decision: Record, session: str = "") -> None:
    """Its kind and reason, its advice and its evidence."""
    where = [session, f"span {decision['span_id']}" if decision["span_id"] else "", decision["time"] or ""]
    heading = Text("  ").join(
        [kind(decision["kind"]), cell(decision["reason"]), cell("  ".join(filter(None, where)), "dim")]
    )
    out.print(indented(heading))
    evidence = ", ".join(f"{key}={value}" for key, value in decision["evidence"].items())
    for line in (cell(decision["suggestion"]), cell(evidence, "dim")):
        if line:
            out.print(indented(line, 2))
