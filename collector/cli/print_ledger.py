"""Budgets and sessions, for a person to read."""

from decimal import Decimal

from rich.text import Text

from .formatting import amount, counted, dollars, duration, unknown_cost
from .print_replay import Record, print_decision, session_table
from .print_spend import print_findings
from .tables import cell, console, kind, table

STEPS = 15


def print_budgets(states: list[Record]) -> None:
    out = console()
    if not states:
        out.print("No budget has spent anything in its current window.")
        return
    rows = table(
        "Budget", "Key", "Spent>", "Reserved>", "Left>", "Cap>", "Calls>", "Last>", "Resets", "Lasts"
    )
    for state in states:
        spent, reserved, left, cap, last = (
            dollars(state[field]) if state["unit"] == "usd" else f"{int(Decimal(state[field])):,}"
            for field in ("spent", "reserved", "remaining", "limit", "last_request")
        )
        notes = [
            note for note in (state["unit"] != "usd" and state["unit"], state["shadow"] and "shadow") if note
        ]
        rows.add_row(
            cell(state["budget"] + (f" ({', '.join(notes)})" if notes else "")),
            cell(state["key"] + _granted(state)),
            spent,
            reserved,
            cell(left, "" if Decimal(state["remaining"]) > 0 else "bold red"),
            cap,
            f"{state['requests']:,}",
            last,
            cell(state["resets_at"] or (f"rolling {state['window']}" if state["window"] else "never")),
            "" if state["seconds_left"] is None else duration(state["seconds_left"]),
        )
    out.print(rows)


def _granted(state: Record) -> str:
    notes = ["own limit"] if state["limit_is_set"] else []
    notes += [f"{amount(state['credit'], state['unit'])} credit"] if Decimal(state["credit"]) else []
    return f" ({', '.join(notes)})" if notes else ""


def print_audit(changes: list[Record]) -> None:
    rows = table("Time", "Action", "Budget", "Key or session", "Amount>", "Id", "By")
    for change in changes:
        given = change["amount"] or ("default" if change["action"] == "limit" else "")
        target = change["key"] or change["session"]
        fields = (change["action"], change["budget"], target, given, change["id"], change["by"])
        rows.add_row(cell(change["time"], "dim"), *map(cell, fields))
    console().print(rows if changes else "No operator has changed anything.")


def print_sessions(records: list[Record]) -> None:
    console().print(session_table(records) if records else "No sessions to list.")


def print_session(record: Record) -> None:
    out = console()
    who = [f"{field} {record[field]}" for field in ("user", "service") if record[field]]
    out.print(
        Text("  ").join([cell(record["id"], "bold"), kind(record["state"]), cell(", ".join(who), "dim")])
    )
    counts = [
        dollars(record["cost_usd"]),
        counted(record["turns"], "turn"),
        counted(record["llm_calls"], "model call"),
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
                dollars(step["cost_usd"]) if Decimal(step["cost_usd"]) else "",
                cell("error", "red") if step["error"] else cell(step["finish_reason"] or ""),
            )
        out.print("", rows)
    if findings := record.get("findings"):
        print_findings(out, findings, record["cost_usd"], STEPS)
    if record["decisions"]:
        out.print("\nDecisions", style="bold")
        for decision in record["decisions"]:
            print_decision(out, decision)
    # A cap that another session filled stops this one too, with no decision of its own.
    shown = [decision["suggestion"] for decision in record["decisions"][-1:]]
    if record["state"] != "continue" and record["standing"]["suggestion"] not in shown:
        out.print("\nStanding now", style="bold")
        print_decision(out, record["standing"])
