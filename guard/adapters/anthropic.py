"""Anthropic's clients. `guard` uses their middleware."""

from collections.abc import Callable
from functools import partial
from typing import Any

from anthropic._base_client import AsyncAPIClient, SyncAPIClient

from ...semconv.providers.anthropic import MessagesRequest
from ...semconv.providers.bodies import as_object
from ..attempt import Attempt, attempt_for, report_if_unread
from ..options import GuardOptions
from .httpx_calls import run, run_async
from .older_sdks import request_patches
from .patching import Patch, copy_that_stays_guarded


def _attempt(options: GuardOptions, host: str, method: str, url: str, body: object) -> Attempt | None:
    path = url.partition("?")[0]
    if method.upper() == "POST" and path.endswith("/v1/messages"):
        return attempt_for(options, MessagesRequest(as_object(body), host=host))
    report_if_unread(method, path)
    return None


class _Layer:
    def __init__(self, options: GuardOptions, host: str) -> None:
        self._options, self._host = options, host

    def _attempt(self, request: Any) -> Attempt | None:
        return _attempt(self._options, self._host, request.method, request.path, request.json)


class _Middleware(_Layer):
    def __call__(self, request: Any, call_next: Any) -> Any:
        if (attempt := self._attempt(request)) is None:
            return call_next(request)
        results: list[Any] = []

        def send() -> Any:
            wanted = attempt.request
            results.append(call_next(request.copy(body=wanted.body) if wanted.changed else request))
            return results[-1].http_response

        response = run(attempt, send)
        results[-1].http_response = response
        return results[-1]


class _AsyncMiddleware(_Layer):
    async def __call__(self, request: Any, call_next: Any) -> Any:
        if (attempt := self._attempt(request)) is None:
            return await call_next(request)
        results: list[Any] = []

        async def send() -> Any:
            wanted = attempt.request
            results.append(await call_next(request.copy(body=wanted.body) if wanted.changed else request))
            return results[-1].http_response

        response = await run_async(attempt, send)
        results[-1].http_response = response
        return results[-1]


def guarded_copy(client: Any, options: GuardOptions) -> Any:
    if not hasattr(client, "middleware"):
        raise TypeError("guard needs an anthropic client that has middleware; use guard_all for an older one")
    kind = _AsyncMiddleware if AsyncAPIClient in client.__class__.__mro__ else _Middleware
    # Ours goes innermost, so that it sees each request which a fallback or another middleware makes.
    others = [layer for layer in client.middleware if not isinstance(layer, _Layer)]
    layers = [*others, kind(options, client.base_url.host)]
    return copy_that_stays_guarded(client, partial(guarded_copy, options=options), middleware=layers)


def _unguarded_attempt(options: GuardOptions, client: Any, given: Any) -> Attempt | None:
    if any(isinstance(layer, _Layer) for layer in client.middleware):
        return None
    return _attempt(options, client.base_url.host, given.method, given.url, given.json_data)


def _with_body(given: Any, attempt: Attempt) -> Any:
    """A cloud's client takes the model out of the body that it is given, so it is given a copy."""
    return given.model_copy(update={"json_data": dict(attempt.request.body)})


def _attempt_request(
    options: GuardOptions, original: Callable[..., Any], client: Any, given: Any, **settings: Any
) -> Any:
    if (attempt := _unguarded_attempt(options, client, given)) is None:
        return original(given, **settings)
    results: list[Any] = []

    def send() -> Any:
        results.append(original(_with_body(given, attempt), **settings))
        return results[-1][0]

    return run(attempt, send), results[-1][1]


async def _attempt_request_async(
    options: GuardOptions, original: Callable[..., Any], client: Any, given: Any, **settings: Any
) -> Any:
    if (attempt := _unguarded_attempt(options, client, given)) is None:
        return await original(given, **settings)
    results: list[Any] = []

    async def send() -> Any:
        results.append(await original(_with_body(given, attempt), **settings))
        return results[-1][0]

    return await run_async(attempt, send), results[-1][1]


def patches() -> list[Patch]:
    if not hasattr(SyncAPIClient, "_attempt_request"):
        return request_patches(SyncAPIClient, AsyncAPIClient)
    return [
        Patch(SyncAPIClient, "_attempt_request", _attempt_request),
        Patch(AsyncAPIClient, "_attempt_request", _attempt_request_async),
    ]
