"""Why spend changed from one period to the next.

An agent's cost is worked out with each cause as it was in either period. Each cause gets its Shapley value:
the mean, over every order in which they could have changed, of the change that it makes. Calls with no known
price are valued like the rest, and that value is taken off again as a part of its own. The parts add up to
the whole.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import comb
from typing import Final, NamedTuple

from ..counters import Counters, total
from ..prices import TokenRates
from .query import Group

BY: Final = ("service", "agent", "provider", "model")
CAUSES: Final = ("calls", "prompt_length", "answer_length", "model", "cache", "price")
UNKNOWN_PRICE: Final = "unknown_price"

RatesOf = Callable[[str, str], TokenRates | None]
"""Gives the rates of a model at a provider."""
_PERIODS: Final = (0, 1)
"""The earlier and the later. A pair of anything below has one for each."""


class _Usage(NamedTuple):
    """An agent's calls to one model in one period."""

    sums: Counters
    calls: int
    rates: TokenRates

    def listed(self) -> float:
        """What the mean call costs at the standard rates."""
        sums, rates = self.sums, self.rates
        prompts = rates.prompt(sums.input_tokens, sums.cache_read_tokens, sums.cache_write_tokens)
        return (prompts + sums.output_tokens * rates.output) / self.calls

    def writes(self) -> tuple[float, float]:
        """The tokens that the mean call wrote to the cache, and all those that it did not read."""
        sums, calls = self.sums, self.calls
        return sums.cache_write_tokens / calls, (sums.input_tokens - sums.cache_read_tokens) / calls


class _Prompts(NamedTuple):
    """Some of those calls: their share of them all, and their means."""

    share: float
    tokens: float
    reads: float
    misses: float = 0
    missed_tokens: float = 0


def explain(
    before: Mapping[Group, Counters], after: Mapping[Group, Counters], rates_of: RatesOf
) -> dict[str, int]:
    """The change in picodollars by cause. Both periods are grouped by `BY`."""
    agents = defaultdict[Group, tuple[dict[Group, _Usage], dict[Group, _Usage]]](lambda: ({}, {}))
    for group in {**before, **after}:
        (provider, model), pair = group[2:], [period.get(group, Counters()) for period in (before, after)]
        both = total(pair)
        flat = both.pico / max(1, both.input_tokens + both.output_tokens)
        rates = rates_of(model or "", provider or "") or TokenRates(flat, flat, flat, flat)
        for models, sums in zip(agents[group[:2]], pair, strict=True):
            # Failed and unmetered calls have as a rule no tokens and no cost. A timeout is both.
            calls = sums.llm_calls - max(sums.failed_calls, sums.unmetered_calls)
            if calls > 0 or sums.pico:
                models[group] = _Usage(sums, max(calls, 1), rates)
    parts = [0] * (len(CAUSES) + 1)
    for periods in agents.values():
        valued = _with_unpriced_valued(periods)
        unknown = _change(periods) - _change(valued)
        parts = [sum(pair) for pair in zip(parts, [*_split(valued), unknown], strict=True)]
    return dict(zip((*CAUSES, UNKNOWN_PRICE), parts, strict=True))


def _spent(models: Mapping[Group, _Usage]) -> int:
    return sum(used.sums.pico for used in models.values())


def _change(periods: Sequence[Mapping[Group, _Usage]]) -> int:
    return _spent(periods[1]) - _spent(periods[0])


def _shares(periods: Sequence[Mapping[Group, _Usage]]) -> dict[Group, list[float]]:
    """Each model's share of the agent's calls in each period."""
    counts = [sum(used.calls for used in models.values()) for models in periods]
    return {
        name: [
            models[name].calls / n if name in models else 0 for models, n in zip(periods, counts, strict=True)
        ]
        for name in {**periods[0], **periods[1]}
    }


def _with_unpriced_valued(periods: Sequence[Mapping[Group, _Usage]]) -> list[dict[Group, _Usage]]:
    """Otherwise a move to a model or a tier with no known price would look like a saving.

    Such a model is given the rates of the one that it most replaced, or was replaced by.
    """
    shares = _shares(periods)
    priced = {name: used.rates for models in periods for name, used in models.items() if any(used.rates)}
    replaced = max(priced, key=lambda name: abs(shares[name][1] - shares[name][0]), default=None)

    def valued(used: _Usage) -> _Usage:
        if replaced is None or not (unpriced := used.sums.unpriced_calls):
            return used
        used = used if any(used.rates) else used._replace(rates=priced[replaced])
        # A call also counts as unpriced if only a fee is, and its tokens are then in the cost.
        missing = min(used.listed() * unpriced, used.listed() * used.calls - used.sums.pico)
        return used._replace(sums=used.sums._replace(pico=used.sums.pico + max(0, int(round(missing, -3)))))

    return [{name: valued(used) for name, used in models.items()} for models in periods]


