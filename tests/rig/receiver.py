"""A webhook's receiver on loopback, which keeps every request and fails on request."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from .programs import wait_for

TOKEN = "T0KEN-in-the-url"
SECRET = "whsec_" + "c3BhbmJyYWtl" * 4


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class Receiver:
    """`script` holds the status and headers of the next answers. After them it answers 204."""

    def __init__(self, tls=None):
        self.requests, self.script = [], deque()
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                status, headers = receiver.script.popleft() if receiver.script else (204, {})
                receiver.requests.append(Received(self.path, dict(self.headers), body, status))
                receiver.answering.wait(60)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/hook/{TOKEN}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def wait(self, count):
        """All requests, once there are this many."""
        wait_for(lambda: len(self.requests) >= count)
        return self.requests

    @property
    def decisions(self):
        """Those in the messages that it took."""
        taken = [request for request in self.requests if request.status < 300]
        return [decision for request in taken for decision in request.json["data"]["decisions"]]
