"""From HTTP requests to operations and back."""

import asyncio
import difflib
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache, partial
from typing import Final, get_origin

import msgspec
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ...guard.raw_attempt import RawCallError
from ...regulator import QueryError, Regulator
from ...regulator.stores.backend import StoreUnavailableError
from ...semconv.api.inputs import Input
from ...semconv.hooks import HookPayloadError
from . import agent_calls, operator_calls, queries
from .openapi import document
from .operation import RAW_PREFIX, ApiError, Operation, Unparsed

OPERATIONS: Final = (*agent_calls.OPERATIONS, *queries.OPERATIONS, *operator_calls.OPERATIONS)
MAX_BODY_MIB: Final = 16
MAX_LARGE_BODY_MIB: Final = 64
"""For an import, and for a provider's request with its response."""
_AT_ONCE_BYTES: Final = 256 * 1024
"""A larger request would keep the event loop from the others for too long."""
_THREADS: Final = 40
_JSON: Final = "application/json"
_described = cache(partial(document, OPERATIONS))


def routes(regulator: Regulator) -> list[Route]:
    """A route for each operation, and one for the OpenAPI document."""
    # An agent waits for each call, and Starlette's own pool takes longer to hand one over.
    threads = ThreadPoolExecutor(_THREADS, "spanbrake-api")
    return [
        *(Route(op.path, partial(_serve, regulator, threads, op), methods=[op.method]) for op in OPERATIONS),
        Route("/openapi.json", _document),
    ]


async def _document(_: Request) -> Response:
    return _json(await asyncio.to_thread(_described))


async def _serve(regulator: Regulator, threads: Executor, operation: Operation, request: Request) -> Response:
    try:
        large = operation.takes is None or operation.path.startswith(RAW_PREFIX)
        body = await _read(request, MAX_LARGE_BODY_MIB if large else MAX_BODY_MIB)
        answer = partial(_answer, regulator, operation, request, body)
        if operation.at_once and len(body) <= _AT_ONCE_BYTES:
            answer = regulator.at_once(answer)
        if callable(answer):
            answer = await asyncio.get_running_loop().run_in_executor(threads, answer)
        return Response(answer, media_type=_JSON)
    except ApiError as error:
        return _json({"error": str(error)}, error.status)
    except (QueryError, RawCallError, HookPayloadError) as error:
        return _json({"error": str(error)}, 400)
    except StoreUnavailableError as error:
        return _json({"error": f"{error}; try again"}, 503, {"Retry-After": "1"})


async def _read(request: Request, limit_mib: int) -> bytes:
    body, size = bytearray(), int(request.headers.get("content-length", 0))
    while size <= limit_mib << 20:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ApiError(400, "body: cut short")
        body += message.get("body", b"")
        size = len(body)
        if size <= limit_mib << 20 and not message.get("more_body"):
            return bytes(body)
    raise ApiError(413, f"body: larger than the limit of {limit_mib} MiB")


def _answer(regulator: Regulator, operation: Operation, request: Request, body: bytes) -> bytes:
    return msgspec.json.encode(operation.run(regulator, _parse(operation, request, body)))


def _parse(operation: Operation, request: Request, body: bytes) -> object:
    if operation.takes is None:
        return Unparsed(body, request.headers, request.path_params)
    try:
        if operation.method == "GET":
            query, fields = request.query_params, operation.takes.model_fields
            lists = {
                name: query.getlist(name) for name in fields if get_origin(fields[name].annotation) is list
            }
            return operation.takes.model_validate({**query, **lists, **request.path_params})
        return operation.takes.model_validate_json(body)
    except ValidationError as error:
        faults = error.errors(include_url=False, include_input=False)[:10]
        raise ApiError(400, "; ".join(_describe(fault, operation.takes) for fault in faults)) from None


def _describe(fault: ErrorDetails, model: type[Input]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    place = "".join(steps).removeprefix(".")
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(place, list(model.model_fields), n=1) if "." not in place else []
        cause = f'unknown field, did you mean "{close[0]}"?' if close else "unknown field"
    return f"{place or 'body'}: {cause[0].lower()}{cause[1:]}"


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, _JSON)
