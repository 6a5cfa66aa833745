"""One model's prices at one moment, as whole numbers."""

from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from ..config.prices import Price
from ..events import Usage
from ..money import PICO, to_pico

if TYPE_CHECKING:
    from genai_prices.types import TieredPrices

Figures = Mapping[str, "Decimal | TieredPrices | None"]
"""USD under the keys of genai-prices, such as `input_mtok`."""


class Rates:
    """Held in trillionths of a picodollar, as some prices have 18 decimals. Only a total is rounded."""

    __slots__ = ("_bands", "_starts")

    def __init__(self, figures: Figures) -> None:
        tiered = [each for each in figures.values() if not isinstance(each, Decimal | None)]
        self._starts = sorted({tier.start for each in tiered for tier in each.tiers})
        self._bands = [_band(figures, tokens) for tokens in (0, *(start + 1 for start in self._starts))]

    @classmethod
    def of(cls, price: Price) -> "Rates":
        return cls({f"{key}_mtok": rate for key, rate in price if isinstance(rate, Decimal)})

    def at(self, time: int) -> "Rates":
        """As a schedule, they never change."""
        return self

    def charge(self, usage: Usage) -> tuple[int, int]:
        """The cost, and what the cache reads saved, in picodollars."""
        tokens, reads, hourly = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_1h_tokens
        writes = usage.cache_write_tokens if usage.cache_write_tokens > hourly else hourly
        output, reasoning = usage.output_tokens, usage.reasoning_tokens
        # A part that exceeds its whole was plainly counted apart from it.
        if reads + writes > tokens:
            tokens += reads + writes
        if reasoning > output:
            output += reasoning
        per_call, per_input, per_output, read, write, hour, think = self._bands[
            bisect_left(self._starts, tokens)
        ]
        total = per_call + tokens * per_input + output * per_output + reads * read
        if writes or think:
            total += writes * write + hourly * hour + reasoning * think
        return -(-total // PICO), -read * reads // PICO if read < 0 else 0


def _band(figures: Figures, tokens: int) -> tuple[int, int, int, int, int, int, int]:
    """The rates for a prompt of this size. That of a part is what it costs on top of its whole."""

    def rate(key: str, otherwise: int = 0, per: int = 10**6) -> int:
        figure = figures.get(key)
        if figure is None:
            return otherwise
        if not isinstance(figure, Decimal):
            figure = next((tier.price for tier in reversed(figure.tiers) if tokens > tier.start), figure.base)
        return to_pico(figure * (PICO // per))

    per_input, per_output = rate("input_mtok"), rate("output_mtok")
    write = rate("cache_write_mtok", per_input)
    return (
        rate("requests_kcount", per=1000),
        per_input,
        per_output,
        rate("cache_read_mtok", per_input) - per_input,
        write - per_input,
        rate("cache_write_1h_mtok", write) - write,
        rate("output_reasoning_mtok", per_output) - per_output,
    )
