"""A minimal tracing backend, which keeps the decision events that reach it."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from queue import SimpleQueue
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from ...semconv.names import DECISION_EVENT
from ..otlp import attributes, decode_protobuf, each_item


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
            for received in _decisions(self.rfile.read(int(self.headers["content-length"]))):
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


def _decisions(data: bytes) -> Iterator[ReceivedDecision]:
    for span in each_item("traces", decode_protobuf("traces", data)):
        for event in span.events:
            if event.name == DECISION_EVENT:
                given, prefix = attributes(event.attributes), f"{DECISION_EVENT}."
                yield ReceivedDecision(span.name, {key.removeprefix(prefix): given[key] for key in given})
