"""OTLP/gRPC."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import grpc

from ..otlp import SIGNALS, Signal
from .access import AccessControl
from .address import Address
from .config import Tls
from .errors import RefusalError, StartError
from .fault_log import FaultLog
from .in_flight import InFlightLimiter
from .ingest import Ingester

_READERS = 4
"""gRPC tells a message's size only once it holds all of it, so few may be read at a time."""
_SPARE_THREADS = 4
"""To refuse with, when all the others are busy. gRPC's own refusal tells senders not to retry."""


class GrpcReceiver:
    """A gRPC server for traces, logs and metrics."""

    def __init__(
        self, ingester: Ingester, access: AccessControl, limiter: InFlightLimiter, faults: FaultLog
    ) -> None:
        self._ingester, self._access, self._limiter, self._faults = ingester, access, limiter, faults
        self._readers = threading.Semaphore(_READERS)
        # The same on the wire as a unary call, but the handler runs before the message is read.
        handlers = [
            grpc.method_handlers_generic_handler(
                shape.service, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, signal))}
            )
            for signal, shape in SIGNALS.items()
        ]
        options = [
            ("grpc.max_receive_message_length", int(limiter.limits.request_size)),
            # Otherwise a second sidecar on this port would silently take half of the connections.
            ("grpc.so_reuseport", 0),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", 5000),
        ]
        self._pool = ThreadPoolExecutor(limiter.limits.requests_in_flight + _SPARE_THREADS, "spanbrake-grpc")
        self._server = grpc.server(self._pool, handlers, options=options)

    def start(self, address: Address, tls: Tls | None) -> Address:
        """Returns the address with the port that was bound."""
        try:
            if tls is None:
                port = self._server.add_insecure_port(str(address))
            else:
                client_ca = tls.client_ca and tls.client_ca.read_bytes()
                pairs = [(tls.key.read_bytes(), tls.cert.read_bytes())]
                credentials = grpc.ssl_server_credentials(
                    pairs, client_ca, require_client_auth=bool(client_ca)
                )
                port = self._server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise StartError(f"--grpc: cannot listen on {address}; choose another address") from None
        self._server.start()
        return address._replace(port=port)

    def stop(self, seconds: float) -> None:
        """Refuse new calls, and wait for those under way."""
        self._server.stop(seconds).wait()

    def join(self) -> None:
        self.stop(0)
        self._pool.shutdown()

    def _export(self, signal: Signal, messages: Iterator[bytes], context: Any) -> bytes:
        try:
            self._access.admit_sender(dict(context.invocation_metadata()).get("authorization", ""))
            with self._limiter.allocate() as allocation:
                if not self._readers.acquire(timeout=2):
                    raise RefusalError("busy", "other requests are still being read; try again")
                deadline = threading.Timer(self._limiter.limits.read_timeout, context.cancel)
                try:
                    deadline.start()
                    data = next(messages, None)
                finally:
                    deadline.cancel()
                    self._readers.release()
                if data is None:
                    raise RefusalError(
                        "too_large", "no message came, or one over sidecar.limits.request_size"
                    )
                allocation.grow(len(data))
                self._ingester.accept(signal, data)
        except grpc.RpcError:
            raise  # The sender hung up, or stalled and was cut off.
        except Exception as error:
            _refuse(context, self._faults.refused(error))
        return b""


def _refuse(context: Any, refusal: RefusalError) -> None:
    context.set_trailing_metadata([("grpc-status-details-bin", refusal.status().SerializeToString())])
    context.set_code(refusal.reply.grpc)
    context.set_details(str(refusal))
