"""How a listed model's rates depend on the date, the time of day and the service tier."""

import math
from bisect import bisect
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock_time
from decimal import Decimal

from genai_prices import types

from ..events import SECOND
from .catalog import Listing
from .rates import RatePeriod, Rates, Steps, flat

_DAY = 86400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_PREMIUM_TIERS = ("priority", "fast", "ultrafast")
_TWELVE_HOUR_WRITE = Decimal(2)
"""OpenAI's rate for a 12-hour cache write, as a multiple of its input rate. The list has no key for it."""


class Schedule:
    """The rates of one listed model in one service tier, with `surcharge` as a factor on its token rates."""

    def __init__(self, listing: Listing, tier: str, surcharge: Decimal) -> None:
        model = self._model = listing.model
        self._surcharge = surcharge
        premium = tier in _PREMIUM_TIERS
        # The list files tiers under three keys. A reseller may not pass on the maker's discounts.
        keys = ("service_tier", "processing", "speed") if premium or not listing.resold else ()
        self._context: dict[str, str] = dict.fromkeys(keys, tier)
        variants = [each for each in model.price_variants or () if each.when.items() <= self._context.items()]
        dated = model.prices if isinstance(model.prices, list) else []
        rules = [each.constraint for each in (*dated, *variants)]
        self._dates = sorted(_starts(rule) for rule in rules if isinstance(rule, types.StartDateConstraint))
        self._hours = sorted(
            _since_epoch(_EPOCH.date(), edge) % _DAY
            for rule in rules
            if isinstance(rule, types.TimeOfDateConstraint)
            for edge in (rule.start_time, rule.end_time)
        )
        # The standard price would undercharge a premium tier, so its first figure also covers earlier calls.
        self._known = bool(variants) or not premium
        self._earliest = min((_starts(each.constraint) for each in variants), default=0) if premium else 0
        self._rates: dict[tuple[int, int], Rates] = {}

    def period(self, time: int) -> RatePeriod:
        """The rates at `time`, and from when until when they hold."""
        by_date, by_hour = bisect(self._dates, time), bisect(self._hours, time % _DAY)
        since, until = [-math.inf, *self._dates, math.inf][by_date : by_date + 2]
        if self._hours:
            midnight = time - time % _DAY
            opens, closes = [0, *self._hours, _DAY][by_hour : by_hour + 2]
            since, until = max(since, midnight + opens), min(until, midnight + closes)
        if self._known and (by_date, by_hour) not in self._rates:
            self._rates[by_date, by_hour] = self._look_up(time)
        return RatePeriod(since, until, self._rates.get((by_date, by_hour)))

    def _look_up(self, time: int) -> Rates:
        day = min(max(time // _DAY, self._earliest // _DAY), 10**6)
        moment = _EPOCH + timedelta(days=day, microseconds=time % _DAY // 1000)
        figures = {
            key: _times(_steps(price), self._surcharge) if key.endswith("_mtok") else _steps(price)
            for key, price in vars(self._model.get_prices(moment, self._context)).items()
            if price is not None
        }
        if "input_mtok" in figures:
            figures.setdefault("cache_write_12h_mtok", _times(figures["input_mtok"], _TWELVE_HOUR_WRITE))
        return Rates(figures)


def _steps(price: Decimal | types.TieredPrices) -> Steps:
    if isinstance(price, Decimal):
        return flat(price)
    return (*flat(price.base), *((tier.start, tier.price) for tier in price.tiers))


def _times(steps: Steps, factor: Decimal) -> Steps:
    return tuple((start, usd * factor) for start, usd in steps)


def _starts(rule: object) -> int:
    return _since_epoch(rule.start_date, clock_time()) if isinstance(rule, types.StartDateConstraint) else 0


def _since_epoch(day: date, hour: clock_time) -> int:
    return int(datetime.combine(day, hour, hour.tzinfo or UTC).timestamp()) * SECOND
