"""What `tune` found, for a person to read."""

import math
from decimal import Decimal

from .formatting import Record, amount, counted
from .tables import cell, console, table

NAMED = 5


def print_proposal(report: Record) -> None:
    """What each cap would have stopped and saved."""
    out, unit, healthy = console(), report["unit"], report["healthy_runs"]
    spent = Decimal(report["spent"][unit])
    out.print(
        f"{counted(report['runs'], 'run')} used {amount(spent, unit)}. {healthy:,} look healthy: "
        "no circuit break, no error at the end and no low score.\n"
    )
    rows = table("", "Runs stopped>", "Healthy ones>", "Saved>", "Share>")
    options = {"Detectors as they are, no cap": report["present"]} | {
        f"{'Proposed' if each == unit else 'Or'}: {amount(cap['cap'], each)} a session": cap
        for each, cap in sorted(report["caps"].items(), key=lambda pair: pair[0] != unit)
    }
    for name, effect in options.items():
        saved = Decimal(effect["saved"][unit])
        counts = (f"{len(effect[key]):,}" for key in ("stopped", "healthy_stopped"))
        style = "bold" if name.startswith("Proposed") else ""
        rows.add_row(name, *counts, amount(saved, unit), f"{saved / (spent or 1):.1%}", style=style)
    out.print(rows)
    thresholds = ", ".join(f"detectors.{name}: {value}" for name, value in report["thresholds"].items())
    out.print(f"\nEach cap goes with {thresholds or 'the present thresholds'}.")
    if reserved := report["unknown_output_tokens"]:
        out.print(
            "A guarded call must fit with its longest answer, so set "
            f"pricing.unknown_output_tokens: {reserved}, the longest seen."
        )
    if names := report["caps"][unit]["healthy_stopped"]:
        more = f" and {len(names) - NAMED:,} more" if len(names) > NAMED else ""
        out.print(cell(f"Healthy runs that the proposal stops: {', '.join(names[:NAMED])}{more}."))
    out.print(f"Expect it to stop up to about {report['expected_rate']:.1%} of future healthy runs.")
    if report["expected_rate"] > report["rate"]:
        needed = math.ceil(1 / report["rate"]) - 1
        out.print(
            f"A rate of {report['rate'] * 100:g}% takes {needed:,} healthy runs to establish. "
            "Until you have them, give the budget `shadow: true`.",
            style="yellow",
        )
