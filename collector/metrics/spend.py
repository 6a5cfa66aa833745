"""Charges as running totals, each call counted once. The caller holds the lock."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from ...regulator import Cost, CostUpdate, Regulator, Usage
from ...regulator.events import SECOND
from ...semconv import metrics as m
from .config import MetricsSettings
from .labels import Key, Vocabulary
from .series import Distribution, Rows

MAX_HELD: Final = 10_000
_MAX_RATES: Final = 1000
# A row holds the tokens of each type, then the cost of each type, then these.
_PLAIN: Final = (m.CALLS, m.ATTRIBUTED, m.SAVED, m.ESTIMATED, m.UNPRICED, m.UNMETERED)
_TYPES: Final = len(m.TOKEN_TYPES)
_CALLS, _ATTRIBUTED, _SAVED, _ESTIMATED, _UNPRICED, _UNMETERED = range(2 * _TYPES, 2 * _TYPES + len(_PLAIN))
_PROBES: Final = (
    Usage(input_tokens=1000),
    Usage(input_tokens=1000, cache_read_tokens=1000),
    Usage(input_tokens=1000, cache_write_tokens=1000),
    Usage(output_tokens=1000),
)


class Spend:
    def __init__(
        self, regulator: Regulator, vocabulary: Vocabulary, errors: Rows, durations: Distribution
    ) -> None:
        self._regulator = regulator
        limit = regulator.config.metrics.read(MetricsSettings).max_label_sets
        self._table = Rows(m.CALLS.labels, 2 * _TYPES + len(_PLAIN), vocabulary, limit)
        self._errors = errors
        self._durations = durations
        self._held: OrderedDict[str, tuple[int, CostUpdate]] = OrderedDict()
        self._withdrawn = 0
        """Published calls that were withdrawn. The charges that come next replace them."""
        self._rates: dict[tuple[str, str], list[int]] = {}
        self._prices = regulator.prices

    def take(self, update: CostUpdate) -> None:
        if update.sign < 0:
            self._withdraw(update)
        elif update.calls and self._withdrawn:
            # Its duration is in the histogram already, and holding it would make a move look like a pause.
            self._withdrawn -= 1
            self._add(update)
        elif update.doubtful and update.call not in self._held:
            now = self._regulator.clock()
            self.release(now)
            hold = self._regulator.config.metrics.read(MetricsSettings).hold
            self._held[update.call] = (now + int(hold * SECOND), update)
        else:
            self._publish(update)

    def release(self, now: int | None) -> None:
        """Publish the held charges that are due, or with None all of them."""
        held = self._held
        while held and (now is None or len(held) >= MAX_HELD or next(iter(held.values()))[0] <= now):
            self._publish(held.popitem(last=False)[1][1])

    def totals(self) -> Iterator[tuple[m.Metric, dict[Key, int]]]:
        rows = self._table.rows.items()
        for metric, first in ((m.TOKENS, 0), (m.COST, _TYPES)):
            types = list(enumerate(m.TOKEN_TYPES, first))
            yield metric, {(*key, name): row[column] for key, row in rows for column, name in types}
        for column, metric in enumerate(_PLAIN, 2 * _TYPES):
            yield metric, {key: row[column] for key, row in rows}

    def _withdraw(self, update: CostUpdate) -> None:
        _, held = self._held.pop(update.call, (0, None))
        if held is None:
            self._withdrawn += update.calls
            self._add(update)
        elif replace(held, sign=-1) != update:
            # Another replica corrected the charge meanwhile, and published the difference.
            self._add(held)
            self._add(update)

    def _publish(self, update: CostUpdate) -> None:
        key = self._add(update)
        if update.calls and update.seconds > 0:
            self._durations.record(key, update.seconds)

    def _add(self, update: CostUpdate) -> Key:
        sign, usage, pico = update.sign, update.usage, update.pico
        # A mistyped model is refused or unpriced, so it costs nothing.
        key = self._table.key((update.service, update.provider, update.model), suspect=not pico)
        row = self._table.rows[key]
        read, written, reasoning = usage.cache_read_tokens, usage.cache_write_tokens, usage.reasoning_tokens
        fresh = max(0, usage.input_tokens - read - written)
        answer = max(0, usage.output_tokens - reasoning)
        row[0] += sign * fresh
        row[1] += sign * read
        row[2] += sign * written
        row[3] += sign * answer
        row[4] += sign * reasoning
        if pico:
            # The ledger keeps one exact cost per call. It is shared out in proportion to the list prices.
            rates = self._list_rates(update.provider, update.model)
            parts = (read * rates[1], written * rates[2], answer * rates[3], reasoning * rates[3])
            whole = fresh * rates[0] + sum(parts)
            for column, part in enumerate(parts, _TYPES + 1):
                if part:
                    share = update.pico * part // whole
                    row[column] += sign * share
                    pico -= share
            row[_TYPES] += sign * pico
        calls = sign * update.calls
        row[_CALLS] += calls
        if update.user:
            row[_ATTRIBUTED] += calls
        row[_SAVED] += sign * update.saved_pico
        if update.unpriced or update.unmetered:
            row[_ESTIMATED] += sign * update.estimated_pico
            row[_UNPRICED] += sign * update.unpriced
            row[_UNMETERED] += sign * update.unmetered
        if update.error:
            self._errors.add((*key, update.error), calls)
        return key

    def _list_rates(self, provider: str, model: str) -> list[int]:
        prices = self._regulator.prices
        if prices is not self._prices or len(self._rates) > _MAX_RATES:
            self._prices, self._rates = prices, {}
        rates = self._rates.get((provider, model))
        if rates is None:
            now = self._regulator.clock()
            quotes = [prices.quote(Cost(model, usage, provider), now) for usage in _PROBES]
            rates = self._rates[provider, model] = [quote.pico if quote else 1 for quote in quotes]
        return rates
