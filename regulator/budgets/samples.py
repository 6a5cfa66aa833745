"""A sample of each agent's recent runs, from which limits are learned."""

from typing import Final, Literal

from msgspec import Struct

from ..config.budgets import Unit
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table
from .quantiles import lowest_cap, stops_allowed

MOST_RUNS: Final = 200
QUIET_MS: Final = 600_000
"""A run that has not grown for this long is unlikely to go on."""
_ADMIT_EVERY_MS = 20_000
_RELEARN_EVERY = 20
"""While a sample fills, its limits are worked out again after this many new runs."""

Outcome = Literal["", "capped", "cut_short"]
"""A run is `capped` when it is stopped for its size, and `cut_short` when it is stopped for another cause."""


class SampledRun(Struct, frozen=True, array_like=True, gc=False):
    """Times are in milliseconds. Sizes are upper bounds, so that the entry seldom has to change."""

    started: int
    grew: int
    usd: int
    """In picodollars."""
    tokens: int
    calls: int
    outcome: Outcome = ""


class Sample(Struct, array_like=True, gc=False):
    """One agent's runs, in the order in which they were admitted."""

    runs: dict[str, SampledRun] = {}
    admitted: int = 0
    """When a new run was last considered for a full sample."""
    limits: dict[str, int] = {}
    limits_from: int = 0
    """The alert's `limits` for a run that began then. Later runs take them too, until the sample changes."""

    def admits(self, started: int) -> bool:
        """Make room for a new run. A busy agent's sample takes only a few a minute, and so spans hours."""
        if len(self.runs) < MOST_RUNS:
            if len(self.runs) % _RELEARN_EVERY == 0:
                self.limits = {}
            return True
        if abs(started - self.admitted) < _ADMIT_EVERY_MS:
            return False
        self.admitted, self.limits = started, {}
        for key, run in self.runs.items():
            # Dropping runs that are still growing would leave only the short ones.
            if abs(started - run.grew) > max(QUIET_MS, run.grew - run.started):
                del self.runs[key]
                return True
        return False

    def limit(
        self, unit: Unit, quantile: float, factor: float, *, started: int, finished: int, quiet: int = 0
    ) -> int | None:
        """`factor` times a quantile of the runs that began before `started`, or None if it is not known.

        It takes `finished` runs that had stopped growing `quiet` before then. The others count at their
        present size, since each has had more time than the run that they are compared with.
        """
        earlier = [run for run in self.runs.values() if run.started < started and run.outcome != "cut_short"]
        if len([run for run in earlier if run.grew <= started - quiet]) < finished:
            return None
        totals = [getattr(run, unit) for run in earlier if not run.outcome]
        allowed = stops_allowed(len(earlier), round(1 - quantile, 9))
        return lowest_cap(totals, len(earlier) - len(totals), allowed, factor) or None


def _merge(base: Sample, mine: Sample, theirs: Sample) -> Sample:
    changed = {key: run for key, run in mine.runs.items() if run != base.runs.get(key)}
    kept = {key: run for key, run in theirs.runs.items() if key in mine.runs or key not in base.runs}
    runs = dict(list((kept | changed).items())[-MOST_RUNS:])
    return Sample(runs, max(mine.admitted, theirs.admitted))


def _place(sample: Sample, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.sessions, None, 0) if sample.runs else NOT_STORED


SAMPLES = Table("l", Sample, lambda _: Sample(), _place, capacity=8 * MIB, merge=_merge)
"""By service and agent."""
