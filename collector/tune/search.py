"""Finding the thresholds and the cap that save the most, and together stop few enough healthy runs."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ...regulator import Config
from ...regulator.budgets.quantiles import FEW_RUNS, stops_allowed
from ...regulator.config.budgets import Unit
from ...regulator.money import usd_text
from ..replay import InputError, Recording
from .caps import UNITS, Cap, effect, fit, with_totals
from .reservations import Reservations
from .trials import Changes, Runs, Trials, changed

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
_MOST_RESERVED = 0.01
"""The share of a cap on tokens that may be reserved for an answer longer than any that was seen."""


@dataclass(frozen=True)
class Proposal:
    """What `tune` found."""

    report: dict[str, Any]
    config: dict[str, Any]
    """The given config with the proposal in it."""


def tune(
    recording: Recording,
    config: Config,
    rate: float,
    unit: Unit | None = None,
    trying: Callable[[str], None] = lambda _: None,
) -> Proposal:
    """Save the most while stopping at most `rate` of the runs that had no break and ended well."""
    reservations = Reservations(config)
    recording.on_spans = reservations.read
    with Trials(recording.observations(config), config) as trials:
        trying("the present thresholds")
        runs = trials.replay({})
        healthy = {name for name, run in runs.items() if run.stop is None and not run.ended_badly}
        if not healthy:
            found = "no session ended well" if runs else "these files hold no model call"
            raise InputError(f"{found}, so there is nothing to fit a cap to; give traces of ordinary runs")
        longest = max(call.usage.output_tokens for name in healthy for call in runs[name].calls)
        assumed = min(longest, config.pricing.unknown_output_tokens)
        runs = present = {name: with_totals(run, reservations, assumed) for name, run in runs.items()}
        unpriced = any(call.unpriced for run in runs.values() for call in run.calls)
        unit = unit or ("tokens" if unpriced else "usd")
        spent: dict[Unit, int] = {each: sum(run.spent[each][-1] for run in runs.values()) for each in UNITS}
        best, changes = effect(runs, fit(runs, healthy, unit, rate)).saved[unit], Changes()
        candidates = _tighter_values(config) if len(healthy) >= FEW_RUNS else {}
        tightest = {setting: values[-1] for setting, values in candidates.items()}
        trying("the tightest thresholds")
        affected = _stopped_sooner(trials, tightest, runs, runs) if tightest else {}
        with trials.narrowed(runs, affected) as fewer:
            for setting, values in candidates.items():
                trying(".".join(setting))
                steps = [changes | {setting: value} for value in values]
                for value, tried in zip(values, _replay_each(fewer, steps, runs, affected), strict=True):
                    if (cap := fit(tried, healthy, unit, rate)) is None:
                        break
                    if (saved := effect(tried, cap).saved[unit]) > best + _LEAST_SAVING * spent[unit]:
                        best, runs, changes[setting] = saved, tried, value

    caps = {each: cap for each in UNITS if (cap := fit(runs, healthy, each, rate))}
    budget = {"name": BUDGET, "per": "session", unit: _amount(*caps[unit])}
    proposed = changed(config, changes)
    proposed["budgets"] = [*(old for old in proposed.get("budgets", []) if old["name"] != BUDGET), budget]
    reserved = None if unit == "calls" else _answer_to_reserve(config, longest, caps["tokens"][1])
    if reserved:
        proposed.setdefault("pricing", {})["unknown_output_tokens"] = reserved
    report = {
        "runs": len(runs),
        "healthy_runs": len(healthy),
        "rate": rate,
        "expected_rate": (stops_allowed(len(healthy), rate) + 1) / (len(healthy) + 1),
        "spent": {each: _amount(each, total) for each, total in spent.items()},
        "unit": unit,
        "budget": budget,
        "thresholds": {f"{section}.{key}": value for (section, key), value in changes.items()},
        "unknown_output_tokens": reserved,
        "present": _effect_report(present, healthy, None),
        "caps": {
            each: {"cap": _amount(*cap), **_effect_report(runs, healthy, cap)} for each, cap in caps.items()
        },
    }
    return Proposal(report, proposed)


def _answer_to_reserve(config: Config, longest: int, tokens: int) -> int | None:
    """The longest healthy answer, where the guard would otherwise reserve much of the cap for each call."""
    excess = config.pricing.unknown_output_tokens - longest
    return longest if longest and excess > _MOST_RESERVED * tokens else None


def _tighter_values(config: Config) -> dict[tuple[str, str], list[int]]:
    """The values to try for each threshold that can be tightened, loosest first."""
    rules = {setting: getattr(config.detectors, setting[0]) for setting in THRESHOLDS}
    found = {setting: [*_tighter(getattr(rule, setting[1]))] for setting, rule in rules.items()}
    return {setting: values for setting, values in found.items() if values and rules[setting].enabled}


def _tighter(value: int) -> Iterator[int]:
    """A fifth less each time, so that even a large value takes few replays."""
    while (value := value * 4 // 5) >= _LOWEST:
        yield value


def _replay_each(
    trials: Trials, steps: Sequence[Changes], runs: Runs, affected: Collection[str]
) -> list[Runs]:
    """All runs under each of some ever tighter `steps`.

    The tightest goes first. A run that it does not affect need not be replayed under the looser ones.
    """
    results: list[Runs] = []
    with ExitStack() as stack:
        for changes in reversed(steps):
            if results:
                trials = stack.enter_context(trials.narrowed(runs, affected))
            affected = _stopped_sooner(trials, changes, runs, affected)
            results.insert(0, runs | affected)
    return results


def _stopped_sooner(trials: Trials, changes: Changes, runs: Runs, among: Collection[str]) -> Runs:
    tried = trials.replay(changes) if among else {}
    return {
        name: runs[name]._replace(stop=run.stop)
        for name, run in tried.items()
        if name in among and run.stop != runs[name].stop
    }


def _effect_report(runs: Runs, healthy: set[str], cap: Cap | None) -> dict[str, Any]:
    stopped, saved = effect(runs, cap)
    return {
        "stopped": stopped,
        "healthy_stopped": [name for name in stopped if name in healthy],
        "saved": {unit: _amount(unit, amount) for unit, amount in saved.items()},
    }


def _amount(unit: Unit, amount: int) -> str | int:
    return usd_text(amount) if unit == "usd" else amount
