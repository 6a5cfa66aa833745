"""Observations as the ledger's records, which hold no text and so can go in the journal."""

from collections.abc import Sequence
from typing import Final

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from ..events import (
    SECOND,
    Event,
    Observation,
    QualityFeedback,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
)
from .fingerprints import fingerprint
from .index_keys import short_hash
from .records import ENDED, OPEN, LogRecords, SpanRecord

EVENT_KINDS: Final[dict[type, int]] = {TurnStart: 1, ToolCall: 2, ToolResult: 4, Token: 8, TurnComplete: 16}
"""The events that a span, its log records and its duplicates may each repeat, as bits."""
MODEL_CALL: Final = 32
"""The bit for the call itself."""

Events = Sequence[Event]

_FAR_AHEAD = 400 * 86400 * SECOND


def span_records(observations: Sequence[Observation], now: int) -> tuple[list[SpanRecord], list[Events]]:
    """A record for each observation, and apart from it the events, which hold the text."""
    spans: list[SpanRecord] = []
    events: list[Events] = []
    for given in observations:
        span = SpanRecord(
            given.trace_id, given.span_id, ENDED, given.parent_id, given.start, given.end, given.names,
            given.source, given.service, given.scope, given.cost,
        )  # fmt: skip
        if not (0 < given.start <= given.end < now + _FAR_AHEAD and given.trace_id and given.span_id):
            _supply_ids_and_times(span, given, now)
        if given.events:
            kinds = 0
            for event in given.events:
                kinds |= EVENT_KINDS.get(type(event), 0)
                if type(event) is ToolCall:
                    span.requested += (event.name,)
                elif type(event) is TurnStart:
                    span.asked = fingerprint(event.text)
                elif type(event) is TurnComplete:
                    span.answered = fingerprint(event.text)
            span.event_kinds = kinds
            if given.tool and type(result := given.events[0]) is ToolResult:
                span.tool, span.tool_name, span.tool_failed = given.tool, result.name, result.failed
        if given.source != "span" or given.match:
            span.state, span.match = OPEN if given.source == "open" else ENDED, given.match
            span.prompt, span.conversation = given.prompt, given.conversation
            span.progress = given.progress
            span.sub_agent = short_hash(given.sub_agent) if given.sub_agent else 0
            span.logs = LogRecords(_event_hashes(given)) if given.source == "log" else None
        spans.append(span)
        events.append(given.events)
    return spans, events


def _supply_ids_and_times(span: SpanRecord, given: Observation, now: int) -> None:
    """Missing ids are made from the content, so that a resend gets the same ones."""
    if not (span.trace and span.id):
        digest = xxh3_128_hexdigest(repr(given).encode(errors="replace"))
        span.trace, span.id = span.trace or digest, span.id or digest[:16]
    start, end = (time if 0 < time < now + _FAR_AHEAD else 0 for time in (given.start, given.end))
    span.start = start or end or now
    span.end = max(span.start, end)


def _event_hashes(given: Observation) -> tuple[tuple[int, str], ...]:
    """One for each event, telling apart equal events of one batch. Tokens come as a whole and share one."""
    counts: dict[str, int] = {}
    hashes: list[tuple[int, str]] = []
    for event in given.events:
        text = "tokens" if type(event) is Token else repr(event)
        if type(event) is TurnStart:
            text = _turn_as_hashed(event)
        count = counts[text] = counts.get(text, 0) + (type(event) is not Token)
        # One span can hold the records of many calls, and many equal scores.
        when = given.end if given.cost or type(event) is QualityFeedback else 0
        digest = xxh3_64_intdigest(f"{count}:{when}:{text}".encode(errors="replace"))
        hashes.append((digest, event.name if type(event) is ToolCall else ""))
    return tuple(hashes)


def _turn_as_hashed(turn: TurnStart) -> str:
    """The hashes are stored, so this form is fixed, whatever fields the event gains."""
    return (
        f"TurnStart(text={turn.text!r}, index={turn.index}, opens={turn.opens}, history={turn.history!r}, "
        f"instructions={turn.instructions!r}{', media=True' if turn.media else ''})"
    )
