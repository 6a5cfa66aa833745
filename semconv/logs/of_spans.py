"""Log records, put together as the span would have been had it held their content."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Final

from ..messages.events import ATTRIBUTE_EVENTS, CHOICE, DETAILS, MESSAGE_EVENTS
from ..raw import RawLog, RawSpan, derived_ids
from ..spans.evaluations import EVALUATION, SCORE
from ..values import content, is_map, label, parse

LOG_EVENTS: Final = frozenset({*ATTRIBUTE_EVENTS, *MESSAGE_EVENTS, CHOICE, EVALUATION})
LOG_MARKERS: Final = frozenset({"event.name", "gen_ai.input.messages", "gen_ai.output.messages", SCORE})
"""Older SDKs have no field for an event's name."""


def as_spans(records: Sequence[RawLog]) -> Iterator[RawSpan]:
    """One span for each call that the conventions' records tell of. Other records are passed over."""
    groups: dict[tuple[str, str], list[RawLog]] = {}
    for record in records:
        name = event_name(record)
        if name not in LOG_EVENTS:
            continue
        # OpenLIT's records repeat its spans in full, and on streams they bear the id of the parent span.
        if name == DETAILS and (
            record.scope.startswith("openlit") or "openlit.agent.version_hash" in record.attributes
        ):
            continue
        if record.trace_id and record.span_id:
            groups.setdefault((record.trace_id, record.span_id), []).append(record)
        elif name in (DETAILS, EVALUATION):
            groups.setdefault(derived_ids(record.trace_id, fingerprint(record)), []).append(record)
    for (trace_id, span_id), group in groups.items():
        group = sorted(_sent_once(group), key=lambda record: record.time)
        # Instrumentation that makes no span of its own logs all its calls under the application's.
        calls = [record for record in group if event_name(record) == DETAILS]
        if len(calls) > 1:
            yield from (_as_span(trace_id, span_id, [record]) for record in calls)
            group = [record for record in group if event_name(record) != DETAILS]
        if group:
            yield _as_span(trace_id, span_id, group)


def event_name(record: RawLog) -> str:
    """The attribute goes first, because Codex fills the record's own field with a place in its source."""
    attributes = record.attributes
    if name := label(attributes.get("event.name")) or record.event_name:
        return name
    return EVALUATION if SCORE in attributes else "" if LOG_MARKERS.isdisjoint(attributes) else DETAILS


def fingerprint(record: RawLog) -> str:
    """Text that is the same for a record and its resend, and for no other."""
    whole = (record.time, record.event_name, dict(record.attributes), record.body)
    return content(whole) or repr(whole)


def _sent_once(group: list[RawLog]) -> list[RawLog]:
    """A prompt may repeat a message within one tick of the clock. Only a resend repeats all of them."""
    if min(Counter((record.time, record.event_name) for record in group).values()) == 1:
        return group
    prints = [fingerprint(record) for record in group]
    if min(Counter(prints).values()) == 1:
        return group
    return list(dict(zip(prints, group, strict=True)).values())


def _as_span(trace_id: str, span_id: str, group: list[RawLog]) -> RawSpan:
    attributes: dict[str, Any] = {}
    events: list[tuple[str, dict[str, Any]]] = []
    for record in group:
        body = parse(record.body) if record.body else None
        fields = {**record.attributes, **body} if is_map(body) else dict(record.attributes)
        name = event_name(record)
        if name in ATTRIBUTE_EVENTS:
            attributes |= fields
        else:
            attributes |= record.attributes
            events.append((name, fields))
    attributes.pop(SCORE, None)
    head = group[0]
    return RawSpan(
        trace_id, span_id, "", "", head.time, group[-1].time, attributes, head.resource, head.scope, events
    )
