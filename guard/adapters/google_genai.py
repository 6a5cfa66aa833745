"""Google's `genai.Client`, for the Gemini API and Vertex AI."""

import dataclasses
import importlib
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from google.genai import errors
from google.genai._api_client import BaseApiClient

from ...semconv.providers import path_for_model, read_request
from ...semconv.providers.bodies import as_object
from ..attempt import Attempt, attempt_for, report_if_unread
from ..options import GuardOptions
from .httpx_calls import hooked_http_client
from .patching import Patch, guard_instance, shallow_copy


def _attempt(options: GuardOptions, request: Any) -> Attempt | None:
    url = urlsplit(str(request.url))
    report_if_unread(request.method, url.path)
    if request.method.upper() != "POST":
        return None
    return attempt_for(options, read_request(url.path, as_object(request.data), host=url.hostname or ""))


def _rebuilt(request: Any, attempt: Attempt) -> Any:
    wanted, url = attempt.request, urlsplit(str(request.url))
    if not wanted.changed:
        return request
    url = url._replace(path=path_for_model(url.path, wanted.model))
    return dataclasses.replace(request, url=url.geturl(), data=wanted.body)


def _metered_reply(attempt: Attempt, response: Any, stream: bool) -> Any:
    if not stream:
        attempt.answered(200, response.response_stream[0])
        return response
    metered = shallow_copy(response)

    def segments() -> Iterator[Any]:
        yield from attempt.metered(response.segments(), attempt.read_event)
        attempt.close()

    async def async_segments() -> AsyncIterator[Any]:
        async for segment in attempt.metered_async(response.async_segments(), attempt.read_event):
            yield segment
        await attempt.aclose()

    metered.segments, metered.async_segments = segments, async_segments
    attempt.streaming(metered)
    return metered


def _request_once(
    options: GuardOptions, send: Callable[..., Any], _: object, request: Any, stream: bool = False
) -> Any:
    if (attempt := _attempt(options, request)) is None:
        return send(request, stream)
    with attempt:
        while True:
            try:
                return _metered_reply(attempt, send(_rebuilt(request, attempt), stream), stream)
            except errors.APIError as error:
                if not attempt.should_resend(error.code, error):
                    raise


async def _async_request_once(
    options: GuardOptions,
    send: Callable[..., Any],
    _: object,
    request: Any,
    stream: bool = False,
    **settings: Any,
) -> Any:
    if (attempt := _attempt(options, request)) is None:
        return await send(request, stream, **settings)
    async with attempt:
        while True:
            try:
                return _metered_reply(
                    attempt, await send(_rebuilt(request, attempt), stream, **settings), stream
                )
            except errors.APIError as error:
                if not await attempt.should_resend_async(error.code, error):
                    raise


def _send_reporting(send: Callable[..., Any], request: Any, **settings: Any) -> Any:
    """Interactions are sent by a second client within the library, which calls neither hook above."""
    report_if_unread(request.method, request.url.path)
    return send(request, **settings)


def _do_request(_: GuardOptions, send: Callable[..., Any], _sdk: object, **arguments: Any) -> Any:
    report_if_unread(arguments["request"].method, arguments["request"].url.path)
    return send(**arguments)


_HOOKS: dict[str, Callable[..., Any]] = {
    "_request_once": _request_once,
    "_async_request_once": _async_request_once,
}


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    """`client` is a `Client` or its `aio`. The copy shares its connections, and never closes them."""
    if not hasattr(client, "models"):
        raise TypeError(f"guard takes google-genai's Client or its aio, not {type(client).__name__}")
    api = shallow_copy(client._api_client)
    # The original would close the connections if it were collected.
    api.__dict__.setdefault("_unguarded_client", client)
    for name in ("_httpx_client", "_async_httpx_client"):
        if http := getattr(api, name):
            setattr(api, name, hooked_http_client(http, _send_reporting))
    for name, hook in _HOOKS.items():
        guard_instance(api, name, hook, options)

    async def leave_open() -> None: ...

    api.close, api.aclose = lambda: None, leave_open
    copy = shallow_copy(client)
    for name, part in client.__dict__.items():
        if part is client._api_client:
            setattr(copy, name, api)
        elif getattr(part, "_api_client", None) is client._api_client:
            setattr(copy, name, part.__class__(api))
    return copy


def patches() -> list[Patch]:
    found = [Patch(BaseApiClient, name, hook) for name, hook in _HOOKS.items()]
    with suppress(ImportError, AttributeError):  # The second client is in some versions only.
        sdk = importlib.import_module("google.genai._gaos.basesdk")
        found.append(Patch(sdk.BaseSDK, "do_request", _do_request))
        found.append(Patch(sdk.AsyncBaseSDK, "do_request_async", _do_request))
    return found
