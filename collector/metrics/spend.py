"""Charges as running totals, each call counted once. The caller holds the lock."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from ...regulator import Cost, CostUpdate, Regulator, Usage
from ...regulator.events import SECOND
from ...regulator.owner_keys import AGENT
from ...semconv import metrics as m
from .config import MetricsSettings
from .labels import LabelSet, LabelValues
from .series import HistogramTable, SeriesTable

MAX_HELD: Final = 10_000
_MAX_RATES: Final = 1000
# A row holds the tokens of each type, then the cost of each type, then these.
_UNTYPED: Final = (m.CALLS, m.ATTRIBUTED, m.SAVED, m.ESTIMATED, m.UNPRICED, m.UNMETERED)
_BY_AGENT: Final = (m.AGENT_COST, m.AGENT_INPUT, m.AGENT_CACHE_READ)
_TYPES: Final = len(m.TOKEN_TYPES)
_AMOUNTS: Final = attrgetter("pico", "calls", "saved_pico", "estimated_pico", "unpriced", "unmetered")
# A thousand tokens of each type, to learn its list price.
_SAMPLES: Final = (
    Usage(input_tokens=1000),
    Usage(input_tokens=1000, cache_read_tokens=1000),
    Usage(input_tokens=1000, cache_write_tokens=1000),
    Usage(output_tokens=1000),
    Usage(output_tokens=1000, reasoning_tokens=1000),
)


class SpendTotals:
    """Cost, tokens and calls by service, provider and model, and a few of them by agent.

    A provisional charge, which a better report may soon replace, is held back for `settings.hold`.
    """

    def __init__(
        self,
        regulator: Regulator,
        settings: MetricsSettings,
        label_values: LabelValues,
        errors: SeriesTable,
        durations: HistogramTable,
    ) -> None:
        width = 2 * _TYPES + len(_UNTYPED)
        self._table = SeriesTable(m.CALLS.labels, width, label_values, settings.max_label_sets)
        self._agents = SeriesTable(m.AGENT_COST.labels, len(_BY_AGENT), label_values, settings.max_label_sets)
        self._regulator, self._errors, self._durations = regulator, errors, durations
        self._hold = int(settings.hold * SECOND)
        self._held: OrderedDict[str, tuple[int, CostUpdate]] = OrderedDict()
        """Provisional charges by call, each with the time at which it is due."""
        self._withdrawn = 0
        """Counted calls that were withdrawn. The charges that come next replace them."""
        self._rates: dict[tuple[str, str], list[int]] = {}
        self.prices = regulator.prices
        """The prices by which costs are split into types."""

    def add(self, updates: Iterable[CostUpdate]) -> None:
        """Take updates in order."""
        new: list[CostUpdate] = []
        corrections: list[CostUpdate] = []
        for update in updates:
            if update.sign < 0:
                corrections += self._withdraw(update)
            elif self._withdrawn and update.calls:
                # Its duration is counted already, and holding it would make a move look like a pause.
                self._withdrawn -= 1
                corrections.append(update)
            elif update.doubtful and update.call not in self._held:
                new += self._pop_due(update.first_charged)
                self._held[update.call] = (update.first_charged + self._hold, update)
            else:
                new.append(update)
        self._count(new, timed=True)
        self._count(corrections, timed=False)
        if self._regulator.prices is not self.prices or len(self._rates) > _MAX_RATES:
            self.prices, self._rates = self._regulator.prices, {}

    def release(self, now: int | None) -> None:
        """Count the held charges that are due, or with None all of them."""
        self._count(self._pop_due(now), timed=True)

    def totals(self) -> Iterator[tuple[m.Metric, dict[LabelSet, int]]]:
        """The true total of each series of each metric. Money is in picodollars."""
        rows = self._table.rows.items()
        for metric, first in ((m.TOKENS, 0), (m.COST, _TYPES)):
            types = list(enumerate(m.TOKEN_TYPES, first))
            yield metric, {(*key, name): row[column] for key, row in rows for column, name in types}
        for column, metric in enumerate(_UNTYPED, 2 * _TYPES):
            yield metric, {key: row[column] for key, row in rows}
        for column, metric in enumerate(_BY_AGENT):
            yield metric, {key: row[column] for key, row in self._agents.rows.items()}

    def _pop_due(self, now: int | None) -> Iterator[CostUpdate]:
        held = self._held
        while held and (now is None or len(held) >= MAX_HELD or next(iter(held.values()))[0] <= now):
            yield held.popitem(last=False)[1][1]

    def _withdraw(self, update: CostUpdate) -> list[CostUpdate]:
        """What to count for a withdrawal: nothing, if it cancels a held charge."""
        _, held = self._held.pop(update.call, (0, None))
        if held is None:
            self._withdrawn += update.calls
            return [update]
        # They differ if another replica corrected the charge meanwhile, and counted the difference.
        return [] if replace(held, sign=-1) == update else [held, update]

    def _count(self, updates: Iterable[CostUpdate], *, timed: bool) -> None:
        groups: defaultdict[tuple[object, ...], list[CostUpdate]] = defaultdict(list)
        for u in updates:
            agent = u.names.get(AGENT)
            groups[u.service, agent, u.provider, u.model, u.error, u.sign, not u.user, not u.pico].append(u)
        for group in groups.values():
            first = group[0]
            # A mistyped model is refused or unpriced, so it costs nothing.
            key = self._table.key((first.service, first.provider, first.model), suspect_model=not first.pico)
            sums = self._sum(group)
            by_agent = (sum(sums[_TYPES : 2 * _TYPES]), sum(sums[:3]), sums[1])
            agent_row = self._agents.rows[self._agents.key((first.service, first.agent))]
            for row, amounts in ((self._table.rows[key], sums), (agent_row, by_agent)):
                for column, amount in enumerate(amounts):
                    row[column] += first.sign * amount
            if first.error:
                self._errors.add((*key, first.error), first.sign * sum(u.calls for u in group))
            if timed and (seconds := [u.seconds for u in group if u.calls and u.seconds > 0]):
                self._durations.record(key, seconds)

    def _sum(self, group: list[CostUpdate]) -> list[int]:
        """The row for updates that share their labels, and that all have a user or all have none."""
        first, usages = group[0], [update.usage for update in group]
        uncached = [u.input_tokens - u.cache_read_tokens - u.cache_write_tokens for u in usages]
        answers = [u.output_tokens - u.reasoning_tokens for u in usages]
        tokens = [
            sum([count for count in uncached if count > 0]),
            sum([u.cache_read_tokens for u in usages]),
            sum([u.cache_write_tokens for u in usages]),
            sum([count for count in answers if count > 0]),
            sum([u.reasoning_tokens for u in usages]),
        ]
        pico, calls, *others = map(sum, zip(*map(_AMOUNTS, group), strict=True))
        return [*tokens, *self._split(pico, tokens, first), calls, calls if first.user else 0, *others]

    def _split(self, pico: int, tokens: list[int], call: CostUpdate) -> list[int]:
        """Share an exact cost out among the token types, in proportion to the list prices of the model."""
        if not pico:
            return [0] * _TYPES
        rates = self._rates.get((call.provider, call.model))
        if rates is None:
            now = self._regulator.clock()
            quotes = [self.prices.quote(Cost(call.model, usage, call.provider), now) for usage in _SAMPLES]
            rates = self._rates[call.provider, call.model] = [quote.pico if quote else 1 for quote in quotes]
        weights = [count * rate for count, rate in zip(tokens, rates, strict=True)]
        shares = [weight and pico * weight // sum(weights) for weight in weights[1:]]
        return [pico - sum(shares), *shares]
