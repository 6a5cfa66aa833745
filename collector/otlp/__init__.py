"""OTLP's messages: decoding them, reading them into observations, and dividing them."""

from .decode import decode_json, decode_protobuf
from .read import all_plain, attributes, observations, read_spans
from .signals import SIGNALS, OtlpError, Request, Signal
from .split import EncodedRequest, count_items, each_item, encode_parts, halve, split

__all__ = [
    "SIGNALS",
    "EncodedRequest",
    "OtlpError",
    "Request",
    "Signal",
    "all_plain",
    "attributes",
    "count_items",
    "decode_json",
    "decode_protobuf",
    "each_item",
    "encode_parts",
    "halve",
    "observations",
    "read_spans",
    "split",
]
