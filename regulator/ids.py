"""Names and ids of bounded length."""

from enum import Enum
from typing import Final

from xxhash import xxh3_64_hexdigest

MAX_LENGTH: Final = 200
MAX_SERVICES = 100
"""A budget that has been applied to more services than this is taken to cover all."""


def bounded(name: object) -> str:
    """Long ones stay distinct, and read the same whether they come on a span or from a caller."""
    if type(name) is not str:
        name = id_text(name)
    if not name.isascii():
        name = name.encode(errors="replace").decode()  # Half a surrogate pair cannot be stored.
    if len(name) <= MAX_LENGTH:
        return name
    return f"{name[: MAX_LENGTH - 17]}~{xxh3_64_hexdigest(name.encode(errors='replace'))}"


def id_text(value: object) -> str:
    """An id as a span's attribute gives it, so that a call and its span have the same key."""
    if isinstance(value, Enum) and isinstance(value, str | int | float):
        return str(value.value)
    return str(value).lower() if isinstance(value, bool) else str(value)
