"""One model's prices at one moment, as whole numbers, and the arithmetic of a charge."""

from bisect import bisect_left
from collections.abc import Mapping
from decimal import Decimal
from typing import Final, NamedTuple

from msgspec.structs import asdict

from ..config.prices import Price
from ..events import Extras, Usage
from ..money import PICO, to_pico

Steps = tuple[tuple[int, Decimal], ...]
"""A price by prompt size. Each pair is a number of tokens, and the USD for prompts longer than that."""
Figures = Mapping[str, Steps]
"""Prices under the keys of genai-prices, such as `input_mtok`."""

_MILLION: Final = 10**6


class BilledUnit(NamedTuple):
    """Something that is billed apart from tokens."""

    keys: tuple[str, ...]
    """The price keys that can hold its rate. The first that a model has counts."""
    per: int
    """How many of it a rate is for."""
    estimate: str
    """USD for one where no rate is known: about the highest that a large provider asks."""


UNITS: Final = {
    "web_searches": BilledUnit(("web_searches_kcount",), 1000, "0.035"),
    "file_searches": BilledUnit(("storage_searches_kcount",), 1000, "0.0025"),
    "code_executions": BilledUnit(("code_executions_kcount",), 1000, "0.03"),
    "images": BilledUnit(("images_kcount",), 1000, "0.25"),
    "audio_seconds": BilledUnit(("input_audio_hours", "audio_hours"), 3600, "0.001"),
    "input_characters": BilledUnit(("input_mchars",), _MILLION, "0.0001"),
    "pages": BilledUnit(("input_document_kpages",), 1000, "0.005"),
}
"""By their fields in `Extras`."""
_MEDIA: Final = ("audio", "image", "video")


def flat(usd: Decimal) -> Steps:
    """A price that is the same for a prompt of any size."""
    return ((-1, usd),)


def configured(price: Price, *, estimating: bool = False) -> Figures:
    """A price from the config. `estimating` fills in the units for which it has no rate."""
    figures = {f"{key}_mtok": flat(usd) for key, usd in asdict(price).items() if isinstance(usd, Decimal)}
    for name, unit in UNITS.items():
        if (usd := getattr(price.each, name)) is not None or estimating:
            figures[unit.keys[0]] = flat((Decimal(unit.estimate) if usd is None else usd) * unit.per)
    return figures


class _Band(NamedTuple):
    """The rates for prompts of one size. The rate of a part is what it costs on top of its whole."""

    call: int
    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    extras: dict[str, int]
    """By their fields in `Extras`. A unit with no known rate is absent."""