def _split(periods: Sequence[Mapping[Group, _Usage]]) -> list[int]:
    """One agent's change in picodollars, by cause. Rounding errors go to the largest part."""
    change, count = _change(periods), len(CAUSES)
    if min(map(_spent, periods)) <= 0:
        # The agent came or went, unless it made calls in both periods and those of one were free.
        return [0] * (count - 1) + [change] if all(periods) else [change] + [0] * (count - 1)
    costs = _costs(periods)
    parts = [
        round(
            sum(
                (costs[changed | bit] - costs[changed]) / (count * comb(count - 1, changed.bit_count()))
                for changed in range(2**count)
                if not changed & bit
            ),
            -3,  # Below a nanodollar there is only the error of floats.
        )
        for bit in (1 << place for place in range(count))
    ]
    whole = [int(part) for part in parts]
    whole[whole.index(max(whole, key=abs))] += change - sum(whole)
    return whole


def _costs(periods: Sequence[Mapping[Group, _Usage]]) -> list[float]:
    """An agent's cost for each subset of `CAUSES` that has changed, which is the bits of the index."""
    counts = [sum(used.calls for used in models.values()) for models in periods]
    shares = _shares(periods)
    # A model that one period lacks is compared with the one that it most replaced, or was replaced by.
    ranked = sorted(shares, key=lambda name: shares[name][1] - shares[name][0])
    stand_ins = [periods[0].get(ranked[0]), periods[1].get(ranked[-1])]
    costs = [0.0] * 2 ** len(CAUSES)
    for name, share in shares.items():
        own = periods[0].get(name) or periods[1][name]
        per_call = _call_costs([periods[at].get(name) or stand_ins[at] or own for at in _PERIODS], own.rates)
        for changed, bits in enumerate(product(_PERIODS, repeat=len(CAUSES))):
            price, cache, model, answer, prompt, calls = bits
            costs[changed] += counts[calls] * share[model] * per_call[calls, prompt, answer, cache, price]
    return costs


def _call_costs(pair: Sequence[_Usage], rates: TokenRates) -> dict[tuple[int, ...], float]:
    """A mean call's cost at `rates`, by the period of each of `CAUSES` but the model."""
    # A session's first call has less to read than the rest, so shorter runs would look like a worse cache.
    apart = all(0 < used.sums.later_calls < used.calls for used in pair)
    kinds = list(zip(*(_prompts(used, apart=apart) for used in pair), strict=True))
    # Only a provider that charges for writes reports them.
    writers = [used for used in pair if used.rates.cache_write != used.rates.input] or pair
    writes = _scaling([writers[0].writes(), writers[-1].writes()])
    surcharge = _scaling([(used.sums.pico / used.calls - used.listed(), used.listed()) for used in pair])
    costs: dict[tuple[int, ...], float] = {}
    for calls, prompt, cache in product(_PERIODS, repeat=3):
        tokens = sum(kind[calls].share * kind[prompt].tokens for kind in kinds)
        reads = sum(kind[calls].share * _reads(kind[prompt], kind[cache]) for kind in kinds)
        for answer, price in product(_PERIODS, repeat=2):
            listed = rates.prompt(tokens, reads, writes(cache, tokens - reads))
            listed += pair[answer].sums.output_tokens / pair[answer].calls * rates.output
            costs[calls, prompt, answer, cache, price] = listed + surcharge(price, listed)
    return costs


def _prompts(used: _Usage, *, apart: bool) -> list[_Prompts]:
    """All of the calls together, or the first and the later calls of sessions `apart`."""
    sums, calls = used.sums, used.calls
    tokens, reads, missed = sums.input_tokens, sums.cache_read_tokens, (sums.missed_calls, sums.missed_tokens)
    kinds = [(calls, tokens, reads, *missed)]
    if apart:
        later = (sums.later_calls, sums.later_input_tokens, sums.later_read_tokens)
        kinds = [(calls - later[0], tokens - later[1], reads - later[2]), (*later, *missed)]
    return [_Prompts(count / calls, *(summed / count for summed in rest)) for count, *rest in kinds]


def _reads(prompts: _Prompts, caching: _Prompts) -> float:
    """What `prompts` would have read from the cache, had it worked as well as it did for `caching`."""
    reads, worse = prompts.reads, max(prompts, caching, key=lambda each: each.misses)
    if (reads or caching.reads) and min(worse.misses, worse.missed_tokens) > 0:
        # A miss loses this share of what was reusable.
        lost = worse.missed_tokens / worse.misses / (worse.reads + worse.missed_tokens)
        reads += (prompts.misses - caching.misses) * lost * (prompts.reads + prompts.missed_tokens)
    # Text that is added or removed moves the reads its own way, and by no more than its size.
    low, high = sorted((caching.reads, caching.reads + prompts.tokens - caching.tokens))
    return min(max(reads, low, 0), max(high, 0))


def _scaling(pair: Sequence[tuple[float, float]]) -> Callable[[int, float], float]:
    """Given an amount and its base in each period, says what a period's amount would be on another base.

    A tier's surcharge grows with its base and a fee does not. This takes the mix of the two that leaves the
    least change to explain.
    """
    (was, old_base), (now, new_base) = pair
    scaled = 1.0
    if was and old_base and new_base != old_base:
        scaled = min(max((now / was - 1) / (new_base / old_base - 1), 0), 1)

    def amount(period: int, base: float) -> float:
        known, known_base = pair[period]
        return known * (1 - scaled + scaled * base / known_base) if known_base else known

    return amount
