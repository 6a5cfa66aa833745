"""Authentication, routing, limits and error replies for every HTTP request."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Match, Route
from starlette.types import Message, Receive, Scope, Send

from ..api import HOOK_PREFIX, OPERATOR_PREFIX
from ..otlp import SIGNALS
from .access import AccessControl
from .address import Address
from .errors import RefusalError
from .fault_log import FaultLog
from .in_flight import InFlightLimiter
from .ingest_throttle import IngestThrottle
from .receive_http import status_reply

_PUBLIC = frozenset({"/", "/healthz", "/readyz"})
_GUARD_CALLS = frozenset({"/v1/check", "/v1/settle", "/v1/release", "/v1/raw/check", "/v1/raw/settle"})
_OTLP = tuple(f"/v1/{signal}" for signal in SIGNALS)


class RequestMiddleware:
    """The ASGI application of one port."""

    def __init__(
        self,
        routes: Sequence[Route],
        listener: Address,
        access: AccessControl,
        calls: InFlightLimiter,
        throttle: IngestThrottle,
        faults: FaultLog,
    ) -> None:
        self._routes, self._listener, self._access = routes, listener, access
        self._calls, self._throttle, self._faults = calls, throttle, faults
        self._by_path = {
            route.path: [each for each in routes if each.path_regex.match(route.path)] for route in routes
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope, receive), scope["path"]
        try:
            self._admit(request, path)
            endpoint = self._route(scope).endpoint
            if path in _OTLP:
                response = await endpoint(request)
            else:
                agent_waits = path in _GUARD_CALLS or path.startswith(HOOK_PREFIX)
                with self._throttle if agent_waits else nullcontext():
                    response = await self._call(endpoint, scope, receive)
                    await response(scope, receive, send)
                return
        except Exception as error:
            # Kept in a variable, the error would form a cycle with this frame and pin the request's body.
            response = _reply(request, path, self._faults.refused(error))
        await response(scope, receive, send)

    def _admit(self, request: Request, path: str) -> None:
        headers = request.headers
        if path == "/" or path not in _PUBLIC:  # Probes say nothing private, and come under any name.
            self._access.admit_site(headers.get("host", ""), headers.get("origin"), self._listener)
        if path.startswith(OPERATOR_PREFIX):
            self._access.admit_operator(headers.get("authorization", ""))
        elif path not in _PUBLIC:
            self._access.admit_sender(headers.get("authorization", ""))

    def _route(self, scope: Scope) -> Route:
        allowed: set[str] = set()
        for route in self._by_path.get(scope["path"], self._routes):
            match, found = route.matches(scope)
            if match is Match.FULL:
                scope.update(found)
                return route
            if match is Match.PARTIAL:
                allowed |= route.methods or set()
        if allowed:
            scope["allow"] = ", ".join(sorted(allowed))
            raise RefusalError("wrong_method", f"this path takes {scope['allow']}")
        raise RefusalError("unknown_path", "no such path; OTLP goes to /v1/traces, /v1/logs and /v1/metrics")

    async def _call(
        self, endpoint: Callable[[Request], Awaitable[Response]], scope: Scope, receive: Receive
    ) -> Response:
        """Calls have their own allowance, so that a flood of batches cannot shut `check` out."""
        with self._calls.allocate() as allocation:

            async def counted() -> Message:
                try:
                    async with asyncio.timeout(self._calls.limits.read_timeout):
                        message = await receive()
                except TimeoutError:
                    raise RefusalError("slow_sender", "the body did not come in time") from None
                allocation.grow(len(message.get("body", b"")))
                return message

            return await endpoint(Request(scope, counted))


def _reply(request: Request, path: str, refusal: RefusalError) -> Response:
    if path.startswith(_OTLP) or "protobuf" in request.headers.get("content-type", ""):
        response = status_reply(request, refusal)
    else:
        response = JSONResponse({"error": str(refusal)}, refusal.reply.http)
    if refusal.reply.retry_seconds:
        response.headers["retry-after"] = str(refusal.reply.retry_seconds)
    elif refusal.reason == "unauthenticated":
        response.headers["www-authenticate"] = "Bearer"
    elif refusal.reason == "wrong_method":
        response.headers["allow"] = request.scope["allow"]
    return response
