"""Where the ledger lives."""

import re
from collections.abc import Callable
from pathlib import Path

from .backend import Backend, StoreError, StoreUnavailableError
from .durable import DurableStore
from .memory import MemoryStore
from .table import Store, Table, Transaction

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


def _sqlite(url: str) -> Backend:
    from .sqlite import SqliteBackend

    return SqliteBackend(Path(url.removeprefix("sqlite:///")).expanduser())


def _redis(url: str) -> Backend:
    from .redis import RedisBackend

    return RedisBackend(url)


_BACKENDS: dict[str, Callable[[str], Backend]] = {
    r"sqlite:///(?!:memory:).+": _sqlite,
    r"rediss?://.+": _redis,
}
# A URL may hold a password, so no error repeats it.
STORE_FORMS = (
    "unknown kind of store; use memory, sqlite:///FILE (four slashes for an absolute path) or redis://HOST"
)


def is_store_url(url: str) -> bool:
    return any(re.fullmatch(form, url) for form in ("memory", *_BACKENDS))


def open_store(url: str, *, bounded: bool = True) -> Store:
    """Unless `bounded`, a memory store forgets nothing."""
    if url == "memory":
        return MemoryStore(bounded=bounded)
    for form, backend in _BACKENDS.items():
        if re.fullmatch(form, url):
            return DurableStore(backend(url))
    raise StoreError(STORE_FORMS)
