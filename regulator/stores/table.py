"""Declaring a kind of stored record."""

import json
from collections.abc import Callable
from operator import methodcaller
from typing import Any, Final, Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .backend import StoreError, second_after

R = TypeVar("R")

MIB: Final = 2**20

Placement = tuple[int | None, str | None, float]
"""How many seconds a record is kept (None is for ever, 0 is not at all), its ranking, and its rank there."""
NOT_STORED: Final[Placement] = (0, None, 0)

_as_stored = methodcaller("stored")
"""A part of a record may put its work off until it is encoded. It then has a method of this name."""
_encode = msgspec.json.Encoder(enc_hook=_as_stored).encode


class DamagedRecordError(StoreError):
    """One record cannot be read. The rest of the store may be sound."""


class Lifetimes(Struct):
    """What decides how long a record is kept. All is in seconds, and `now` counts from the Unix epoch."""

    now: int = 0
    spans: int = 0
    resends: int = 0
    sessions: int = 0
    reservations: int = 0

    @property
    def longest(self) -> int:
        """For a record that a trace may need for as long as it stays open."""
        return max(self.sessions, self.resends, self.spans)

    def at(self, time: int) -> "Lifetimes":
        """A copy for records that are written at `time`, in nanoseconds."""
        return replace(self, now=second_after(time))


class Table(Generic[R]):
    """One kind of record. Its prefix and its fields are part of the stored format.

    `blank` makes the record for a key that holds none, and `place` says how a record is stored.
    `capacity` is how many bytes the memory store keeps; with None, only expiry removes a record.
    `warning` is logged when a record is evicted there.
    `merge(base, mine, theirs)` combines two writers' changes, or gives None if the work must be done again.
    """

    def __init__(
        self,
        prefix: str,
        kind: type[R],
        blank: Callable[[str], R],
        place: Callable[[R, Lifetimes], Placement],
        *,
        capacity: int | None,
        warning: str = "",
        merge: Callable[[R, R, R], R | None] | None = None,
    ) -> None:
        self.prefix = prefix + ":"
        self.blank, self.place, self.merge = blank, place, merge
        self.capacity, self.warning = capacity, warning
        self._decode = msgspec.json.Decoder(kind).decode

    def decode(self, key: str, data: bytes) -> R:
        """The record in `data`, or a blank one if that is empty. Raises `DamagedRecordError`."""
        try:
            return self._decode(data) if data else self.blank(key)
        except msgspec.DecodeError as error:
            raise DamagedRecordError(f"the stored record {self.prefix + key!r} is damaged: {error}") from None


def encode(record: Any) -> bytes:
    """A record as JSON."""
    try:
        return _encode(record)
    except UnicodeEncodeError:
        # Half a surrogate pair in a name must not cost a call its charge.
        plain = msgspec.to_builtins(record, enc_hook=_as_stored)
        return json.dumps(plain, ensure_ascii=False).encode(errors="replace")
