"""Guarding requests for the libraries that send with `httpx` or `httpx2`. It imports neither."""

import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import cache, partial
from typing import Any

from ...semconv.providers import is_model_call, path_for_model, read_request, stream_reader
from ...semconv.providers.bodies import decode, encode
from ..attempt import BAD_REQUEST, Attempt, attempt_for, report_if_unread
from ..error import BrakeError
from ..options import GuardOptions
from ..retrieval import retrieval_for

RefusalWrapper = Callable[[BrakeError], BaseException]
"""Makes an error that a library passes on, where it would retry a plain `BrakeError`."""

_FORM_FIELD = re.compile(rb'name="(model|prompt|n|stream)"\r\n\r\n(.*?)\r\n--', re.DOTALL)


def library_of(instance: object) -> Any:
    """The HTTP library that a client, a request or a response comes from."""
    roots = (kind.__module__.partition(".")[0] for kind in type(instance).__mro__)
    return sys.modules[next(root for root in roots if root in ("httpx", "httpx2"))]


@cache
def derived(ours: type, theirs: type) -> Any:
    """Our class under its own name, with a library's base class too, since the library tests for that."""
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})


def send_guarded(
    options: GuardOptions,
    refusal: RefusalWrapper | None,
    send: Callable[..., Any],
    request: Any,
    **settings: Any,
) -> Any:
    """`send(request, **settings)`, checked and settled if it is a model call."""
    if (attempt := _attempt(options, request)) is None:
        return send(request, **settings)
    try:
        return run(attempt, lambda: send(_rebuilt(request, attempt), **settings))
    except BrakeError as error:
        raise (refusal(error) if refusal else error) from None


async def send_guarded_async(
    options: GuardOptions,
    refusal: RefusalWrapper | None,
    send: Callable[..., Any],
    request: Any,
    **settings: Any,
) -> Any:
    """As `send_guarded`, for an async client."""
    if (attempt := _attempt(options, request)) is None:
        return await send(request, **settings)
    try:
        return await run_async(attempt, lambda: send(_rebuilt(request, attempt), **settings))
    except BrakeError as error:
        raise (refusal(error) if refusal else error) from None


def run(attempt: Attempt, send: Callable[[], Any]) -> Any:
    """The response to hand on. `send` sends the attempt's request as it then stands."""
    with attempt:
        response = send()
        while (status := response.status_code) in BAD_REQUEST:
            if not attempt.should_resend(status, response.read()):
                break
            response = send()
        if attempt.request.streams and response.is_success:
            return _metered(response, attempt, derived(_Body, library_of(response).SyncByteStream))
        attempt.answered(response.status_code, response.read() if response.is_success else b"")
        return response


async def run_async(attempt: Attempt, send: Callable[[], Awaitable[Any]]) -> Any:
    """As `run`, for an async client."""
    async with attempt:
        response = await send()
        while (status := response.status_code) in BAD_REQUEST:
            if not await attempt.should_resend_async(status, await response.aread()):
                break
            response = await send()
        if attempt.request.streams and response.is_success:
            return _metered(response, attempt, derived(_AsyncBody, library_of(response).AsyncByteStream))
        attempt.answered(response.status_code, await response.aread() if response.is_success else b"")
        return response


def _path(request: Any) -> str:
    return request.url.raw_path.partition(b"?")[0].decode()


def _attempt(options: GuardOptions, request: Any) -> Attempt | None:
    path, headers = _path(request), request.headers
    if request.method != "POST" or not is_model_call(path):
        report_if_unread(request.method, path)
        return retrieval_for(options, request.method, path, request.url.query, request.url.host)
    content = request.read()
    if is_form := content.startswith(b"--"):  # A multipart form opens with its boundary.
        fields = {
            name.decode(): value.decode(errors="replace") for name, value in _FORM_FIELD.findall(content)
        }
        body = fields | decode(f'{{"n": {fields.get("n", 1)}, "stream": {fields.get("stream", "false")}}}')
    else:
        body = decode(content)
    sealed = is_form or not body or headers.get("authorization", "").startswith("AWS4-")
    return attempt_for(options, read_request(path, body, host=request.url.host, sealed=sealed))


def _rebuilt(request: Any, attempt: Attempt) -> Any:
    wanted, url = attempt.request, request.url
    if not wanted.changed:
        return request
    if wanted.model != wanted.asked_model:
        query = b"?" + url.query if url.query else b""
        url = url.copy_with(raw_path=path_for_model(_path(request), wanted.model).encode() + query)
    return library_of(request).Request(
        request.method,
        url,
        headers=[(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"],
        content=encode(wanted.body),
        extensions=request.extensions,
    )


def _metered(response: Any, attempt: Attempt, body_type: Any) -> Any:
    body = body_type(response, attempt)
    attempt.streaming(body)
    # What we pass on is already decompressed.
    stale = (b"content-encoding", b"content-length")
    return library_of(response).Response(
        response.status_code,
        headers=[(name, value) for name, value in response.headers.raw if name.lower() not in stale],
        stream=body,
        request=response.request,
        extensions=response.extensions,
        history=response.history,
        default_encoding=response.default_encoding,
    )


class _MeteredBody:
    def __init__(self, response: Any, attempt: Attempt) -> None:
        self._response, self._attempt = response, attempt
        self._reader = stream_reader(attempt.reply, response.headers.get("content-type", ""))

    @property
    def elapsed(self) -> object:
        return getattr(self._response.stream, "elapsed", None)


class _Body(_MeteredBody):
    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self._attempt.metered(self._response.iter_bytes(), self._reader.feed)
        except Exception:
            yield self._reader.held_back()
            raise
        yield self._reader.flush()

    def close(self) -> None:
        try:
            self._response.close()
        finally:
            self._attempt.close()


class _AsyncBody(_MeteredBody):
    def __init__(self, response: Any, attempt: Attempt) -> None:
        super().__init__(response, attempt)
        # OpenAI's client iterates a second time, to drain the connection for reuse.
        self._chunks = attempt.metered_async(response.aiter_bytes(), self._reader.feed)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                yield chunk
        except Exception:
            yield self._reader.held_back()
            raise
        yield self._reader.flush()

    async def aclose(self) -> None:
        try:
            await self._response.aclose()
        finally:
            await self._attempt.aclose()


class GuardedHttpClient:
    """Stands in for a library's HTTP client, whose settings, hooks and connections all stay in use."""

    def __init__(self, inner: Any, send: Callable[..., Any]) -> None:
        self.inner = inner
        self.send = send
        self.build_request = inner.build_request

    def close(self) -> None:
        self.inner.close()

    async def aclose(self) -> None:
        await self.inner.aclose()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "inner"), name)


def guarded_http_client(http: Any, options: GuardOptions, refusal: RefusalWrapper | None = None) -> Any:
    """A stand-in for `http` that checks and settles its model calls."""
    guarded = send_guarded if isinstance(http, library_of(http).Client) else send_guarded_async
    return hooked_http_client(http, partial(guarded, options, refusal))


def hooked_http_client(http: Any, hook: Callable[..., Any]) -> Any:
    """A stand-in for `http` that sends with `hook(http.send, request, ...)`, in place of any earlier hook."""
    inner = http.inner if isinstance(http, GuardedHttpClient) else http
    library = library_of(inner)
    base = library.Client if isinstance(inner, library.Client) else library.AsyncClient
    return derived(GuardedHttpClient, base)(inner, partial(hook, inner.send))
