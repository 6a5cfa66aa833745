"""Metering an HTTP response on its way to the SDK. Works with `httpx` and `httpx2`, and imports neither."""

import json
import re
import sys
from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any

from .background import background
from .exchange import Exchange

_EVENT_END = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_DATA = re.compile(rb"(?:^|\r)data: ?([^\r\n]*)", re.MULTILINE)


def library_of(instance: object) -> Any:
    """The HTTP library that a client or a response comes from."""
    roots = (kind.__module__.partition(".")[0] for kind in type(instance).__mro__)
    return sys.modules[next(root for root in roots if root in ("httpx", "httpx2"))]


@cache
def derived(ours: type, theirs: type) -> Any:
    """The libraries and SDKs test for their own base classes."""
    return type(ours.__name__, (ours, theirs), {})


def metered(response: Any, exchange: Exchange) -> Any:
    """The response to hand on in place of this one. A stream is settled when it ends, anything else now."""
    if exchange.streams and response.is_success:
        return _relayed(response, exchange, derived(_Body, library_of(response).SyncByteStream))
    exchange.ticket.end(
        exchange.answered(response.status_code, response.read() if response.is_success else b"")
    )
    return response


async def metered_async(response: Any, exchange: Exchange) -> Any:
    if exchange.streams and response.is_success:
        return _relayed(response, exchange, derived(_AsyncBody, library_of(response).AsyncByteStream))
    content = await response.aread() if response.is_success else b""
    await exchange.ticket.end_off_loop(exchange.answered(response.status_code, content))
    return response


def _relayed(response: Any, exchange: Exchange, body_type: Any) -> Any:
    body = body_type(response, exchange)
    background().watch(body, exchange)
    return library_of(response).Response(
        response.status_code,
        # What we pass on is already decompressed.
        headers=[
            (k, v)
            for k, v in response.headers.raw
            if k.lower() not in (b"content-encoding", b"content-length")
        ],
        stream=body,
        request=response.request,
        extensions=response.extensions,
        history=response.history,
        default_encoding=response.default_encoding,
    )


class _Events:
    """Reads server-sent events as they pass."""

    def __init__(self, response: Any, exchange: Exchange) -> None:
        self._response = response
        self._exchange = exchange
        self._held = bytearray()
        self._ready = bytearray()

    @property
    def elapsed(self) -> object:
        return getattr(self._response.stream, "elapsed", None)

    def _pass(self, chunk: bytes) -> bytes:
        """The events that this chunk completes, as the caller should see them."""
        searched, start = max(len(self._held) - 3, 0), 0
        self._held += chunk
        for end in [found.end() for found in _EVENT_END.finditer(self._held, searched)]:
            self._ready += self._hear(bytes(self._held[start:end]))
            start = end
        del self._held[:start]
        # Many callers leave at the finish reason, and the usage would then never be read.
        return b"" if self._exchange.awaits_usage else self._take()

    def _take(self) -> bytes:
        ready, self._ready = bytes(self._ready), bytearray()
        return ready

    def _rest(self) -> bytes:
        rest, self._held = self._hear(bytes(self._held)), bytearray()
        return self._take() + rest

    def _hear(self, event: bytes) -> bytes:
        exchange = self._exchange
        data = b"\n".join(_DATA.findall(event))
        if data.startswith(b"[DONE]"):
            exchange.answer.ended = True
        elif data:
            fields = exchange.hear(exchange.answer.event, data)
            if exchange.hides_usage and "usage" in fields and "error" not in fields:
                if fields["usage"] and not fields.get("choices"):
                    return b""
                return (
                    b"data: %s\n\n"
                    % json.dumps({k: v for k, v in fields.items() if k != "usage" or v}).encode()
                )
        return event

    @property
    def _due(self) -> bool:
        """Settling before the last event is passed on charges this call before the caller's next."""
        return self._exchange.answer.ended and self._exchange.ticket.is_open


class _Body(_Events):
    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._response.iter_bytes():
                events = self._pass(chunk)
                if self._due:
                    self._exchange.ticket.end(self._exchange.outcome())
                yield events
        except Exception as error:
            self._exchange.ticket.end(self._exchange.outcome(type(error).__name__))
            yield self._take()
            raise
        yield self._rest()

    def close(self) -> None:
        try:
            self._response.close()
        finally:
            if self._exchange.ticket.is_open:
                self._exchange.ticket.end(self._exchange.outcome())


class _AsyncBody(_Events):
    def __init__(self, response: Any, exchange: Exchange) -> None:
        super().__init__(response, exchange)
        # OpenAI's client iterates a second time, to drain the connection for reuse.
        self._chunks = response.aiter_bytes()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                events = self._pass(chunk)
                if self._due:
                    await self._exchange.ticket.end_off_loop(self._exchange.outcome())
                yield events
        except Exception as error:
            await self._exchange.ticket.end_off_loop(self._exchange.outcome(type(error).__name__))
            yield self._take()
            raise
        yield self._rest()

    async def aclose(self) -> None:
        try:
            await self._response.aclose()
        finally:
            if self._exchange.ticket.is_open:
                await self._exchange.ticket.end_off_loop(self._exchange.outcome())
