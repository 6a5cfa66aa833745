"""uvicorn's quicker HTTP protocol, with what it lacks.

It gains a limit on headers, keeps the body of a request that asks for an upgrade, and replies in one write.
"""

from asyncio import Transport
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEADER_BYTES = 65_536


class _Parser(HttpRequestParser):
    """It stops after the headers of a request that asks for an upgrade, and would drop the body."""

    def __init__(self, protocol: "HttpProtocol") -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
        self._protocol = protocol

    def feed_data(self, data: Any) -> None:
        protocol = self._protocol
        protocol.header_bytes += len(data)
        try:
            super().feed_data(data)
        except HttpParserUpgrade as upgrade:
            protocol.parse_without_upgrade(data[upgrade.args[0] :])
        if protocol.header_bytes > _MAX_HEADER_BYTES:
            raise HttpParserError("the headers are too long")


class _OneWrite:
    """Holds a reply's headers back until its body is written, so that the client wakes only once."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self.close, self.is_closing = transport, transport.close, transport.is_closing
        self._headers: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._headers is None:
            self._headers = data
        else:
            self._transport.write(self._headers + data)
            self._headers = b""


class HttpProtocol(HttpToolsProtocol):
    """Java's client sends `Upgrade: h2c` with every plain request, and expects that it may be ignored."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.parser = _Parser(self)
        self.header_bytes = 0
        """How much has been read since the parser last passed on a request or a part of its body."""

    def parse_without_upgrade(self, rest: bytes) -> None:
        """Start the request again, as if it had no `Upgrade` header."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            raise HttpParserError("this is no proxy")
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = _Parser(self)
        self.parser.feed_data(b"%b %b HTTP/%b\r\n%b\r\n%b" % (method, self.url, version, headers, rest))

    def on_headers_complete(self) -> None:
        self.header_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            if self.scope["method"] == "POST" and not self.expect_100_continue:
                self.cycle.transport = cast("Transport", _OneWrite(self.transport))

    def on_body(self, body: bytes) -> None:
        self.header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
