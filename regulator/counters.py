"""The sums that sessions and the history both keep of their calls."""

from collections.abc import Iterable, Sequence
from operator import neg
from typing import Any, Final, NamedTuple

from .money import usd_text
from .updates import CostUpdate


class Counters(NamedTuple):
    """The sums for some calls. They are stored as a plain array in this order."""

    pico: int = 0
    llm_calls: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    unpriced_calls: int = 0
    unmetered_calls: int = 0
    failed_calls: int = 0
    estimated_pico: int = 0
    estimated_tokens: int = 0
    """What token budgets were charged for unmetered calls."""


CALL_COUNTS: Final = Counters._fields[1:-2]
"""Those that users see under the same names."""


def total(rows: Iterable[Sequence[int]]) -> Counters:
    """The sum of some rows, each in the order of `Counters`."""
    return Counters(*map(sum, zip(*rows, strict=True)))


def usage_fields(counters: Counters) -> dict[str, Any]:
    """The counters as users read them, in a session record and in a spend report."""
    counts = dict(zip(CALL_COUNTS, counters[1:], strict=False))
    return counts | {"cost_usd": usd_text(counters.pico), "estimated_usd": usd_text(counters.estimated_pico)}


def counters_of(charge: CostUpdate) -> tuple[int, ...]:
    """What a charge adds, or a withdrawal takes away, in the order of `Counters`."""
    usage = charge.usage
    row = (
        charge.pico, charge.calls, usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens,
        usage.output_tokens, usage.reasoning_tokens, +charge.unpriced, +charge.unmetered,
        1 if charge.error else 0, charge.estimated_pico,
        charge.tokens - usage.input_tokens - usage.output_tokens,
    )  # fmt: skip
    return row if charge.sign > 0 else tuple(map(neg, row))
