"""Pairing a coding agent's span, log record and transcript line for one call, which share a `match`."""

from msgspec.structs import replace
from xxhash import xxh32_intdigest

from ..events import SECOND
from ..owner_keys import SESSION, USER, resolved
from ..stores.transaction import Transaction
from .index_keys import MATCH_DELAY, match_keys, short_hash
from .links import Links
from .records import BY_MATCH, MAX_AUTHORITATIVE, TRACES, Match, SpanKey, SpanRecord
from .traces import Traces

_MAX_MATCHES = 3 * MAX_AUTHORITATIVE
_USUAL_DELAY = 10 * SECOND


class ByMatch:
    def __init__(self, tx: Transaction, traces: Traces, links: Links) -> None:
        self._tx, self._traces, self._links = tx, traces, links

    def pair(self, span: SpanRecord) -> None:
        """Add a report to the nearest call whose every report agrees with it, even one that has expired."""
        new, indexes = _as_match(span), [self._tx[BY_MATCH][key] for key in match_keys(span)]
        known = {each.key: each for index in indexes for each in index if each.key != new.key}.values()
        ruled_out = {each.call for each in known if not _is_match(new, each)}
        if fitting := [each for each in known if each.call not in ruled_out]:
            new = replace(new, call=min(fitting, key=lambda each: (abs(each.end - new.end), each.key)).call)
            self._join(span, [each.key for each in fitting if each.call == new.call])
        for index in indexes:
            index[:] = [*index[1 - _MAX_MATCHES :], new]

    def _join(self, span: SpanRecord, reports: list[SpanKey]) -> None:
        self._tx.prefetch((TRACES, [trace for trace, _ in reports]))
        others = {key: self._traces.find_anywhere(key) for key in reports}
        for other in filter(None, others.values()):
            self._links.link(span, other)
        if not any(other and other.charge for other in others.values()):
            # The charge lies with a report that has expired, if any, and a duplicate of that gets none.
            span.duplicates += tuple(key for key, other in others.items() if other is None)


def _as_match(span: SpanRecord) -> Match:
    """The report as the only one of its call."""
    names, usage = resolved(span.names or {}), span.cost and span.cost.usage
    given = (span.conversation, names.get(SESSION), names.get(USER))
    owners = tuple(short_hash(name) if name else 0 for name in given)
    output, reasoning = (usage.output_tokens, usage.reasoning_tokens) if usage else (None, 0)
    call = xxh32_intdigest((span.trace + span.id).encode(errors="replace"))
    return Match((span.trace, span.id), call, span.source, span.end, owners, output, reasoning)


def _is_match(first: Match, second: Match) -> bool:
    """Whether two reports with one `match` can be of one call or tool."""
    # The first name that both give decides, since the user may have been renamed in between.
    same_owner = next((a == b for a, b in zip(first.owners, second.owners, strict=True) if a and b), True)
    if first.source == second.source or not same_owner:
        return False
    delay = abs(first.end - second.end)
    if not (first.output and second.output):
        return delay <= (MATCH_DELAY if first.output == second.output else _USUAL_DELAY)
    # Gemini CLI's spans leave out reasoning.
    return delay <= MATCH_DELAY and first.output - second.output in (0, first.reasoning - second.reasoning)
