"""The HTTP client of a sidecar's API, for the guard and the command line."""

import os
import ssl
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError
from urllib3.util import Url, parse_url

from ..semconv.providers.bodies import decode, encode
from .brake import RejectedError, UnreachableError

_TRY_AGAIN = (408, 429)


class ApiClient:
    """Safe to use from many threads, and after a fork. It raises `ValueError` for a malformed URL."""

    def __init__(self, url: str, timeout: float, tls: ssl.SSLContext | None = None, proxy: str = "") -> None:
        try:
            parts = parse_url(url)
        except ValueError:
            parts = Url()  # Its message would show any password.
        if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.auth:
            raise ValueError(
                "a sidecar's URL has the form http://127.0.0.1:4318; a token goes in SPANBRAKE_TOKEN"
            )
        self.origin = f"{parts.scheme}://{parts.netloc}"
        self._prefix = (self.origin if proxy else "") + (parts.path or "").rstrip("/")
        self._proxy = proxy
        self._settings: dict[str, Any] = {"timeout": timeout, "retries": False, "maxsize": 32}
        self._settings |= {"ssl_context": tls} if tls and parts.scheme == "https" else {}
        self._pools: dict[int, urllib3.PoolManager | urllib3.HTTPConnectionPool] = {}

    def call(
        self,
        method: str,
        path: str,
        token: str = "",
        body: object = None,
        query: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """The JSON reply. `body` is bytes, or a value to send as JSON."""
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        target = f"{self._prefix}{path}{'?' + urlencode(query, doseq=True) if query else ''}"
        response = self._send(
            method, target, body if body is None or isinstance(body, bytes) else encode(body), headers
        )
        status, reply = response.status, decode(response.data)
        if status == 200 and "json" in response.headers.get("content-type", ""):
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
        if pool := self._pools.pop(os.getpid(), None):
            pool.__exit__(None, None, None)

    def _send(
        self, method: str, target: str, body: bytes | None, headers: dict[str, str]
    ) -> urllib3.BaseHTTPResponse:
        send = partial(self._pool().urlopen, method, target, body=body, headers=headers)
        try:
            try:
                return send()
            except ProtocolError:
                # The server may close an idle connection just as it is used again.
                return send()
        except HTTPError as error:
            raise UnreachableError(f"{self.origin}: {type(error).__name__}") from error

    def _pool(self) -> urllib3.PoolManager | urllib3.HTTPConnectionPool:
        """One for each process, since a forked child must not use its parent's connections."""
        if (pool := self._pools.get(os.getpid())) is None:
            if self._proxy:
                pool = urllib3.ProxyManager(self._proxy, **self._settings)
            else:
                pool = urllib3.connection_from_url(self.origin, **self._settings)
            self._pools[os.getpid()] = pool
        return pool


def check_token(token: str) -> str:
    """The token without the white space that a file leaves around it."""
    if not (token.isascii() and token.strip().isprintable()):
        raise ValueError("a token holds printable ASCII characters only")
    return token.strip()
