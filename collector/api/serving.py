"""From HTTP requests to operations and back."""

from __future__ import annotations

import asyncio
import difflib
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Final, get_origin

import msgspec
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ...regulator.stores.backend import StoreUnavailableError
from ...semconv.api.inputs import Input
from .openapi import document
from .operations import OPERATIONS, RAW_PREFIX, Operation, Refusal, Unparsed

if TYPE_CHECKING:
    from ...regulator import Regulator

MAX_BODY_MIB: Final = 16
MAX_LARGE_BODY_MIB: Final = 64
"""For an import, and for a provider's request with its response."""
_THREADS: Final = 40


def routes(regulator: Regulator) -> list[Route]:
    # An agent waits for each call, and Starlette's own pool takes longer to hand one over.
    threads = ThreadPoolExecutor(_THREADS, "spanbrake-api")
    return [
        *(Route(op.path, partial(_serve, regulator, threads, op), methods=[op.method]) for op in OPERATIONS),
        Route("/openapi.json", _document),
    ]


def _document(_: Request) -> Response:
    return _json(document())


async def _serve(regulator: Regulator, threads: Executor, operation: Operation, request: Request) -> Response:
    try:
        large = operation.takes is None or operation.path.startswith(RAW_PREFIX)
        body = await _read(request, MAX_LARGE_BODY_MIB if large else MAX_BODY_MIB)
        return await asyncio.get_running_loop().run_in_executor(
            threads, lambda: _json(operation.run(regulator, _parse(operation, request, body)))
        )
    except Refusal as refusal:
        return _json({"error": str(refusal)}, refusal.status)
    except StoreUnavailableError as error:
        return _json({"error": f"{error}; try again"}, 503, {"Retry-After": "1"})


async def _read(request: Request, limit_mib: int) -> bytes:
    too_large = f"body: larger than the limit of {limit_mib} MiB"
    if int(request.headers.get("content-length", 0)) > limit_mib << 20:
        raise Refusal(413, too_large)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit_mib << 20:
                raise Refusal(413, too_large)
    except ClientDisconnect:
        raise Refusal(400, "body: cut short") from None
    return bytes(body)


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
        raise Refusal(400, "; ".join(_describe(fault, operation.takes) for fault in faults)) from None


def _describe(fault: ErrorDetails, model: type[Input]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    place = "".join(steps).removeprefix(".")
    cause = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "extra_forbidden":
        close = difflib.get_close_matches(place, list(model.model_fields), n=1) if "." not in place else []
        cause = f'unknown field, did you mean "{close[0]}"?' if close else "unknown field"
    return f"{place or 'body'}: {cause[0].lower()}{cause[1:]}"


def _json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")
