"""Where the ledger's records are kept: in memory, in a SQLite file, or on Valkey or Redis.

Code declares a kind of record as a `Table`, and changes records in a `Transaction`, which a `Store` runs.
`DurableStore` is the store over any `Backend`, and `BufferedStore` puts a cache and a journal before it.
"""

import pkgutil
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from platformdirs import user_state_path
from xxhash import xxh3_64_hexdigest

from .backend import StoreError, StoreUnavailableError
from .durable import DurableStore
from .memory import MemoryStore
from .store import Store
from .table import Table
from .transaction import Transaction

__all__ = [
    "STORE_FORMS",
    "Store",
    "StoreError",
    "StoreUnavailableError",
    "Table",
    "Transaction",
    "is_store_url",
    "open_store",
]

_BACKENDS = {
    r"sqlite:///(?!:memory:)(.+)": "sqlite:SqliteBackend",
    r"(rediss?://.+)": "redis:RedisBackend",
}
"""Each form of URL, and the backend that takes its group. A backend is imported only when it is used."""

STORE_FORMS = "unknown kind of store; use memory, sqlite:///FILE or redis://HOST"
"""A URL may hold a password, so the error does not repeat it."""


def is_store_url(url: str) -> bool:
    """Whether `open_store` knows this form of URL."""
    return any(re.fullmatch(form, url) for form in ("memory", *_BACKENDS))


def open_store(url: str, *, bounded: bool = True, state: Path | None = None) -> Store:
    """Open the store that a URL names, or raise `StoreError`.

    Unless `bounded`, a memory store forgets nothing. A server's journals go under `state`, if it is given.
    """
    if url == "memory":
        return MemoryStore(bounded=bounded)
    for form, backend in _BACKENDS.items():
        if found := re.fullmatch(form, url):
            opened = pkgutil.resolve_name(f"{__name__}.{backend}")(found[1])
            return DurableStore(
                opened, _journals_for_server(url, state) if opened.remote else _journals_beside(found[1])
            )
    raise StoreError(STORE_FORMS)


def _journals_beside(file: str) -> Path:
    return Path(f"{Path(file).expanduser().resolve()}.journals")


def _journals_for_server(url: str, state: Path | None) -> Path:
    """A new password or TLS option must find the same folder."""
    parts = urlsplit(url)
    ledger = (
        parts.netloc.rpartition("@")[2],
        parts.path.strip("/") or "0",
        parse_qs(parts.query).get("prefix"),
    )
    return (state or user_state_path("spanbrake")) / "journals" / xxh3_64_hexdigest(ascii(ledger).encode())
