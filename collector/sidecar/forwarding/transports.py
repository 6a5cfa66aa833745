"""One attempt to hand a request to the backend, over OTLP/HTTP or OTLP/gRPC."""

import gzip
import re
import ssl
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import grpc
import httpx
from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from ...otlp import SIGNALS, Signal
from ..config import Forwarding
from ..tls import tls_context
from .destination import Destination

_MAX_REPLY = 4 * 2**20

Cause = Literal["busy", "destination", "data", "size"]
"""Why a request failed: the backend is out of reach or overloaded, it answered with another fault of its own
or of our credentials, it rejected the data, or it found the request too large."""

_CAUSES: dict[str, Cause] = {
    "HTTP 400": "data",
    "HTTP 422": "data",
    "INVALID_ARGUMENT": "data",
    "HTTP 413": "size",
    **dict.fromkeys(("HTTP 429", "HTTP 502", "HTTP 503", "RESOURCE_EXHAUSTED", "UNAVAILABLE"), "busy"),
    **dict.fromkeys(("ConnectError", "ConnectTimeout"), "busy"),
}
"""Any other failure is the destination's."""
_TOO_LARGE = re.compile("larger than max|exceeds maximum size|too large", re.IGNORECASE)
"""gRPC has one code for an exhausted quota and for a message over the limit. Only its text tells which."""


class Delivered(NamedTuple):
    """A success, or with either field set a partial one."""

    rejected: int = 0
    message: str = ""


class Failed(NamedTuple):
    """An attempt that the backend did not take."""

    status: str
    """A status or a kind of error, from a small set."""
    message: str
    cause: Cause
    delay: float = 0
    """Seconds that the backend asked us to wait."""


class HttpTransport:
    """OTLP/HTTP with protobuf. `send` blocks, and is thread-safe."""

    def __init__(self, destination: Destination, settings: Forwarding) -> None:
        self._urls = {signal: httpx.URL(destination.url(signal)) for signal in SIGNALS}
        self._compress = settings.compression == "gzip"
        headers = {"user-agent": _user_agent(), **destination.headers}
        headers |= {"content-type": "application/x-protobuf", "accept-encoding": "identity"}
        if self._compress:
            headers["content-encoding"] = "gzip"
        self._client = httpx.Client(
            headers=headers,
            verify=_tls_context(settings),
            timeout=settings.timeout,
            limits=httpx.Limits(max_connections=None, keepalive_expiry=30),
        )

    def send(self, signal: Signal, data: bytes) -> Delivered | Failed:
        body, content = bytearray(), [gzip.compress(data, 1) if self._compress else data]
        length = {"content-length": str(len(content[0]))}
        try:
            with self._client.stream("POST", self._urls[signal], content=content, headers=length) as reply:
                for chunk in reply.iter_raw():
                    body += chunk
                    if len(body) > _MAX_REPLY:
                        break
        except httpx.HTTPError as error:
            return _failed(type(error).__name__, str(error))
        finally:
            # httpx leaves its request in a cycle, and hundreds can pile up before the collector runs.
            content.clear()
        as_json = "json" in reply.headers.get("content-type", "")
        if reply.is_success:
            return _delivered(signal, _parse(SIGNALS[signal].response(), bytes(body), as_json))
        status = reply.status_code
        if status < 400:
            # Following it would hand our headers to another server, and dropping the request would lose it.
            return _failed(f"HTTP {status}", "a redirect, which is not followed")
        message = _parse(Status(), bytes(body), as_json).message
        delay = _retry_after(reply.headers.get("retry-after", ""))
        return _failed(f"HTTP {status}", message, delay)

    def close(self) -> None:
        self._client.close()


class GrpcTransport:
    """OTLP/gRPC. `send` blocks, and is thread-safe."""

    def __init__(self, destination: Destination, settings: Forwarding) -> None:
        options = [
            ("grpc.primary_user_agent", _user_agent()),
            # By default gRPC waits up to two minutes before it tries a backend again.
            ("grpc.max_reconnect_backoff_ms", 5000),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        compression = grpc.Compression.Gzip if settings.compression == "gzip" else None
        if destination.secure:
            _tls_context(settings)
            files = (path and path.read_bytes() for path in (settings.ca, settings.key, settings.cert))
            credentials = grpc.ssl_channel_credentials(*files)
            self._channel = grpc.secure_channel(destination.target, credentials, options, compression)
        else:
            self._channel = grpc.insecure_channel(destination.target, options, compression)
        self._calls: dict[Signal, Any] = {
            signal: self._channel.unary_unary(f"/{shape.service}/Export") for signal, shape in SIGNALS.items()
        }
        self._metadata = tuple(destination.headers.items())
        self._timeout = settings.timeout

    def send(self, signal: Signal, data: bytes) -> Delivered | Failed:
        try:
            reply = self._calls[signal](data, timeout=self._timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            return _failed(error.code().name, error.details() or "", _retry_info(error))
        return _delivered(signal, _parse(SIGNALS[signal].response(), reply))

    def close(self) -> None:
        self._channel.close()


Transport = HttpTransport | GrpcTransport


def open_transport(destination: Destination, settings: Forwarding) -> Transport:
    return (GrpcTransport if destination.grpc else HttpTransport)(destination, settings)


def _failed(status: str, message: str, delay: float = 0) -> Failed:
    too_large = status == "RESOURCE_EXHAUSTED" and _TOO_LARGE.search(message)
    return Failed(status, message, "size" if too_large else _CAUSES.get(status, "destination"), delay)


def _user_agent() -> str:
    return f"spanbrake/{version('spanbrake')}"


def _tls_context(settings: Forwarding) -> ssl.SSLContext:
    return tls_context("sidecar.forward", ssl.Purpose.SERVER_AUTH, settings.ca, settings.cert, settings.key)


def _parse(message: Message, body: bytes, as_json: bool = False) -> Any:
    """The status has already said what became of the request, so a body that cannot be read is no fault."""
    with suppress(DecodeError, json_format.ParseError, ValueError):
        if as_json:
            json_format.Parse(body, message, ignore_unknown_fields=True)
        else:
            message.ParseFromString(body)
    return message


def _delivered(signal: Signal, response: Any) -> Delivered:
    partial = response.partial_success
    return Delivered(max(0, getattr(partial, SIGNALS[signal].rejected)), partial.error_message)


def _retry_after(header: str) -> float:
    try:
        return (
            float(header) if header.isdecimal() else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return 0


def _retry_info(error: Any) -> float:
    trailers: dict[str, bytes] = dict(error.trailing_metadata() or ())
    for detail in _parse(Status(), trailers.get("grpc-status-details-bin", b"")).details:
        if detail.Is(RetryInfo.DESCRIPTOR):
            return _parse(RetryInfo(), detail.value).retry_delay.ToNanoseconds() / 1e9
    return 0
