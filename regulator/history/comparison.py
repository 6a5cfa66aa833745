"""Why spend changed from one period to the next.

An agent's cost is written as a product of factors. Each factor gets its Shapley value: the mean, over every
order in which the factors could have changed, of the change that it makes. The parts add up to the whole.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from math import comb
from typing import Final, NamedTuple

from ..counters import Counters, total
from ..prices import TokenRates
from .query import Group

BY: Final = ("service", "agent", "provider", "model")

RatesOf = Callable[[str, str], TokenRates | None]
"""Gives the rates of a model at a provider."""
_Usage = list[tuple[Counters, TokenRates | None]]


class _Factors(NamedTuple):
    calls: float
    prompt_tokens: float
    answer_tokens: float
    """With `prompt_tokens`, the mean for one call."""
    rates: tuple[float, float]
    """The mean listed rate of an input token and of an output token, which the choice of models sets."""
    cache: float
    """What input cost, as a share of its cost with no cache."""
    price: float
    """What was paid, as a share of what the other factors give. Tiers, fees and new prices show here."""

    def cost(self) -> float:
        per_call = self.prompt_tokens * self.rates[0] * self.cache + self.answer_tokens * self.rates[1]
        return self.calls * per_call * self.price


CAUSES: Final = ("calls", "prompt_length", "answer_length", "model", "cache", "price")
"""In the order of the factors."""


def explain(
    before: Mapping[Group, Counters], after: Mapping[Group, Counters], rates_of: RatesOf
) -> dict[str, int]:
    """The change in picodollars by cause. Both periods are grouped by `BY`."""
    agents = defaultdict[Group, tuple[_Usage, _Usage]](lambda: ([], []))
    for side, groups in enumerate((before, after)):
        for (service, agent, provider, model), counters in groups.items():
            agents[service, agent][side].append((counters, rates_of(model or "", provider or "")))
    parts = [0] * len(CAUSES)
    for old, new in agents.values():
        parts = [sum(pair) for pair in zip(parts, _split(old, new), strict=True)]
    return dict(zip(CAUSES, parts, strict=True))


def _split(old: _Usage, new: _Usage) -> list[int]:
    """One agent's change in picodollars, by cause. Rounding errors go to the largest part."""
    change = sum(used.pico for used, _ in new) - sum(used.pico for used, _ in old)
    first, second, count = _factors(old), _factors(new), len(CAUSES)
    if not (first and second):
        # The agent came or went, unless it made calls in both periods and one of them has no price.
        return [0] * (count - 1) + [change] if old and new else [change] + [0] * (count - 1)
    # The cost for each subset of factors that has changed, with the subset as the bits of the index.
    costs = [
        _Factors._make((second if changed >> place & 1 else first)[place] for place in range(count)).cost()
        for changed in range(2**count)
    ]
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


def _factors(usage: _Usage) -> _Factors | None:
    """An agent's cost as factors, or None if one of them would be zero."""
    summed = total(used for used, _ in usage)
    listed = paid = output = 0.0
    for used, known in usage:
        flat = used.pico / max(1, used.input_tokens + used.output_tokens)
        rates = known or TokenRates(flat, flat, flat, flat)
        listed += used.input_tokens * rates.input
        paid += rates.prompt(used.input_tokens, used.cache_read_tokens, used.cache_write_tokens)
        output += used.output_tokens * rates.output
    # Failed and unmetered calls have as a rule no tokens and no cost. A timeout is both.
    calls = max(summed.llm_calls - max(summed.failed_calls, summed.unmetered_calls), 1)
    if min(summed.llm_calls, summed.pico, summed.input_tokens, listed, paid + output) <= 0:
        return None
    prompts, answers = summed.input_tokens, summed.output_tokens
    mean_rates = (listed / prompts, output / max(1, answers))
    return _Factors(
        calls, prompts / calls, answers / calls, mean_rates, paid / listed, summed.pico / (paid + output)
    )
