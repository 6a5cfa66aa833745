"""Where the ledger lives."""

import pkgutil
import re

from .backend import StoreError, StoreUnavailableError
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

_BACKENDS = {
    r"sqlite:///(?!:memory:)(.+)": "sqlite:SqliteBackend",
    r"(rediss?://.+)": "redis:RedisBackend",
}
"""Each form of URL, and the backend that takes its group. A backend is imported only when it is used."""

STORE_FORMS = "unknown kind of store; use memory, sqlite:///FILE or redis://HOST"
"""A URL may hold a password, so the error does not repeat it."""


def is_store_url(url: str) -> bool:
    return any(re.fullmatch(form, url) for form in ("memory", *_BACKENDS))


def open_store(url: str, *, bounded: bool = True) -> Store:
    """Unless `bounded`, a memory store forgets nothing."""
    if url == "memory":
        return MemoryStore(bounded=bounded)
    for form, backend in _BACKENDS.items():
        if found := re.fullmatch(form, url):
            return DurableStore(pkgutil.resolve_name(f"{__name__}.{backend}")(found[1]))
    raise StoreError(STORE_FORMS)
