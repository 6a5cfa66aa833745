"""Signing and posting one message.

It uses `http.client` alone. The libraries above that log each URL, and OpenTelemetry's instrumentations of
them would put it in a span.
"""

import base64
import hmac
import os
import time
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Final
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

from ..config import ConfigError
from .delivery import TIMEOUT_SECONDS, DeliveryFailure

SECRET_VARIABLE: Final = "SPANBRAKE_NOTIFY_SECRET"


def signing_keys() -> list[bytes]:
    """The keys in the environment. There are two, with a space between, while one replaces the other."""
    secrets = [
        secret.removeprefix("whsec_").rstrip("=") for secret in os.environ.get(SECRET_VARIABLE, "").split()
    ]
    try:
        keys = [base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True) for secret in secrets]
    except ValueError:
        keys = [b""]
    if not all(keys):
        raise ConfigError(
            f'{SECRET_VARIABLE}: expected whsec_ and base64, as in "whsec_$(openssl rand -base64 32)"'
        )
    return keys


def post(url: str, id: str, body: bytes, keys: Sequence[bytes]) -> DeliveryFailure | None:
    """Send by the Standard Webhooks scheme. A redirect is a failure, and is not followed."""
    parts, timestamp = urlsplit(url), str(int(time.time()))
    headers = {"content-type": "application/json", "user-agent": "spanbrake"}
    headers |= {"webhook-id": id, "webhook-timestamp": timestamp} | _credentials("authorization", parts)
    if keys:
        digests = (hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256") for key in keys)
        headers["webhook-signature"] = " ".join(f"v1,{base64.b64encode(each).decode()}" for each in digests)
    try:
        with closing(_connection(parts)) as connection:
            connection.request(
                "POST", (parts.path or "/") + (parts.query and f"?{parts.query}"), body, headers
            )
            with connection.getresponse() as response:
                status, wait = response.status, response.headers.get("retry-after", "")
    except (OSError, HTTPException, ValueError) as error:
        return DeliveryFailure(type(error).__name__)
    if 200 <= status < 300:
        return None
    return DeliveryFailure(f"HTTP {status}", status, int(wait[:9]) if wait.isdecimal() else 0)


def _connection(parts: SplitResult) -> HTTPConnection:
    """HTTPS goes through the proxy that the environment names."""
    host = parts.hostname or ""
    if parts.scheme == "http":
        return HTTPConnection(host, parts.port or 80, timeout=TIMEOUT_SECONDS)
    proxy = getproxies().get("https")
    if not proxy or host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return HTTPSConnection(host, parts.port or 443, timeout=TIMEOUT_SECONDS)
    via = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    connection = HTTPSConnection(via.hostname or "", via.port or 80, timeout=TIMEOUT_SECONDS)
    connection.set_tunnel(host, parts.port or 443, _credentials("proxy-authorization", via))
    return connection


def _credentials(header: str, parts: SplitResult) -> dict[str, str]:
    pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"} if pair != ":" else {}
