"""A configured budget, made ready for arithmetic. A call's budget key is worked out here and nowhere else."""

import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Final

from ..config import Budget
from ..events import SECOND, SERVICE, SESSION
from ..money import to_pico, to_usd
from .accounts import ACCOUNTS, SESSION_ACCOUNTS, Terms
from .windows import window_at

UNATTRIBUTED: Final = "unattributed"
MODEL: Final = "model"
PROVIDER: Final = "provider"

_ALWAYS = (0, 2**63)


def call_names(
    names: Mapping[str, str], session: str, service: str, model: str, provider: str
) -> dict[str, str]:
    """All that a budget can be kept by or filter on, for a call that is made or only asked about."""
    return {**names, SESSION: session, SERVICE: service or UNATTRIBUTED, MODEL: model, PROVIDER: provider}


class Rule:
    """`canonical` gives the one name under which budgets know a model."""

    def __init__(self, budget: Budget, canonical: Callable[[str], str]) -> None:
        self.budget, self._canonical = budget, canonical
        self.name, self.per, self.unit = budget.name, budget.per, budget.unit
        self.enforces = not budget.shadow and budget.on_exceed != "warn"
        self.needs_model = MODEL in (self.per, *budget.where)
        self.table = SESSION_ACCOUNTS if self.per == SESSION else ACCOUNTS
        self._limit = self._whole(budget.cap)
        self._overrides = {self.own_key(key): self._whole(cap) for key, cap in budget.overrides.items()}
        self.highest = max([self._limit, *self._overrides.values()])
        self._filters = [(name, _matcher(patterns)) for name, patterns in budget.where.items()]
        # The cap is left out, so that raising it keeps the spend.
        self._title = f"{len(self.name)}:{self.name}:{self.per}:{self.unit}:{budget.window or ''}:"
        self._latest: tuple[int, int, dict[int, Terms]] = (0, 0, {})
        """The window that was last asked for, in nanoseconds, and its terms for each cap."""

    def key(self, names: Mapping[str, str]) -> str | None:
        """The account that a call with these names goes to, or None if the budget does not cover it."""
        for name, matches in self._filters:
            value = names.get(name)
            if value is None or not (matches(value) or (name == MODEL and matches(self._canonical(value)))):
                return None
        return self.own_key(names.get(self.per) or UNATTRIBUTED)

    def own_key(self, value: str) -> str:
        """The account for one value of `per`."""
        per = self.per
        return per if per in ("global", "request") else self._canonical(value) if per == MODEL else value

    def amount(self, pico: int, tokens: int, calls: int) -> int:
        """A call's size in this budget's unit."""
        return pico if self.unit == "usd" else tokens if self.unit == "tokens" else calls

    def limit(self, key: str) -> int:
        return self._overrides.get(key, self._limit)

    def window(self, time: int) -> tuple[int, int] | None:
        budget = self.budget
        return window_at(budget.window, budget.timezone, time) if budget.window else None

    def terms(self, key: str, time: int) -> Terms:
        """The settings for a key in the window that holds `time`."""
        start, end, by_limit = self._latest
        if not start <= time < end:
            start, end = (edge * SECOND for edge in window) if (window := self.window(time)) else _ALWAYS
            self._latest = (start, end, by_limit := {})
        limit = self._overrides.get(key, self._limit)
        if (terms := by_limit.get(limit)) is None:
            ranking, ends = (
                (f"{self._title}{start // SECOND}:", end // SECOND)
                if self.budget.window
                else (self._title, 0)
            )
            terms = by_limit[limit] = Terms(ranking, ends, limit, self._alerts(limit))
        return terms

    def cheaper(self, model: str) -> str | None:
        """The model that `model` gives way to; itself if it is the cheapest; None if it is not listed."""
        steps = self.budget.degrade_to
        for name in (model, self._canonical(model)):
            if name in steps:
                while name in steps:
                    name = steps[name]
                return name
            if name in steps.values():
                return model
        return None

    def shown(self, amount: int) -> Decimal:
        return to_usd(amount) if self.unit == "usd" else Decimal(amount)

    def _whole(self, cap: Decimal) -> int:
        return to_pico(cap) if self.unit == "usd" else int(cap)

    def _alerts(self, limit: int) -> tuple[tuple[str, int], ...]:
        alerts = [
            (str(float(share)), math.ceil(share * limit)) for share in sorted(set(self.budget.alert_at))
        ]
        if not self.enforces:
            alerts.append((f"over {limit}", limit + 1))
        return tuple(alerts)


def _matcher(patterns: list[str]) -> Callable[[str], object]:
    return re.compile(
        "|".join(re.escape(pattern).replace(r"\*", ".*") for pattern in patterns), re.S
    ).fullmatch
