"""How a listed model's rates depend on the date, the time of day and the service tier."""

from bisect import bisect
from datetime import UTC, date, datetime, timedelta
from datetime import time as clock_time

from genai_prices import types

from ..events import SECOND
from .catalog import Listing
from .rates import Rates

_DAY = 86400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DEARER_TIERS = ("priority", "fast", "ultrafast")
_COUNTED = ("input_mtok", "output_mtok", "requests_kcount")


class Schedule:
    def __init__(self, listing: Listing, tier: str) -> None:
        model = self._model = listing.model
        dearer = tier in _DEARER_TIERS
        # The list files tiers under three keys. A reseller may not pass on the maker's discounts.
        keys = ("service_tier", "processing", "speed") if dearer or not listing.resold else ()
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
        # The standard price would undercharge a dearer tier, so its first figure also covers earlier calls.
        self._known = bool(variants) or not dearer
        self._earliest = min((_starts(each.constraint) for each in variants), default=0) if dearer else 0
        self._periods: dict[tuple[int, int], Rates | None] = {}

    def at(self, time: int) -> Rates | None:
        period = bisect(self._dates, time), bisect(self._hours, time % _DAY) if self._hours else 0
        try:
            return self._periods[period]
        except KeyError:
            rates = self._periods[period] = self._resolve(time)
            return rates

    def _resolve(self, time: int) -> Rates | None:
        day = min(max(time // _DAY, self._earliest // _DAY), 10**6)
        moment = _EPOCH + timedelta(days=day, microseconds=time % _DAY // 1000)
        figures = vars(self._model.get_prices(moment, self._context))
        # No figure at all is how the list says free. One for hours or pages alone does not price tokens.
        if not self._known or (figures and all(figures.get(key) is None for key in _COUNTED)):
            return None
        return Rates(figures)


def _starts(rule: object) -> int:
    return _since_epoch(rule.start_date, clock_time()) if isinstance(rule, types.StartDateConstraint) else 0


def _since_epoch(day: date, hour: clock_time) -> int:
    return int(datetime.combine(day, hour, hour.tzinfo or UTC).timestamp()) * SECOND
