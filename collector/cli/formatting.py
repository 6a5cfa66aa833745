"""Money, counts and lengths of time, rounded for a person to read."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

Record = Mapping[str, Any]
"""A session, a budget or a report, as its JSON has it."""


def dollars(value: Decimal | str) -> str:
    """With enough digits that a small cost never reads as zero."""
    usd = Decimal(value)
    if usd == round(usd, 2) or abs(usd) >= 100:
        return f"${usd:,.2f}"
    if abs(usd) >= Decimal("0.001"):
        return f"${usd:,.4f}"
    return f"${usd:.2g}" if abs(usd) >= 1e-6 else "<$0.000001"


def counted(number: float, noun: str) -> str:
    """As in "1 call" or "1,200 calls"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(value: Decimal | str, unit: str) -> str:
    """An amount in a budget's unit."""
    return dollars(value) if unit == "usd" else counted(int(Decimal(value)), unit.removesuffix("s"))


def duration(seconds: float, *, exact: bool = False) -> str:
    """In the largest unit that suits it. With `exact`, only a unit that needs no rounding suits."""
    for size, noun in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if (seconds >= 2 * size or seconds == size) and not (exact and seconds % size):
            return counted(round(seconds / size), noun)
    return counted(seconds if exact and seconds % 1 else round(seconds), "second")


def plus_if_incomplete(record: Record) -> str:
    """The mark after a cost that leaves out calls."""
    return "+" if record["unpriced_calls"] or record["unmetered_calls"] else ""


def unknown_cost(record: Record) -> str:
    """A sentence on the calls that a cost leaves out, or nothing."""
    parts = [
        f"{counted(record[f'{why}_calls'], 'call')} {lack}"
        for why, lack in (("unpriced", "with no known price"), ("unmetered", "with no token counts"))
        if record[f"{why}_calls"]
    ]
    guess = Decimal(record["estimated_usd"])
    charge = f", for which a USD budget is charged {dollars(guess)}" if guess else ""
    overlap = " (a call can be both)" if len(parts) > 1 else ""
    return f"The cost leaves out {' and '.join(parts)}{overlap}{charge}." if parts else ""