class TokenRates(NamedTuple):
    """Picodollars for one token of each kind. They are for estimates, and never for a charge."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def prompt(self, tokens: float, reads: float, writes: float) -> float:
        """The cost of a prompt of `tokens`, of which some are read from the cache and some written."""
        return (tokens - reads - writes) * self.input + reads * self.cache_read + writes * self.cache_write


class Rates:
    """Held in trillionths of a picodollar, as some prices have 18 decimals. Only a total is rounded."""

    __slots__ = ("_bands", "_starts", "per_token", "prices_tokens")

    def __init__(self, figures: Figures) -> None:
        self._starts = sorted({start for steps in figures.values() for start, _ in steps[1:]})
        self._bands = [_band(figures, tokens) for tokens in (0, *(start + 1 for start in self._starts))]
        self.prices_tokens = not figures or any(key.endswith(("_mtok", "requests_kcount")) for key in figures)
        """False for a model that is billed only by the hour, character or page."""
        band = self._bands[0]
        rates = (band.input, band.output, band.input + band.cache_read, band.input + band.cache_write)
        self.per_token = TokenRates(*(rate / PICO for rate in rates))
        """The rates for a short prompt."""

    def charge(self, usage: Usage) -> tuple[int, int]:
        """The cost of all that has a rate, and what the cache reads saved, in picodollars."""
        tokens, reads, hourly = usage.input_tokens, usage.cache_read_tokens, usage.cache_write_1h_tokens
        writes = usage.cache_write_tokens if usage.cache_write_tokens > hourly else hourly
        output, reasoning = usage.output_tokens, usage.reasoning_tokens
        # A part that exceeds its whole was plainly counted apart from it.
        if reads + writes > tokens:
            tokens += reads + writes
        if reasoning > output:
            output += reasoning
        per_call, per_input, per_output, read, write, hour, think, extra = self._bands[
            bisect_left(self._starts, tokens) if self._starts else 0
        ]
        total = per_call + tokens * per_input + output * per_output + reads * read
        if writes or think:
            total += writes * write + hourly * hour + reasoning * think
        if usage.extras:
            counts = _within_wholes(usage.extras, tokens, output, reads, writes - hourly)
            total += sum(count * extra.get(name, 0) for name, count in counts.items())
        return -(-total // PICO), -read * reads // PICO if reads and read < 0 else 0

    def covers(self, usage: Usage) -> bool:
        """Whether these rates can price the call at all. A price by the hour says nothing of tokens."""
        known = self._bands[0].extras
        return self.prices_tokens or any(getattr(usage.extras, name, 0) for name in UNITS if name in known)

    def left_out(self, extras: Extras) -> Usage:
        """The units for which `charge` has no rate."""
        unknown = UNITS.keys() - self._bands[0].extras.keys()
        return Usage(extras=Extras(**{name: getattr(extras, name) for name in unknown}))


class RatePeriod(NamedTuple):
    """The rates that hold from one time until just before another. None if they are not known."""

    since: float
    until: float
    rates: Rates | None


def _within_wholes(extras: Extras, inputs: int, outputs: int, reads: int, writes: int) -> dict[str, int]:
    """The extra counts, with each part cut down to what is left of its whole."""
    counts = {name: getattr(extras, name) for name in UNITS}
    counts["cache_write_12h_tokens"] = min(extras.cache_write_12h_tokens, writes)
    uncached = inputs - reads
    for medium in _MEDIA:
        whole, read, made = f"input_{medium}_tokens", f"cache_{medium}_read_tokens", f"output_{medium}_tokens"
        # Where the cache reads are not split by medium, what the uncached input cannot hold was cached.
        cached = counts[read] = min(max(getattr(extras, read), getattr(extras, whole) - uncached), reads)
        fresh = min(max(getattr(extras, whole) - cached, 0), uncached)
        counts[whole], counts[made] = cached + fresh, min(getattr(extras, made), outputs)
        uncached, reads, outputs = uncached - fresh, reads - cached, outputs - counts[made]
    return counts


def _band(figures: Figures, tokens: int) -> _Band:
    def rate(key: str, otherwise: int = 0, per: int = _MILLION) -> int:
        if key not in figures:
            return otherwise
        usd = next(usd for start, usd in reversed(figures[key]) if tokens > start)
        return to_pico(usd.scaleb(12)) // per

    per_input, per_output = rate("input_mtok"), rate("output_mtok")
    read, write = rate("cache_read_mtok", per_input), rate("cache_write_mtok", per_input)
    extras = {
        name: rate(key, per=unit.per)
        for name, unit in UNITS.items()
        for key in reversed(unit.keys)
        if key in figures
    }
    if not figures:  # The list marks a model as free by giving it no figure at all.
        extras = dict.fromkeys(UNITS, 0)
    extras["cache_write_12h_tokens"] = rate("cache_write_12h_mtok", write) - write
    for medium in _MEDIA:
        fresh = rate(f"input_{medium}_mtok", per_input)
        cached = rate(f"cache_{medium}_read_mtok", read if "cache_read_mtok" in figures else fresh)
        extras[f"input_{medium}_tokens"] = fresh - per_input
        extras[f"cache_{medium}_read_tokens"] = cached - fresh - (read - per_input)
        extras[f"output_{medium}_tokens"] = rate(f"output_{medium}_mtok", per_output) - per_output
    return _Band(
        rate("requests_kcount", per=1000),
        per_input,
        per_output,
        read - per_input,
        write - per_input,
        rate("cache_write_1h_mtok", write) - write,
        rate("output_reasoning_mtok", per_output) - per_output,
        extras,
    )
