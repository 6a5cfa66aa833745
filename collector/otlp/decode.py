"""Bytes to OTLP requests. A bad value costs only that value; anything else refuses the request."""

import json
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from typing import Any, cast

from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.message import DecodeError, EncodeError, Message
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from .json_mapping import is_repeated, to_wire
from .protobuf_variants import variant
from .signals import SIGNALS, OtlpError, Request, Signal

_ENUMS = frozenset({"kind", "code", "severityNumber", "aggregationTemporality"})
_TOO_DEEP = "nested past the limit of 100 messages, which is about 30 levels of an attribute's value"


def decode_protobuf(signal: Signal, data: bytes, on_repair: Callable[[], None] = lambda: None) -> Request:
    """Raises `OtlpError`. `on_repair` is called if a string was not valid UTF-8."""
    shape = SIGNALS[signal]
    try:
        try:
            return shape.request.FromString(data)
        except DecodeError:
            # Senders that cut a long string by bytes leave half a character, which protobuf refuses.
            lenient = _with_bytes_for_strings(signal).FromString(data)
            _repair_text(lenient, shape.request.DESCRIPTOR)
            on_repair()
            return shape.request.FromString(lenient.SerializeToString())
    except DecodeError:
        raise OtlpError(f"not OTLP protobuf {signal}: damaged, cut short, or {_TOO_DEEP}") from None


def decode_json(
    signal: Signal, data: bytes | dict[str, Any], on_repair: Callable[[], None] = lambda: None
) -> Request:
    """Raises `OtlpError`. `on_repair` is called if a value did not fit its type."""
    request = SIGNALS[signal].request
    try:
        text = _encode(data) if isinstance(data, dict) else data
        try:
            wire = to_wire(request, text)
        except (ValueError, TypeError):
            document = json.loads(text.decode("utf-8-sig", "replace"), parse_constant=str)
            _repair_values(document)
            wire = to_wire(request, _encode(document))
            on_repair()
        return request.FromString(wire)
    except (RecursionError, DecodeError, EncodeError):
        raise OtlpError(f"not OTLP/JSON {signal}: {_TOO_DEEP}") from None
    except (ValueError, TypeError) as error:
        raise OtlpError(f"not OTLP/JSON {signal}: {str(error)[:300]}") from None


def _encode(document: object) -> bytes:
    # JavaScript cuts strings between the halves of a surrogate pair, and UTF-8 cannot hold one half.
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


def _repair_values(node: Any) -> None:
    """A value that does not fit its declared type becomes text, and an impossible time becomes unknown."""
    if isinstance(node, list):
        for item in cast(list[Any], node):
            _repair_values(item)
    elif isinstance(node, dict):
        fields = cast(dict[str, Any], node)
        for key, value in fields.items():
            if key == "body" or (key == "value" and "key" in fields):
                fields[key] = _repaired(value)
            elif key.endswith("UnixNano"):
                fields[key] = _time(value)
            elif key in _ENUMS and isinstance(value, str) and value.isdecimal():
                fields[key] = int(value)
            else:
                _repair_values(value)


def _time(value: object) -> int:
    try:
        time = Decimal(str(value))
        return int(time) if 0 <= time < 2**64 else 0
    except ArithmeticError:
        return 0


def _repaired(value: Any) -> Any:
    try:
        if value is not None:
            to_wire(AnyValue, _encode(value))
        return value
    except (ValueError, TypeError):
        match value:
            case {"stringValue": inner} | {"intValue": inner} | {"doubleValue": inner} | inner:  # pyright: ignore
                return {"stringValue": inner if isinstance(inner, str) else _encode(inner).decode()}  # pyright: ignore


@cache
def _with_bytes_for_strings(signal: Signal) -> type[Message]:
    def edit(field: FieldDescriptorProto) -> None:
        if field.type == field.TYPE_STRING:
            field.type = field.TYPE_BYTES

    return variant(SIGNALS[signal].request, edit)


def _repair_text(message: Any, descriptor: Any) -> None:
    for field, value in message.ListFields():
        declared = descriptor.fields_by_number[field.number]
        if declared.message_type:
            for inner in value if is_repeated(field) else [value]:
                _repair_text(inner, declared.message_type)
        elif declared.type == declared.TYPE_STRING and not is_repeated(field):
            setattr(message, field.name, value.decode(errors="replace").encode())
