"""Who may call the sidecar."""

import hmac
import ssl
from collections.abc import Mapping
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from ...guard.api_client import check_token
from .address import Address
from .config import SidecarSettings
from .errors import RefusalError, StartError
from .tls import tls_context

_REMEMBERED_HOSTS = 16


class AccessControl:
    """Each `admit_` method raises `RefusalError` for a caller that may not come in."""

    def __init__(self, settings: SidecarSettings, environment: Mapping[str, str]) -> None:
        self._token = _token(environment, "SPANBRAKE_TOKEN")
        self._admin_token = _token(environment, "SPANBRAKE_ADMIN_TOKEN")
        if self._token and self._token == self._admin_token:
            raise StartError(
                "SPANBRAKE_ADMIN_TOKEN equals SPANBRAKE_TOKEN, so any sender could reset a budget"
            )
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self._is_our_name = lru_cache(_REMEMBERED_HOSTS)(self._names_us)
        self._authenticated = bool(self._token or (settings.tls and settings.tls.client_ca))
        if tls := settings.tls:
            tls_context("sidecar.tls", ssl.Purpose.CLIENT_AUTH, tls.client_ca, tls.cert, tls.key)

    def require_protected(self, flag: str, address: Address) -> None:
        """Refuse to start on an address that other machines could use with no credentials."""
        if not (self._authenticated or address.ip.is_loopback):
            raise StartError(
                f"{flag}: {address} is open to other machines; set SPANBRAKE_TOKEN, or sidecar.tls.client_ca "
                "for mutual TLS, or pass --allow-unauthenticated"
            )

    def admit_sender(self, authorization: str) -> None:
        if self._token and not _has_bearer(authorization, self._token, self._admin_token):
            raise RefusalError("unauthenticated", 'send SPANBRAKE_TOKEN in an "Authorization: Bearer" header')

    def admit_operator(self, authorization: str) -> None:
        if not self._admin_token:
            raise RefusalError(
                "forbidden", "operator calls are off; start the sidecar with SPANBRAKE_ADMIN_TOKEN"
            )
        if not _has_bearer(authorization, self._admin_token):
            reason = "forbidden" if _has_bearer(authorization, self._token) else "unauthenticated"
            raise RefusalError(reason, "an operator call needs SPANBRAKE_ADMIN_TOKEN as its bearer token")

    def admit_site(self, host: str, origin: str | None, listener: Address) -> None:
        """Refuse web pages: the Origin header shows a cross-site request, and Host shows DNS rebinding."""
        if not self._is_our_name(host) and (listener.ip.is_loopback or self._hosts):
            raise RefusalError(
                "forbidden", "the Host header is not ours; add the name to sidecar.allowed_hosts"
            )
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            raise RefusalError("forbidden", "pages from other origins may not call the sidecar")

    def _names_us(self, host: str) -> bool:
        try:
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
            return name == "localhost" or name in self._hosts or bool(ip_address(name))
        except ValueError:
            return False


def _token(environment: Mapping[str, str], name: str) -> bytes:
    try:
        return check_token(environment.get(name, "")).encode()
    except ValueError as error:
        raise StartError(f"{name}: {error}") from None


def _has_bearer(authorization: str, *tokens: bytes) -> bool:
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and any(
        token and hmac.compare_digest(given.strip().encode(), token) for token in tokens
    )
