"""Trying tighter thresholds, each with the cap that the rate still leaves room for."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from tempfile import TemporaryFile
from typing import IO, Any

from ...regulator import Config, Observation
from ...regulator.budgets.quantiles import FEW_RUNS, stops_allowed
from ...regulator.config import as_data, load_config
from ...regulator.config.budgets import Unit
from ...regulator.money import usd_text
from ..replay import InputError, open_replay
from .caps import Cap, effect, fit
from .runs import UNITS, RunCollector, SessionRun

BUDGET = "tuned-per-session"
THRESHOLDS = (
    ("failure", "errors"),
    ("failure", "same_errors"),
    ("loop", "repeats"),
    ("loop", "heavy_repeats"),
)
_LOWEST = 2
_LEAST_SAVING = 0.005
"""The share of all spend that a tighter threshold must save. Less is likely to be luck."""
_NEVER_STOP = ("drift", "confidence", "context", "learned")
"""Detectors that only warn, which are turned off to make each replay quicker."""

Changes = dict[tuple[str, str], int]


@dataclass(frozen=True)
class Proposal:
    """What `tune` found."""

    report: dict[str, Any]
    config: dict[str, Any]
    """The given config with the proposal in it."""


def tune(
    observations: Iterable[Observation],
    config: Config,
    rate: float,
    unit: Unit | None = None,
    trying: Callable[[str], None] = lambda _: None,
) -> Proposal:
    """Save the most while stopping at most `rate` of the runs that had no break and ended well."""
    with TemporaryFile() as spool:
        stream = iter(observations)
        while batch := list(islice(stream, 512)):
            pickle.dump(batch, spool)
        size = spool.tell()

        def measure(changes: Changes) -> dict[str, SessionRun]:
            quiet = {(section, "enabled"): False for section in _NEVER_STOP}
            rules = load_config(_changed(config, {**changes, **quiet}) | {"budgets": []})
            with open_replay(rules, size) as replay:
                collector = RunCollector(replay)
                replay.run(_read_back(spool, size))
                return collector.runs()

        trying("the present thresholds")
        runs = present = measure({})
        healthy = {name for name, run in runs.items() if run.stop is None and not run.ended_badly}
        if not healthy:
            found = "no session ended well" if runs else "these files hold no model call"
            raise InputError(f"{found}, so there is nothing to fit a cap to; give traces of ordinary runs")
        unit = unit or ("usd" if all(run.priced for run in runs.values()) else "tokens")
        least_saving = _LEAST_SAVING * sum(run.total(unit) for run in runs.values())
        best, changes = effect(runs, fit(runs, healthy, unit, rate)).saved[unit], Changes()
        for section, key in THRESHOLDS if len(healthy) >= FEW_RUNS else ():
            rule = getattr(config.detectors, section)
            for value in _tighter(getattr(rule, key)) if rule.enabled else ():
                trying(f"{section}.{key}: {value}")
                tried = measure(changes | {(section, key): value})
                if (cap := fit(tried, healthy, unit, rate)) is None:
                    break
                if (saved := effect(tried, cap).saved[unit]) > best + least_saving:
                    best, runs, changes[section, key] = saved, tried, value

    caps = {each: cap for each in UNITS if (cap := fit(runs, healthy, each, rate))}
    budget = {"name": BUDGET, "per": "session", unit: _amount(*caps[unit])}
    proposed = _changed(config, changes)
    proposed["budgets"] = [*(old for old in proposed.get("budgets", []) if old["name"] != BUDGET), budget]
    report = {
        "runs": len(runs),
        "healthy_runs": len(healthy),
        "rate": rate,
        "expected_rate": (stops_allowed(len(healthy), rate) + 1) / (len(healthy) + 1),
        "spent": {each: _amount(each, sum(run.total(each) for run in runs.values())) for each in UNITS},
        "unit": unit,
        "budget": budget,
        "thresholds": {f"{section}.{key}": value for (section, key), value in changes.items()},
        "present": _effect_report(present, healthy, None),
        "caps": {
            each: {"cap": _amount(*cap), **_effect_report(runs, healthy, cap)} for each, cap in caps.items()
        },
    }
    return Proposal(report, proposed)


def _tighter(value: int) -> Iterator[int]:
    """A fifth less each time, so that even a large value takes few replays."""
    while (value := value * 4 // 5) >= _LOWEST:
        yield value


def _changed(config: Config, changes: Changes) -> dict[str, Any]:
    fields = as_data(config)
    for (section, key), value in changes.items():
        fields.setdefault("detectors", {}).setdefault(section, {})[key] = value
    return fields


def _read_back(spool: IO[bytes], size: int) -> Iterator[Observation]:
    spool.seek(0)
    while spool.tell() < size:
        yield from pickle.load(spool)


def _effect_report(runs: dict[str, SessionRun], healthy: set[str], cap: Cap | None) -> dict[str, Any]:
    stopped, saved = effect(runs, cap)
    return {
        "stopped": stopped,
        "healthy_stopped": [name for name in stopped if name in healthy],
        "saved": {unit: _amount(unit, amount) for unit, amount in saved.items()},
    }


def _amount(unit: Unit, amount: int) -> str | int:
    return usd_text(amount) if unit == "usd" else amount
