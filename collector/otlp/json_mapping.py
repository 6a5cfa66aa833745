"""OTLP/JSON to protobuf's wire format, with no Python code run for an attribute.

protobuf's own JSON parser takes the hex ids for base64, and is ten times slower. Here msgspec checks the JSON
against types derived from the descriptors, and a class whose fields bear their JSON names takes the result.
"""

import base64
from functools import cache
from typing import Any, TypedDict

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.message import Message

from .protobuf_variants import variant


class _HexTraceId(bytes):
    size = 16


class _HexSpanId(bytes):
    size = 8


class _Base64(bytes):
    """Either alphabet, padded or not, which is more than msgspec's own `bytes` takes."""


_IDS = {"trace_id": _HexTraceId, "span_id": _HexSpanId, "parent_span_id": _HexSpanId}
_SCALARS: dict[int, Any] = {
    FieldDescriptor.CPPTYPE_STRING: str,
    FieldDescriptor.CPPTYPE_BOOL: bool,
    FieldDescriptor.CPPTYPE_DOUBLE: float,
    FieldDescriptor.CPPTYPE_ENUM: int | str,
}


def to_wire(message: type[Message], data: bytes) -> bytes:
    """Raises ValueError or TypeError where the JSON does not fit the message."""
    decoder, renamed = _mapping(message)
    try:
        return renamed(**decoder.decode(data)).SerializeToString()
    except msgspec.DecodeError as error:
        raise ValueError(error) from None


@cache
def _mapping(message: type[Message]) -> tuple[msgspec.json.Decoder[Any], type[Message]]:
    decoder = msgspec.json.Decoder(_typed(message.DESCRIPTOR, {}), strict=False, dec_hook=_bytes)
    return decoder, variant(message, _use_json_name)


def _use_json_name(field: FieldDescriptorProto) -> None:
    first, *rest = field.name.split("_")
    field.name = first + "".join(word.capitalize() for word in rest)


def _typed(descriptor: Any, known: dict[str, Any]) -> Any:
    if descriptor.full_name not in known:
        # The fields are filled in afterwards, since a value can hold values.
        typed = known[descriptor.full_name] = TypedDict("Fields", {}, total=False)  # pyright: ignore
        fields = {field.json_name: _field_type(field, known) | None for field in descriptor.fields}
        typed.__annotations__ = fields
    return known[descriptor.full_name]


def _field_type(field: Any, known: dict[str, Any]) -> Any:
    if field.message_type:
        one = _typed(field.message_type, known)
    elif field.type == FieldDescriptor.TYPE_BYTES:
        one = _IDS.get(field.name, _Base64)
    else:
        one = _SCALARS.get(field.cpp_type, int)
    return list[one] if is_repeated(field) else one


_URL_SAFE = str.maketrans("-_", "+/")


def _bytes(kind: Any, text: Any) -> bytes:
    if kind is _Base64:
        return kind(base64.b64decode(text.translate(_URL_SAFE) + "=" * (-len(text) % 4), validate=True))
    try:
        if len(found := kind.fromhex(text)) in (0, kind.size):
            return found
    except (TypeError, ValueError):
        pass
    raise ValueError(f"Expected an id of {2 * kind.size} hex digits")


def is_repeated(field: Any) -> bool:
    """Whether a field is a list. Protobuf 5 has no `is_repeated`, and 7 no `label`."""
    return field.default_value == []
