"""A minimal tracing backend, which keeps the decision events that reach it."""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from queue import SimpleQueue
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from ...semconv.names import DECISION_EVENT


class ReceivedDecision(NamedTuple):
    """A decision event, and the name of the span that carried it."""

    span: str
    fields: dict[str, Any]
    """The event's attributes, less the prefix that they share."""


@contextmanager
def backend(decisions: SimpleQueue[ReceivedDecision]) -> Generator[str]:
    """Run the backend within a `with` block, which is given its OTLP/HTTP URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["content-length"]))
            )
            for received in _decisions(request):
                decisions.put(received)
            self.send_response(200)
            self.send_header("content-type", "application/x-protobuf")
            self.end_headers()

        def log_message(self, format: str, *args: object) -> None:
            pass

    # HTTPServer would look up this machine's name, which can take seconds with no network.
    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _decisions(request: ExportTraceServiceRequest) -> list[ReceivedDecision]:
    spans = (
        span for resource in request.resource_spans for scope in resource.scope_spans for span in scope.spans
    )
    return [
        ReceivedDecision(
            span.name,
            {each.key.removeprefix(f"{DECISION_EVENT}."): _plain(each.value) for each in event.attributes},
        )
        for span in spans
        for event in span.events
        if event.name == DECISION_EVENT
    ]


def _plain(value: AnyValue) -> object:
    if value.HasField("array_value"):
        return ", ".join(str(_plain(each)) for each in value.array_value.values)
    return getattr(value, value.WhichOneof("value") or "string_value")
