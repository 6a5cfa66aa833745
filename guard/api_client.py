"""The HTTP client of a sidecar's API, for the guard and the command line."""

import http.client
import ssl
import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, quote, urlencode, urlsplit

from ..regulator.runtime import watch_forks
from ..semconv.providers.bodies import decode, encode
from .brake import RejectedError, UnreachableError
from .http_connection import HttpConnection, HttpReply

_TRY_AGAIN = (408, 429)
_MAX_IDLE = 32
_MALFORMED = "a sidecar's URL has the form http://127.0.0.1:4318; a token goes in SPANBRAKE_TOKEN"


class ApiClient:
    """Safe to use from many threads, and after a fork. It raises `ValueError` for a malformed URL."""

    def __init__(self, url: str, timeout: float, tls: ssl.SSLContext | None = None, proxy: str = "") -> None:
        self._server = server = _split(url)
        if server.query or "@" in server.netloc:
            raise ValueError(_MALFORMED)
        self._proxy, self._timeout, self._tls = _split(proxy) if proxy else None, timeout, tls
        self.origin = f"{server.scheme}://{server.netloc}"
        forwarded = proxy and server.scheme == "http"
        self._prefix = (self.origin if forwarded else "") + quote(server.path.rstrip("/"), "/%:@")
        self._headers = f"Host: {server.netloc.encode('idna').decode()}\r\nContent-Type: application/json\r\n"
        self._idle: list[HttpConnection] = []
        weakref.finalize(self, _close_all, self._idle)
        watch_forks(self)

    def call(
        self,
        method: str,
        path: str,
        token: str = "",
        body: object = None,
        query: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """The JSON reply. `body` is bytes, or a value to send as JSON. `token` has passed `check_token`."""
        data = b"" if body is None else body if isinstance(body, bytes) else encode(body)
        target = f"{self._prefix}{path}{'?' + urlencode(query, doseq=True) if query else ''}"
        headers = f"{self._headers}Authorization: Bearer {token}\r\n" if token else self._headers
        head = f"{method} {target} HTTP/1.1\r\n{headers}Content-Length: {len(data)}\r\n\r\n"
        try:
            response = self._send(head.encode() + data)
        except (OSError, http.client.HTTPException) as error:
            raise UnreachableError(f"{self.origin}: {type(error).__name__}") from error
        status, reply = response.status, decode(response.body)
        if status == 200 and b"json" in response.headers.get(b"content-type", b""):
            return reply
        cause = str(reply.get("error", ""))[:300]
        if status == 400 and "unknown field" in cause:
            cause += "; if the sidecar is older than this program, upgrade the sidecar"
        message = f"{self.origin} answered HTTP {status} {cause}".rstrip()
        raise (
            UnreachableError(message)
            if status >= 500 or status in _TRY_AGAIN
            else RejectedError(message, status, cause)
        )

    def close(self) -> None:
        """Close the connections that are not in use."""
        _close_all(self._idle)

    def after_fork(self) -> None:
        """A child must not use its parent's connections."""
        self.close()

    def _send(self, request: bytes) -> HttpReply:
        try:
            return self._exchange(self._idle.pop(), request)
        except (IndexError, ConnectionError, ssl.SSLError):
            # No connection was idle, or the server had closed the one that was.
            return self._exchange(self._connect(), request)

    def _exchange(self, connection: HttpConnection, request: bytes) -> HttpReply:
        try:
            reply = connection.exchange(request)
        except BaseException:
            connection.close()
            self.close()  # If the host has vanished, each of the others would take a timeout to fail.
            raise
        if reply.keeps_alive and len(self._idle) < _MAX_IDLE:
            self._idle.append(connection)
        else:
            connection.close()
        return reply

    def _connect(self) -> HttpConnection:
        """The standard library makes the connection, with any tunnel and TLS."""
        server, hop = self._server, self._proxy or self._server
        address = (hop.hostname or "", _port(hop))
        if "https" in (server.scheme, hop.scheme):
            opener = http.client.HTTPSConnection(*address, timeout=self._timeout, context=self._tls)
        else:
            opener = http.client.HTTPConnection(*address, timeout=self._timeout)
        if self._proxy and server.scheme == "https":
            opener.set_tunnel(server.hostname or "", _port(server))
        try:
            opener.connect()
        except BaseException:
            opener.close()
            raise
        return HttpConnection(opener.sock)


def check_token(token: str) -> str:
    """The token without the white space that a file leaves around it."""
    if not (token.isascii() and token.strip().isprintable()):
        raise ValueError("a token holds printable ASCII characters only")
    return token.strip()


def _split(url: str) -> SplitResult:
    with suppress(ValueError):  # Its message could show a password.
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and _port(parts) and " " not in parts.netloc:
            return parts
    raise ValueError(_MALFORMED)


def _port(url: SplitResult) -> int:
    return (443 if url.scheme == "https" else 80) if url.port is None else url.port


def _close_all(idle: list[HttpConnection]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()
