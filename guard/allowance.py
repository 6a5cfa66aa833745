"""Which calls may go ahead while the brake is unreachable."""

import threading
from decimal import Decimal
from typing import Final, NamedTuple

from cachetools import LRUCache

from ..regulator.admission import Admission, CallRequest
from ..regulator.decisions import COST_CAP
from ..regulator.events import Usage
from ..regulator.runtime import watch_forks
from ..semconv.providers.reply import worst_usage

BLIND_CALLS: Final = 20
"""How many calls go ahead where the guard cannot tell what a cap has left, or what they cost."""
_OUTPUT_TO_INPUT_PRICE: Final = (1, 10)
"""The range of that ratio among models. A call is priced at whichever end makes it cost more."""

CallerKey = tuple[str, str]
"""A session and a user. Either is "" where the guard does not know it."""


class Amounts(NamedTuple):
    """So much of each unit that a cap may be in."""

    usd: Decimal = Decimal(0)
    tokens: int = 0
    calls: int = 0

    def plus(self, other: "Amounts", sign: int = 1) -> "Amounts":
        return Amounts(
            self.usd + sign * other.usd, self.tokens + sign * other.tokens, self.calls + sign * other.calls
        )


class _Reading(NamedTuple):
    """The headroom in one answer of the brake."""

    left: tuple[Decimal | None, int | None, int | None]
    """The least that any cap had left, in the order of `Amounts`. None where no cap has that unit."""
    delivered: Amounts
    """The unchecked spend that the brake knew of by then."""


class _Quote(NamedTuple):
    """The worst case of a call, and the price that the brake reserved for it."""

    usage: Usage
    usd: Decimal


class OfflineAllowance:
    """Remembers what the brake last said was left, and keeps unchecked calls within that.

    The guard is not told which callers share a cap. So all of the process's unchecked spend counts
    against each caller's own last headroom, and against the latest headroom of any caller.
    """

    def __init__(self) -> None:
        self._readings = LRUCache[tuple[CallerKey, str], _Reading | None](10_000)
        """None where no cap applied to that caller and model."""
        self._latest: _Reading | None = None
        self._quotes = LRUCache[tuple[str, str], _Quote](256)
        self._answered = False
        self._spent = self._delivered = Amounts()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._undelivered = 0

    def note(self, caller: CallerKey, request: CallRequest, admission: Admission) -> None:
        """Remember the brake's answer to a check."""
        headroom = admission.headroom
        with self._lock:
            if admission.reservation is None:
                if admission.decision.reason == COST_CAP:
                    self._readings[caller, request.model] = _Reading((None, None, 0), self._delivered)
                return
            self._answered = True
            reading = headroom and _Reading((headroom.usd, headroom.tokens, headroom.calls), self._delivered)
            self._readings[caller, request.model] = reading
            self._latest = reading or self._latest
            if headroom and admission.model == request.model and admission.max_input_tokens is None:
                usage = worst_usage(
                    request.input_tokens, admission.max_output_tokens or request.max_output_tokens
                )
                self._quotes[request.model, request.service_tier] = _Quote(usage, headroom.reserved_usd)

    def take(
        self, caller: CallerKey, request: CallRequest, limit: int | None, may_be_capped: bool
    ) -> Amounts | None:
        """Count one more unchecked call and return what it was counted as, or None if there is no room."""
        with self._lock:
            key = (caller, request.model)
            uncapped = any(caller) and key in self._readings and self._readings[key] is None
            readings = (
                [] if uncapped else [found for found in (self._readings.get(key), self._latest) if found]
            )
            spend = (
                self._priced(request, worst_usage(request.input_tokens, request.max_output_tokens))
                if readings
                else Amounts()
            )
            if limit is not None:
                fits = self._undelivered < limit
            elif not readings:
                fits = self._answered or not may_be_capped or self._undelivered < BLIND_CALLS
            else:
                priced = (request.model, request.service_tier) in self._quotes and not request.unknown_size
                fits = (priced or self._undelivered < BLIND_CALLS) and all(
                    self._fits(r, spend) for r in readings
                )
            if not fits:
                return None
            self._undelivered += 1
            self._spent = self._spent.plus(spend)
            return spend

    def correct(self, taken: Amounts, used: tuple[CallRequest, Usage] | None) -> Amounts:
        """Count a finished call as what it used, which is None if it cost nothing."""
        with self._lock:
            spend = self._priced(*used) if used and taken.calls else Amounts()
            self._spent = self._spent.plus(spend).plus(taken, -1)
            return spend

    def delivered(self, spend: Amounts) -> None:
        """The brake has now heard of an unchecked call, so its later answers include it."""
        with self._lock:
            self._undelivered -= 1
            self._delivered = self._delivered.plus(spend)

    def _fits(self, reading: _Reading, spend: Amounts) -> bool:
        since = self._spent.plus(spend).plus(reading.delivered, -1)
        return all(left is None or used <= left for used, left in zip(since, reading.left, strict=True))

    def _priced(self, request: CallRequest, usage: Usage) -> Amounts:
        """The guard has no prices, so it scales the last worst case that the brake gave for the model."""
        own = self._quotes.get((request.model, request.service_tier))
        prices = (
            quote.usd * _weight(usage, ratio) / max(_weight(quote.usage, ratio), 1)
            for quote in ([own] if own else self._quotes.values())
            for ratio in _OUTPUT_TO_INPUT_PRICE
        )
        return Amounts(max(prices, default=Decimal(0)), usage.input_tokens + usage.output_tokens, 1)


def _weight(usage: Usage, ratio: int) -> int:
    return usage.input_tokens + ratio * usage.output_tokens
