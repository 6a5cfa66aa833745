"""Where a cap must stand for few runs to pass it. Learned limits and `tune` both go by this."""

import math
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context
from typing import Final

FEW_RUNS: Final = 30
"""Fewer runs than this say little about the next one."""
_ROUND_UP = Context(prec=2, rounding=ROUND_CEILING)


def stops_allowed(runs: int, rate: float) -> int:
    """How many of the known runs a cap may stop.

    A cap that stops k of n runs is passed by the next one with a chance of up to (k + 1) / (n + 1).
    """
    return max(0, math.floor(rate * (runs + 1)) - 1)


def lowest_cap(totals: Iterable[int], stopped: int, allowed: int, factor: float = 1) -> int | None:
    """`factor` times the lowest cap that stops at most `allowed` runs, rounded up to two figures.

    The runs that were `stopped` already have no total, and count as infinitely long. Were they counted at
    their size when stopped, each cap would lead to a lower one. None if there are too many of them.
    """
    if stopped > allowed:
        return None
    return int(_ROUND_UP.create_decimal(math.ceil(sorted(totals)[stopped - allowed - 1] * factor)))
