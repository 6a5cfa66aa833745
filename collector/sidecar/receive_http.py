"""OTLP/HTTP."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from io import BytesIO

from google.protobuf.json_format import MessageToJson
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ...semconv.sender_header import read_attributes
from ..otlp import SIGNALS, Signal
from .decompress import DECOMPRESSORS
from .errors import RefusalError
from .in_flight import Allocation, InFlightLimiter
from .ingest import Ingester

PROTOBUF, JSON = "application/x-protobuf", "application/json"


class HttpReceiver:
    """The `routes` for traces, logs and metrics."""

    def __init__(self, ingester: Ingester, limiter: InFlightLimiter) -> None:
        self._ingester, self._limiter = ingester, limiter
        # A pool of its own, so that batches never take the threads that `check` runs on.
        self._pool = ThreadPoolExecutor(limiter.limits.requests_in_flight, "spanbrake-http")
        self.routes = [
            Route(f"/v1/{signal}", partial(self._export, signal), methods=["POST"]) for signal in SIGNALS
        ]

    def close(self) -> None:
        self._pool.shutdown()

    async def _export(self, signal: Signal, request: Request) -> Response:
        kind = _media_type(request)
        if kind not in (PROTOBUF, JSON):
            raise RefusalError("unsupported", f"Content-Type must be {PROTOBUF} or {JSON}")
        encoding = request.headers.get("content-encoding", "").lower()
        decompress = DECOMPRESSORS.get(encoding)
        if not decompress and encoding not in ("", "identity"):
            raise RefusalError(
                "unsupported", "Content-Encoding must be gzip, deflate or zstd, or be left out"
            )
        self._limiter.check_size(int(request.headers.get("content-length", 0)))
        with self._limiter.allocate() as allocation:
            body = await self._read(request, allocation)

            def accept() -> None:
                data = self._join(decompress(body), allocation) if decompress and body else body
                self._ingester.accept(
                    signal, data, as_json=kind == JSON, sender=read_attributes(request.headers)
                )

            await asyncio.get_running_loop().run_in_executor(self._pool, accept)
        return Response(b"{}" if kind == JSON else b"", media_type=kind)

    async def _read(self, request: Request, allocation: Allocation) -> bytes:
        body = BytesIO()
        try:
            async with asyncio.timeout(self._limiter.limits.read_timeout):
                async for chunk in request.stream():
                    self._keep(chunk, body, allocation)
        except (TimeoutError, ClientDisconnect):
            raise RefusalError(
                "slow_sender", "the body did not come in sidecar.limits.read_timeout"
            ) from None
        return body.getvalue()

    def _join(self, chunks: Iterable[bytes], allocation: Allocation) -> bytes:
        data = BytesIO()
        for chunk in chunks:
            self._keep(chunk, data, allocation)
        return data.getvalue()

    def _keep(self, chunk: bytes, buffer: BytesIO, allocation: Allocation) -> None:
        self._limiter.check_size(buffer.tell() + len(chunk))
        allocation.grow(len(chunk))
        buffer.write(chunk)


def status_reply(request: Request, refusal: RefusalError) -> Response:
    """OTLP's error, in the request's own encoding."""
    if _media_type(request) == PROTOBUF:
        return Response(refusal.status().SerializeToString(), refusal.reply.http, media_type=PROTOBUF)
    return Response(MessageToJson(refusal.status(), indent=None), refusal.reply.http, media_type=JSON)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()
