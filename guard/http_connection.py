"""A kept-alive HTTP connection that sends each request in one write, and reads replies with llhttp.

A guarded call waits for two replies, and Python's own clients take longer over one than a sidecar does.
"""

import socket
from contextlib import suppress
from typing import NamedTuple

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_READ_BYTES = 65_536
_FRAMING_HEADERS = {b"content-length", b"transfer-encoding"}
"""With neither of these, a body ends where the connection does."""


class NotHttpError(ConnectionError):
    """The other side hung up before it had answered, or answered in another protocol."""


class HttpReply(NamedTuple):
    """The names of the `headers` are in lower case."""

    status: int
    headers: dict[bytes, bytes]
    body: bytes
    keeps_alive: bool


class HttpConnection:
    """For one thread at a time. The methods that start with `on_` are the parser's callbacks."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._in_body = False
        self._reply: HttpReply | None = None
        self.on_body = self._body.append
        self._parser = HttpResponseParser(self)

    def exchange(self, request: bytes) -> HttpReply:
        """Send a whole request and wait for its reply. After an `OSError`, close the connection."""
        # A server may refuse a request, and say why, before it has read all of it.
        with suppress(BrokenPipeError, ConnectionResetError):
            self._socket.sendall(request)
        try:
            while self._reply is None:
                if data := self._socket.recv(_READ_BYTES):
                    self._parser.feed_data(data)
                elif self._in_body and not self._headers.keys() & _FRAMING_HEADERS:
                    self.on_message_complete()
                else:
                    raise NotHttpError
        except (HttpParserError, HttpParserUpgrade):
            raise NotHttpError from None
        reply, self._reply = self._reply, None
        return reply

    def close(self) -> None:
        self._socket.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self._in_body = True

    def on_message_complete(self) -> None:
        parser = self._parser
        if (status := parser.get_status_code()) >= 200:
            self._reply = HttpReply(status, self._headers, b"".join(self._body), parser.should_keep_alive())
        self._headers, self._in_body = {}, False
        self._body.clear()
