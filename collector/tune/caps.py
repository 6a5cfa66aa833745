"""Where a per-session cap should stand, and what it would have done."""

from bisect import bisect_right
from collections.abc import Collection, Mapping
from itertools import accumulate
from operator import add
from typing import Final, NamedTuple

from ...regulator.budgets.quantiles import FEW_RUNS, lowest_cap, stops_allowed
from ...regulator.config.budgets import Unit
from .reservations import Reservations
from .runs import SessionRun

UNITS: Final[tuple[Unit, ...]] = ("usd", "tokens", "calls")

Cap = tuple[Unit, int]
"""A unit, and the most of it that one session may spend."""


class Effect(NamedTuple):
    """What the detectors and a cap would have done to a set of runs."""

    stopped: list[str]
    saved: dict[Unit, int]
    """What the stopped runs spent after their stop."""


def with_totals(run: SessionRun, reservations: Reservations, assumed_answer: int) -> SessionRun:
    """A call waits for those under way, so a cap needs room for only one reservation on top of the spend."""
    charged = [(call.pico + call.estimated_pico, call.tokens, call.calls) for call in run.calls]
    reserved = [(*reservations.worst_case(call, assumed_answer), call.calls) for call in run.calls]
    run = run._replace(spent={}, needed={})
    for at, unit in enumerate(UNITS):
        spent = run.spent[unit] = list(accumulate(amounts[at] for amounts in charged))
        peaks = map(add, [0, *spent], (amounts[at] for amounts in reserved))
        run.needed[unit] = list(accumulate(peaks, max))
    return run


def fit(runs: Mapping[str, SessionRun], healthy: Collection[str], unit: Unit, rate: float) -> Cap | None:
    """The lowest round cap within the rate, or None if the detectors alone stop too many."""
    totals = [runs[name].needed[unit][-1] for name in healthy if runs[name].stop is None]
    stopped, allowed = len(healthy) - len(totals), stops_allowed(len(healthy), rate)
    cap = lowest_cap(totals, stopped, allowed, 2 if len(healthy) < FEW_RUNS else 1)
    return None if cap is None else (unit, cap)


def effect(runs: Mapping[str, SessionRun], cap: Cap | None = None) -> Effect:
    """Which runs are stopped, by a detector or by `cap`, and what that saves."""
    found = Effect([], dict.fromkeys(UNITS, 0))
    for name, run in runs.items():
        stops = [] if run.stop is None else [run.stop]
        if cap and run.needed[cap[0]][-1] > cap[1]:
            # Without the guard, the call that crosses a cap is paid for.
            stops.append(bisect_right(run.needed[cap[0]], cap[1]) + 1)
        if stops:
            found.stopped.append(name)
            for unit, spent in run.spent.items():
                found.saved[unit] += spent[-1] - (spent[min(stops) - 1] if min(stops) else 0)
    return found
