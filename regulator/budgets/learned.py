"""Limits that are learned from an agent's own runs: an alert by default, and a cap where a budget asks.

A charge only adds to its session's size. The agent's sample is read and changed when a session starts, and
at most each time that it has grown by a quarter.
"""

import math
from typing import Final

from msgspec.structs import replace
from xxhash import xxh32_hexdigest

from ..config.budgets import Unit, join_key, split_key
from ..config.detectors import LearnedRule
from ..decisions import LEARNED_LIMIT, OPERATOR_STOP, AnyDecision, BudgetAlert
from ..owner_keys import SESSION
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .quantiles import FEW_RUNS
from .samples import QUIET_MS, SAMPLES, Outcome, SampledRun
from .session_budgets import RunSize, SessionBudgets
from .spending import Budgets

_MILLISECOND = 10**6
_NEVER = 10**18
_ALERTS: Final[tuple[tuple[Unit, float, float], ...]] = (("calls", 0.95, 1), ("tokens", 0.98, 3))
"""Each unit, its quantile, and its multiple of the config's factor. Tokens vary far more than calls."""


class LearnedLimits:
    """The learned limits within one transaction. An alert is yet to be given a session and a span."""

    def __init__(self, tx: Transaction, budgets: Budgets, settings: LearnedRule) -> None:
        self._samples, self._budgets, self._settings = tx[SAMPLES], budgets, settings
        self._rules = [(rule, rule.budget.learned) for rule in budgets.rules if rule.budget.learned]

    def add(self, charge: CostUpdate, run: RunSize) -> BudgetAlert | None:
        """Take a signed charge, before the budgets do. The caller keeps an alert in `run.alert`."""
        sign = charge.sign
        run.usd += sign * (charge.pico + charge.estimated_pico)
        run.tokens += sign * charge.tokens
        run.calls += sign * charge.calls
        usd, tokens, calls = run.review_at
        if (run.calls > calls or run.tokens > tokens or run.usd > usd) and sign > 0 and not run.outcome:
            return self._review(charge, run) if self._settings.enabled or self._rules else None
        return None

    def stopped(self, run: RunSize, decision: AnyDecision) -> None:
        """Note a session's circuit break."""
        for_its_size = decision.evidence.get("per") == SESSION or decision.reason == OPERATOR_STOP
        self._end(run, "capped" if for_its_size else "cut_short")

    def merge(self, provisional: SessionBudgets, named: SessionBudgets) -> None:
        """A trace has named its session. The sizes move with the corrections that follow."""
        old = provisional.run
        if named.run.started:
            named.run.alert = named.run.alert or old.alert
            self._end(old, "cut_short")
        else:
            named.run = replace(old, usd=0, tokens=0, calls=0, review_at=(0, 0, 0))
        provisional.run = RunSize(old.usd, old.tokens, old.calls)

    def _end(self, run: RunSize, outcome: Outcome) -> None:
        """Note why a run ended, in its agent's sample too."""
        if run.started and not run.outcome:
            run.outcome = outcome
            if run.key and (entry := (runs := self._samples[run.agent].runs).get(run.key)):
                runs[run.key] = replace(entry, outcome=outcome)

    def _review(self, charge: CostUpdate, run: RunSize) -> BudgetAlert | None:
        """Update the run's entry in the sample, compare it with the others, and set its next review."""
        run.review_at = bounds = (run.usd * 5 // 4, run.tokens * 5 // 4, run.calls * 5 // 4)
        if not run.started:
            # The agent stays as first seen, so that a run is compared with runs that looked alike then.
            run.agent, run.started = (
                join_key((charge.service, charge.agent)),
                charge.time // _MILLISECOND or 1,
            )
            if (sample := self._samples[run.agent]).admits(run.started):
                run.key = xxh32_hexdigest(charge.session.encode(errors="replace"))
                sample.runs[run.key] = SampledRun(run.started, 0, 0, 0, 0)
        if run.key and (entry := (runs := self._samples[run.agent].runs).get(run.key)):
            grew = max(entry.grew, (charge.time + charge.duration) // _MILLISECOND)
            runs[run.key] = SampledRun(run.started, grew, *bounds)
        if self._rules:
            self._apply_caps(charge, run)
        settings = self._settings
        too_small = run.calls < settings.min_calls
        alert = None if too_small or run.alert or not settings.enabled else self._alert(run)
        if not (run.key or self._rules or run.alert or alert):
            # A run outside the sample need not be looked at again until it could raise the alert.
            if too_small:
                run.review_at = (_NEVER, _NEVER, settings.min_calls - 1)
            elif "tokens" in run.limits:
                run.review_at = (_NEVER, run.limits["tokens"], run.limits["calls"])
        return alert

    def _alert(self, run: RunSize) -> BudgetAlert | None:
        """The alert, if the run is far larger than its agent's earlier runs."""
        settings, sample = self._settings, self._samples[run.agent]
        if "calls" not in run.limits and sample.limits_from <= run.started:
            run.limits |= sample.limits
        for unit, quantile, multiple in _ALERTS:
            spent, factor = getattr(run, unit), settings.factor * multiple
            if spent <= run.limits.get(unit, -1):
                continue
            limit = sample.limit(unit, quantile, factor, started=run.started, finished=settings.min_runs)
            # A long run can outlast the earlier ones in the sample, and then keeps the limit that it had.
            if (limit := limit or run.limits.get(unit)) is None:
                return None
            run.limits[unit] = limit
            if spent > limit:
                service, agent = split_key(run.agent)
                return BudgetAlert(
                    LEARNED_LIMIT,
                    f"This session has used {spent:,} {unit}, over {factor:g} times the {quantile * 100:g}th "
                    "percentile of this agent's recent runs. Check that it is getting somewhere.",
                    {"per": SESSION, "unit": unit, "limit": limit, "spent": spent, "quantile": quantile}
                    | {name: value for name, value in (("service", service), ("agent", agent)) if value},
                )
        if not sample.limits:
            sample.limits, sample.limits_from = (
                {unit: run.limits[unit] for unit, _, _ in _ALERTS},
                run.started,
            )
        return None

    def _apply_caps(self, charge: CostUpdate, run: RunSize) -> None:
        """A cap comes into force only once it is passed.

        It was learned from what runs really spent, so a call's worst case must not be held against it.
        """
        for rule, quantile in self._rules:
            needed, name = max(FEW_RUNS, math.ceil(round(1 / (1 - quantile), 6))), f"budget {rule.name}"
            cap = self._samples[run.agent].limit(
                rule.unit, quantile, 1, started=run.started, finished=needed, quiet=QUIET_MS
            )
            if (cap := cap or run.limits.get(name)) is None:
                continue
            run.limits[name] = cap
            if getattr(run, rule.unit) > cap:
                account = self._budgets.balance(rule, charge.session, charge.time).account
                account.learned = account.learned or cap
            else:
                usd, tokens, calls = (
                    min(bound, cap) if unit == rule.unit else bound
                    for unit, bound in zip(("usd", "tokens", "calls"), run.review_at, strict=True)
                )
                run.review_at = (usd, tokens, calls)
