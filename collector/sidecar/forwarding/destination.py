"""The backend that `--forward` names, and the credentials for it."""

import base64
import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ....regulator import mask
from ...otlp import Signal
from ..errors import StartError

_PORTS = {"http": 80, "https": 443, "grpc": 4317, "grpcs": 443}
_HEADERS = "SPANBRAKE_FORWARD_HEADERS"


class Destination:
    """Raises `StartError` for a bad URL or header. Its `str` shows no secret."""

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        try:
            parts = urlsplit(url.strip())
            self.host = (parts.hostname or "").encode("idna").decode()
            self.port = parts.port or _PORTS[parts.scheme]
            if parts.scheme not in _PORTS or not url.strip().isprintable():
                raise ValueError
            if not re.fullmatch(r"[\w.:%-]+", self.host):
                raise ValueError
        except (ValueError, KeyError):
            # The URL is not repeated, as it may hold a password.
            raise StartError(
                "--forward: expected a URL that starts with http://, https://, grpc:// or grpcs://, "
                "such as http://localhost:4418"
            ) from None
        self.grpc = parts.scheme.startswith("grpc")
        self.secure = parts.scheme.endswith("s")
        self.target = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        self._origin = f"{parts.scheme}://{self.target}"
        # People paste the traces endpoint where the base URL is meant.
        self._path = parts.path.rstrip("/").removesuffix("/v1/traces")
        self._query = f"?{parts.query}" if parts.query else ""
        if self.grpc and (self._path or self._query):
            raise StartError("--forward: a gRPC URL is only a host and a port, such as grpc://localhost:4417")
        self.headers = _headers(environment.get(_HEADERS, ""))
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if user or password:
            self.headers["authorization"] = (
                "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
            )
        words = [word for value in self.headers.values() for word in value.split()]
        for word in words.copy():
            with suppress(ValueError):
                words += base64.b64decode(word, validate=True).decode().split(":")
        words += [user, password, *self._path.split("/"), *re.split("[&=]", unquote(parts.query))]
        self._secrets = sorted({word for word in words if len(word) > 3}, key=len, reverse=True)

    def __str__(self) -> str:
        return self._origin

    def url(self, signal: Signal) -> str:
        return f"{self._origin}{self._path}/v1/{signal}{self._query}"

    def folder_name(self) -> str:
        """Headers count, since at a hosted backend the key alone says whose account the data goes to."""
        digest = _digest(self.url("traces"), sorted(self.headers.items()))
        return re.sub(r"[^\w.]+", "-", f"{self.host[:100]}-{self.port}-{digest}")

    def identity_with(self, store: str, project: str = "") -> str:
        """A digest of the backend's address, a store's and a `project`, which a new key or password keeps."""
        if store.startswith("sqlite:///"):
            store = str(Path(store.removeprefix("sqlite:///")).expanduser().resolve())
        else:
            parts = urlsplit(store)
            store = parts.netloc.rpartition("@")[2] + parts.path
        return _digest(self._origin + self._path, store, project)

    def scrub(self, text: str) -> str:
        """A backend's error may quote the credentials that it was sent."""
        for secret in self._secrets:
            text = text.replace(secret, "[masked]")
        return mask(text[:2000])[:300]


def _digest(*parts: object) -> str:
    """Slow to compute, so that a weak password cannot be guessed from a folder's name."""
    return hashlib.pbkdf2_hmac("sha256", repr(parts).encode(), b"spanbrake queue", 50_000).hex()[:16]


def _headers(text: str) -> dict[str, str]:
    """In the form of OTEL_EXPORTER_OTLP_HEADERS."""
    headers: dict[str, str] = {}
    for place, pair in enumerate(filter(str.strip, text.split(",")), 1):
        name, sign, value = (unquote(part).strip() for part in pair.partition("="))
        if not (sign and re.fullmatch(r"[A-Za-z0-9_.-]+", name) and value.isascii() and value.isprintable()):
            raise StartError(f"{_HEADERS}: entry {place} is not name=value in ASCII; write a comma as %2C")
        headers[name.lower()] = value
    return headers
