"""A configured budget, made ready for arithmetic."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from ..config import Budget
from ..events import SECOND, Usage
from ..money import to_pico, to_usd
from ..prices import canonical_model
from .windows import window_at

UNATTRIBUTED = "unattributed"
_DAY = 86400
_SESSION_MEMORY = 400 * _DAY


class Place(NamedTuple):
    """Where an account is stored, and its cap."""

    account: str
    ttl: int | None
    ranking: str
    limit: int


class Rule:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.name, self.per, self.unit = budget.name, budget.per, budget.unit
        self.enforces = not budget.shadow and budget.on_exceed != "warn"
        self._limit = self._whole(budget.cap)
        self._overrides = {key: self._whole(cap) for key, cap in budget.overrides.items()}
        self.highest = max([self._limit, *self._overrides.values()])
        self._filters = [(name, _matcher(patterns)) for name, patterns in budget.where.items()]
        self._alerts = {
            limit: self._alerts_under(limit) for limit in (self._limit, *self._overrides.values())
        }
        # The cap is left out, so that raising it keeps the spend.
        self._title = f"{len(self.name)}:{self.name}:{self.per}:{self.unit}:{budget.window or ''}:"

    def covers(self, names: Mapping[str, str]) -> bool:
        for name, matches in self._filters:
            value = names.get(name)
            if value is None or not (matches(value) or (name == "model" and matches(canonical_model(value)))):
                return False
        return True

    def key(self, names: Mapping[str, str]) -> str | None:
        return self.per if self.per in ("global", "request") else names.get(self.per)

    def amount(self, pico: int, usage: Usage, calls: int) -> int:
        if self.unit == "usd":
            return pico
        return usage.input_tokens + usage.output_tokens if self.unit == "tokens" else calls

    def limit(self, key: str) -> int:
        return self._overrides.get(key, self._limit)

    def alerts(self, limit: int) -> tuple[tuple[str, int], ...]:
        return self._alerts[limit]

    def window(self, time: int) -> tuple[int, int] | None:
        budget = self.budget
        return window_at(budget.window, budget.timezone, time) if budget.window else None

    def place(self, key: str, time: int, now: int) -> Place:
        if window := self.window(time):
            ranking, ttl = f"{self._title}{window[0]}:", max(0, window[1] - now // SECOND) + 2 * _DAY
        else:
            ranking, ttl = self._title, _SESSION_MEMORY if self.per == "session" else None
        return Place(ranking + key, ttl, ranking, self.limit(key))

    def cheaper(self, model: str) -> str | None:
        """The model that `model` gives way to; itself if it is the cheapest; None if it is not listed."""
        steps = self.budget.degrade_to
        for name in (model, canonical_model(model)):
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

    def _alerts_under(self, limit: int) -> tuple[tuple[str, int], ...]:
        alerts = [
            (str(float(share)), math.ceil(share * limit)) for share in sorted(set(self.budget.alert_at))
        ]
        if not self.enforces:
            alerts.append((f"over {limit}", limit + 1))
        return tuple(alerts)


def _matcher(patterns: list[str]):
    return re.compile(
        "|".join(re.escape(pattern).replace(r"\*", ".*") for pattern in patterns), re.S
    ).fullmatch
