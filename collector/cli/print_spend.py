"""A spend report and findings, for a person to read."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...regulator import Finding, SpendReport
from ...regulator.history.periods import CALENDAR
from ...regulator.history.report import Row, SpendChange
from .formatting import counted, dollars, plus_if_incomplete, unknown_cost
from .tables import cell, console, indented, table
from .terminal import plain

_BAR_CELLS = 20
_CAUSES = {
    "calls": ("More calls", "Fewer calls"),
    "prompt_length": ("Longer prompts", "Shorter prompts"),
    "answer_length": ("Longer answers", "Shorter answers"),
    "model": ("More expensive models", "Cheaper models"),
    "cache": ("A worse cache rate", "A better cache rate"),
    "price": ("Higher prices, tiers or fees", "Lower prices, tiers or fees"),
    "unknown_price": ("Fewer calls with no known price", "Calls with no known price are left out"),
}
"""What a rise and a fall are called."""


def no_spend(where: Sequence[str]) -> str:
    """How an empty report begins. It names any filter, since a mistyped value matches nothing."""
    return f"No spend matches {', '.join(where)}" if where else "No spend"


def print_spend(report: SpendReport, top: int, out: Console | None = None, where: Sequence[str] = ()) -> None:
    """The `top` rows, any comparison, and avoidable spend."""
    out, totals = out or console(), report["totals"]
    period = f"{_period(report['since'], report['until'])} ({report['timezone']})"
    if report["rows"]:
        spent = f"{dollars(totals['cost_usd'])} in {counted(totals['llm_calls'], 'model call')}"
        out.print(Text.assemble((spent, "bold"), f" {period}\n"))
        out.print(_rows(out, report, top))
    else:
        out.print(cell(f"{no_spend(where)} {period}."))
    for note in filter(None, (unknown_cost(totals), *report["notes"])):
        out.print(cell(note, "yellow"))
    if change := report.get("compare"):
        _print_change(out, change, top)
    if report["rows"]:
        print_findings(out, report["findings"], totals["cost_usd"], top)


def print_findings(out: Console, findings: Sequence[Finding], spent: str, top: int) -> None:
    """`spent` is the cost of the calls that they were found in."""
    if not findings:
        out.print(Text.assemble(("\nAvoidable: ", "bold"), "nothing found"))
        return
    avoidable, about = sum((Decimal(found["usd"]) for found in findings), Decimal()), _about(findings)
    share = f"{about}{_rounded(avoidable)}, or {_share(avoidable, spent)} of the spend"
    out.print(Text.assemble(("\nAvoidable: ", "bold"), share + (" (an estimate)" if about else "")))
    advised: set[str] = set()
    for found in findings[:top]:
        who = [
            f"{name} {value}" for name in ("service", "agent", "model", "tool") if (value := found.get(name))
        ]
        amount = cell(_about([found]) + _rounded(Decimal(found["usd"])), "bold")
        out.print(indented(Text("  ").join([amount, cell(found["kind"], "yellow"), cell(", ".join(who))])))
        example = f", as in session {found['session']}" if found["session"] else ""
        out.print(indented(cell(counted(found["calls"], "call") + example, "dim"), 2))
        if found["fix"] not in advised:
            advised.add(found["fix"])
            out.print(indented(cell(f"Fix: {found['fix']}"), 2))
    if len(findings) > top:
        out.print(f"  and {len(findings) - top:,} more; see --top or --json", style="dim")


def _rows(out: Console, report: SpendReport, top: int) -> Table:
    rows, names = report["rows"], _names_with_values(report["by"], report["rows"])
    # A row for each day is a chart, which must have no gaps. Otherwise the most expensive rows stay.
    limit = len(rows) if set(names) <= CALENDAR.keys() else top
    kept = sorted(sorted(range(len(rows)), key=lambda place: -Decimal(rows[place]["cost_usd"]))[:limit])
    largest = max(Decimal(rows[place]["cost_usd"]) for place in kept)
    shown = table(*map(_heading, names), "Calls>", "Tokens>", "Cached>", "Cost>", "Share>", "")
    for row in (rows[place] for place in kept):
        cost = Decimal(row["cost_usd"])
        shown.add_row(
            *_keys(names, row),
            f"{row['llm_calls']:,}",
            f"{row['input_tokens'] + row['output_tokens']:,}",
            _share(row["cache_read_tokens"], row["input_tokens"]),
            _rounded(cost) + plus_if_incomplete(row),
            _share(cost, report["totals"]["cost_usd"]),
            _bar(out, cost, largest),
        )
    if len(rows) > len(kept):
        rest = Decimal(report["totals"]["cost_usd"]) - sum(Decimal(rows[place]["cost_usd"]) for place in kept)
        blanks, share = [""] * (len(names) + 2), _share(rest, report["totals"]["cost_usd"])
        shown.add_row(f"and {len(rows) - len(kept):,} more", *blanks, _rounded(rest), share, style="dim")
    return shown


def _print_change(out: Console, change: SpendChange, top: int) -> None:
    amount, before = Decimal(change["change_usd"]), Decimal(change["totals"]["cost_usd"])
    headline = _signed(amount) + (f" ({amount / before:+,.0%})" if before else "")
    against = f"against {_rounded(before)} {_period(change['since'], change['until'])}"
    out.print(Text.assemble(("\nChange: ", "bold"), f"{headline} {against}"))
    if left_out := unknown_cost(change["totals"]):
        out.print(cell(f"In that period: {left_out}", "yellow"))
    if parts := [(Decimal(usd), name) for name, usd in change["causes"].items() if Decimal(usd)]:
        parts.sort(key=lambda part: -abs(part[0]))
        causes = table("Why", "Change>", "")
        for usd, name in parts:
            causes.add_row(
                _CAUSES.get(name, (name, name))[usd < 0], _signed(usd), _bar(out, usd, parts[0][0])
            )
        out.print("", causes)
    if rows := change["rows"]:
        names = _names_with_values(change["by"], rows)
        who = table(*map(_heading, names), "Before>", "Now>", "Change>", "")
        for row in rows[:top]:
            usd, costs = Decimal(row["change_usd"]), (Decimal(row[key]) for key in ("before_usd", "cost_usd"))
            bar = _bar(out, usd, Decimal(rows[0]["change_usd"]))
            who.add_row(*_keys(names, row), *(_rounded(cost) for cost in costs), _signed(usd), bar)
        if len(rows) > top:
            rest = _signed(sum((Decimal(row["change_usd"]) for row in rows[top:]), Decimal()))
            who.add_row(f"and {len(rows) - top:,} more", *[""] * (len(names) + 1), rest, style="dim")
        out.print("", who)


def _names_with_values(names: Sequence[str], rows: Sequence[Row]) -> Sequence[str]:
    return [name for name in names if any(row[name] for row in rows)] or names[:1]


def _heading(name: str) -> str:
    return name.capitalize() if name.isalpha() else plain(name).rstrip(">")


def _keys(names: Sequence[str], row: Row) -> list[Text]:
    return [cell(row[name]) if row[name] else cell("(none)", "dim") for name in names]


def _period(since: str, until: str) -> str:
    start, end = (f"{datetime.fromisoformat(time):%Y-%m-%d %H:%M}" for time in (since, until))
    return f"from {start} until {end}".replace(" 00:00", "")


def _about(findings: Sequence[Finding]) -> str:
    return "about " if any(found["estimate"] for found in findings) else ""


def _rounded(usd: Decimal) -> str:
    return dollars(round(usd, 2) if abs(usd) >= 1 else usd)


def _signed(usd: Decimal) -> str:
    return ("-" if usd < 0 else "+") + _rounded(abs(usd))


def _share(part: Decimal | int, whole: str | int) -> str:
    return f"{part / Decimal(whole):.0%}" if Decimal(whole) else "0%"


def _bar(out: Console, usd: Decimal, largest: Decimal) -> Text:
    cells = round(_BAR_CELLS * abs(usd / largest)) if largest else 0
    return Text(
        ("#" if out.options.ascii_only else "█") * cells, "green" if usd < 0 else "cyan", no_wrap=True
    )
