"""OTLP's messages: decoding them, and reading them into observations."""

from .decode import decode_json, decode_protobuf
from .read import attributes, observations, read_spans
from .signals import SIGNALS, OtlpError, Request, Signal

__all__ = [
    "SIGNALS",
    "OtlpError",
    "Request",
    "Signal",
    "attributes",
    "decode_json",
    "decode_protobuf",
    "observations",
    "read_spans",
]
