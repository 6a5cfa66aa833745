"""The sums that sessions and the history both keep of their calls."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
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
    later_calls: int = 0
    """Those that are not their agent's first in the session. Only the history counts this and the rest."""
    later_input_tokens: int = 0
    later_read_tokens: int = 0
    missed_calls: int = 0
    missed_tokens: int = 0
    """With `missed_calls`, what calls could have read of their conversation's last prompt, and did not."""


CALL_COUNTS: Final = Counters._fields[1 : Counters._fields.index("estimated_pico")]
"""Those that users see under the same names."""
_BLOCK_TOKENS: Final = 256
"""A provider caches whole blocks, so a read that falls short by less than this is no miss."""


def total(rows: Iterable[Sequence[int]]) -> Counters:
    """The sum of some rows, each in the order of `Counters`. A row may leave out zeros at its end."""
    return Counters(*map(sum, zip_longest(*rows, fillvalue=0)))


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


def later_counters(charge: CostUpdate, reusable: int | None) -> tuple[int, ...]:
    """What follows `counters_of` in the history. `reusable` is as in the call's `SpanRecord`."""
    if reusable is None:
        return ()
    sign, reads = charge.sign, charge.usage.cache_read_tokens
    missed = sign if reusable - reads >= _BLOCK_TOKENS else 0
    return sign, sign * charge.usage.input_tokens, sign * reads, missed, missed * (reusable - reads)
