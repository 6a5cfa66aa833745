"""JSON documents in any known format, as OTLP requests. A damaged record costs only itself."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import IO, Any

import msgspec

from ...semconv.values import is_map
from ..otlp import OtlpError, Request, decode_json
from .json_formats import LOGS, MALFORMED, SPANS, Nesting, OnDamage, SavedRecord, records
from .json_stream import documents

BATCH, BATCH_BYTES = 1024, 8 * 2**20
"""Spans that were saved one by one are gathered into requests this large, to be put in order of time."""
_STANDARD = {nesting.resources: nesting for nesting in (SPANS, LOGS)}
_FIRST_TRACE_ID = re.compile(rb'"traceId":\s*"([^"]{1,40})')
_TRACE_ID_DIGITS = 32

_Placed = tuple[int, SavedRecord]
"""A record, after the line on which its document begins."""


def requests(stream: IO[bytes], on_damage: OnDamage) -> Iterator[Request]:
    """The trace and log requests of a stream."""
    pending: list[_Placed] = []
    batch_start = 0
    for (line, document), position in documents(stream, on_damage):
        if (request := _standard_request(document)) is not None:
            yield from _requests(pending, on_damage)
            pending.clear()
            yield request
            continue

        def damaged(cause: str, line: int = line) -> None:
            on_damage(f"line {line}: {cause}")

        try:
            pending += ((line, record) for record in records(_decoded(document), damaged))
        except MALFORMED:
            damaged("nested too deeply, or holds an impossible number")
        if len(pending) >= BATCH or position - batch_start >= BATCH_BYTES:
            batch_start = position
            yield from _requests(pending, on_damage)
            pending.clear()
    yield from _requests(pending, on_damage)


def _standard_request(document: Any) -> Request | None:
    """A sound document in OTLP/JSON as it is specified, which needs no Python code for each record."""
    if not is_map(document) or len(document) != 1:
        return None
    ((key, value),) = document.items()
    if key not in _STANDARD or type(value) is not msgspec.Raw:
        return None
    text, nesting = msgspec.json.encode(document), _STANDARD[key]
    first_id = _FIRST_TRACE_ID.search(text)
    if nesting.old_scopes.encode() in text or (first_id and len(first_id[1]) != _TRACE_ID_DIGITS):
        return None
    with suppress(OtlpError):
        return decode_json(nesting.signal, text)
    return None


def _decoded(document: Any) -> Any:
    if not is_map(document):
        return document
    return {
        key: json.loads(bytes(value).decode(errors="replace")) if type(value) is msgspec.Raw else value
        for key, value in document.items()
    }


def _requests(pending: Sequence[_Placed], on_damage: OnDamage) -> Iterator[Request]:
    # Logs first, as an SDK emits those of a span before the span ends.
    for nesting in (LOGS, SPANS):
        if chosen := [placed for placed in pending if placed[1].nesting is nesting]:
            request, *others = _decode(nesting, chosen, on_damage) or [None]
            if request is not None:
                for other in others:
                    request.MergeFrom(other)
                yield request


def _decode(nesting: Nesting, pending: Sequence[_Placed], on_damage: OnDamage) -> list[Any]:
    """One request, or where that fails, one for each sound record."""
    entries = [
        {
            "resource": resource,
            nesting.scopes: [{"scope": scope, nesting.records: [each.fields for each in group]}],
        }
        for (resource, scope), group in groupby((record for _, record in pending), lambda each: each[1:3])
    ]
    try:
        return [decode_json(nesting.signal, {nesting.resources: entries})]
    except OtlpError as error:
        if len(pending) == 1:
            on_damage(f"line {pending[0][0]}: {error}")
            return []
    return [request for placed in pending for request in _decode(nesting, [placed], on_damage)]
