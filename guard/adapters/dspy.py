"""DSPy, which has an HTTP client of its own from 3.5 on. Earlier versions call LiteLLM.

Its requests and responses are put in `httpx`'s form and back, so that `httpx_calls` can guard them.
"""

import importlib
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn

import httpx

from ..options import GuardOptions
from .httpx_calls import send_guarded, send_guarded_async
from .patching import Patch

_transports: Any = importlib.import_module("dspy._vendor.lm15.transports")


class _Body(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, response: Any) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._response)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._response)

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        await self._response.aclose()


def _httpx_request(request: Any) -> httpx.Request:
    return httpx.Request(request.method, request.url, headers=request.headers, content=request.body)


def _headers(message: Any) -> list[tuple[str, str]]:
    """DSPy hands on a body that it has decompressed, and works out a request's length itself."""
    return [pair for pair in message.headers if pair[0].lower() not in ("content-encoding", "content-length")]


def _dspy_request(request: Any, sent: httpx.Request) -> Any:
    return replace(request, url=str(sent.url), headers=_headers(request), body=sent.content)


def _httpx_response(response: Any, sent: httpx.Request) -> httpx.Response:
    return httpx.Response(response.status, headers=_headers(response), stream=_Body(response), request=sent)


def _head(response: httpx.Response) -> dict[str, Any]:
    fields = {"status": response.status_code, "reason": response.reason_phrase}
    return fields | {"headers": response.headers.multi_items(), "http_version": response.http_version}


def _stream(options: GuardOptions, stream: Callable[..., Any], _: object, request: Any) -> Any:
    def send(sent: httpx.Request) -> httpx.Response:
        return _httpx_response(stream(_dspy_request(request, sent)), sent)

    def release(_: bool) -> None:
        response.close()

    response = send_guarded(options, None, send, _httpx_request(request))
    return _transports.TransportResponse(**_head(response), chunks=response.iter_bytes(), release=release)


async def _stream_async(options: GuardOptions, stream: Callable[..., Any], _: object, request: Any) -> Any:
    async def send(sent: httpx.Request) -> httpx.Response:
        return _httpx_response(await stream(_dspy_request(request, sent)), sent)

    async def release(_: bool) -> None:
        await response.aclose()

    response = await send_guarded_async(options, None, send, _httpx_request(request))
    return _transports.AsyncTransportResponse(
        **_head(response), chunks=response.aiter_bytes(), release=release
    )


def guarded_copy(client: Any, options: GuardOptions) -> NoReturn:
    raise TypeError("DSPy's models have no client to guard; use guard_all")


def patches() -> list[Patch]:
    return [
        Patch(_transports.StdlibTransport, "stream", _stream),
        Patch(_transports.StdlibAsyncTransport, "_do_stream", _stream_async),
    ]
