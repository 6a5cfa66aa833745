"""OTLP protobuf: a bare request, several in a row, or the Collector's length-prefixed file."""

from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from ..otlp import OtlpError, Request, decode_protobuf, each_item
from .json_formats import OnDamage

MAX_BYTES = 2**28
_RESOURCE_TAG = b"\n"


def requests(stream: IO[bytes], on_damage: OnDamage) -> Iterator[Request]:
    """The trace and log requests of a stream. `on_damage` hears of each message that is left out."""
    offset = 0
    while head := stream.read(1):
        try:
            if head == _RESOURCE_TAG:
                # A request is a list of resources, so each of these is a request too.
                length = _varint(stream)
                head += length
                data = head + _take(stream, sum((byte & 127) << 7 * i for i, byte in enumerate(length)))
                size = len(data)
            else:
                data = _take(stream, int.from_bytes(head + _take(stream, 3)))
                size = len(data) + 4
        except OtlpError as error:
            # Without this message's length, there is no telling where the next one begins.
            on_damage(f"byte {offset}: {error}, so the rest of the file is lost")
            return
        try:
            if (request := _decode(data)) is not None:
                yield request
        except OtlpError:
            on_damage(f"byte {offset}: not an OTLP protobuf message")
        offset += size


def _varint(stream: IO[bytes]) -> bytes:
    found = _take(stream, 1)
    while found[-1] > 127 and len(found) < 5:
        found += _take(stream, 1)
    return found


def _take(stream: IO[bytes], size: int) -> bytes:
    if size > MAX_BYTES:
        raise OtlpError(f"not a protobuf message within the limit of {MAX_BYTES >> 20} MiB")
    if len(data := stream.read(size)) < size:
        raise OtlpError("the protobuf message that begins here never ends")
    return data


def _decode(data: bytes) -> Request | None:
    """A message does not name its signal, but each signal's records keep their time in a different field.

    Metrics give None, and anything else raises `OtlpError`.
    """
    with suppress(OtlpError):
        traces = decode_protobuf("traces", data)
        if any(
            span.end_time_unix_nano or (len(span.trace_id) == 16 and span.name.isprintable() and span.name)
            for span in each_item("traces", traces)
        ):
            return traces
    with suppress(OtlpError):
        logs = decode_protobuf("logs", data)
        if any(log.time_unix_nano or log.observed_time_unix_nano for log in each_item("logs", logs)):
            return logs
    decode_protobuf("metrics", data)
    return None
