"""An OTLP backend on loopback, over HTTP and gRPC, that keeps what it takes and fails on request.

with Backend() as backend:
    ...  # forward to backend.http_url or backend.grpc_url
    backend.spans(), backend.decisions()
"""

import gzip
import ssl
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from spanbrake.collector.otlp import SIGNALS, attributes


@dataclass
class Answer:
    http: int = 200
    grpc: str = "OK"
    message: str = ""
    delay: int | str | None = None
    """Seconds, as Retry-After or RetryInfo, or the text of a Retry-After."""
    rejected: int = 0
    """Makes a success a partial one."""


DOWN = Answer(503, "UNAVAILABLE")
BAD_DATA = Answer(400, "INVALID_ARGUMENT", "bad data")


@dataclass
class Attempt:
    signal: str
    data: bytes
    headers: dict
    path: str
    time: float
    taken: bool = False

    @property
    def request(self):
        return SIGNALS[self.signal].request.FromString(self.data)


class Backend:
    """`tls` has the paths `cert`, `key` and, for mutual TLS, `client_ca`."""

    def __init__(self, http_port=0, grpc_port=0, tls=None):
        self._ports, self._tls = (http_port, grpc_port), tls
        self.attempts = []
        self.script = deque()
        """Answers for the next requests."""
        self.answer = Answer()
        """The answer once the script has run out, or a function from the attempt to one."""
        self.awake = threading.Event()
        """Clear it, and replies wait until it is set."""
        self.awake.set()

    def __enter__(self):
        self._http = _Server(("127.0.0.1", self._ports[0]), _Handler)
        self._http.backend = self
        handlers = [
            grpc.method_handlers_generic_handler(
                shape.service, {"Export": grpc.unary_unary_rpc_method_handler(partial(self._export, signal))}
            )
            for signal, shape in SIGNALS.items()
        ]
        self._grpc = grpc.server(ThreadPoolExecutor(16), handlers)
        address = f"127.0.0.1:{self._ports[1]}"
        if tls := self._tls:
            client_ca = tls.get("client_ca")
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client_ca)
            context.load_cert_chain(tls["cert"], tls["key"])
            context.verify_mode = ssl.CERT_REQUIRED if client_ca else ssl.CERT_NONE
            self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
            pair = (tls["key"].read_bytes(), tls["cert"].read_bytes())
            credentials = grpc.ssl_server_credentials(
                [pair], client_ca and client_ca.read_bytes(), bool(client_ca)
            )
            port = self._grpc.add_secure_port(address, credentials)
        else:
            port = self._grpc.add_insecure_port(address)
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        secure = "s" if tls else ""
        self.http_url = f"http{secure}://127.0.0.1:{self._http.server_port}"
        self.grpc_url = f"grpc{secure}://127.0.0.1:{port}"
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._grpc.stop(0).wait()
        self._http.shutdown()
        self._http.server_close()

    def url(self, protocol):
        return self.grpc_url if protocol == "grpc" else self.http_url

    def requests(self, signal="traces"):
        """Those that were taken."""
        return [each.request for each in self.attempts if each.taken and each.signal == signal]

    def items(self, signal):
        groups, scopes, items = SIGNALS[signal].levels
        found = (group for request in self.requests(signal) for group in getattr(request, groups))
        return [item for group in found for scope in getattr(group, scopes) for item in getattr(scope, items)]

    def spans(self):
        return self.items("traces")

    def decisions(self, kind=None):
        """(span, the event's attributes without their prefix) for each decision event."""
        found = [
            (
                span,
                {k.removeprefix("spanbrake.decision."): v for k, v in attributes(event.attributes).items()},
            )
            for span in self.spans()
            for event in span.events
            if event.name == "spanbrake.decision"
        ]
        return [(span, event) for span, event in found if kind in (None, event["kind"])]

    def _reply(self, signal, data, headers, path):
        attempt = Attempt(signal, data, headers, path, time.monotonic())
        self.attempts.append(attempt)
        self.awake.wait(120)
        try:
            answer = self.script.popleft()
        except IndexError:
            answer = self.answer(attempt) if callable(self.answer) else self.answer
        attempt.taken = answer.http == 200 and answer.grpc == "OK"
        if not attempt.taken:
            status = Status(message=answer.message)
            if isinstance(answer.delay, int):
                status.details.add().Pack(RetryInfo(retry_delay={"seconds": answer.delay}))
            return answer, status
        shape = SIGNALS[signal]
        partly = {shape.rejected: answer.rejected, "error_message": answer.message}
        return answer, shape.response(partial_success=partly if any(partly.values()) else None)

    def _export(self, signal, data, context):
        answer, reply = self._reply(signal, data, dict(context.invocation_metadata()), "")
        if isinstance(reply, Status):
            reply.code = grpc.StatusCode[answer.grpc].value[0]
            context.set_trailing_metadata([("grpc-status-details-bin", reply.SerializeToString())])
            context.abort(grpc.StatusCode[answer.grpc], answer.message)
        return reply.SerializeToString()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Sidecars are killed in the middle of requests."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        size = int(self.headers["content-length"])
        if len(data := self.rfile.read(size)) < size:
            raise ConnectionError
        if self.headers["content-encoding"] == "gzip":
            data = gzip.decompress(data)
        signal = self.path.partition("?")[0].rpartition("/")[2]
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer, reply = self.server.backend._reply(signal, data, headers, self.path)
        body = reply.SerializeToString()
        self.send_response(answer.http)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", str(len(body)))
        if answer.delay is not None:
            self.send_header("retry-after", str(answer.delay))
        self.end_headers()
        self.wfile.write(body)
