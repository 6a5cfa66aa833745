"""Settlements on disk, so that a process that ends during an outage loses no spend. They hold no text."""

import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..regulator.admission import CallRequest
from ..regulator.events import Cost
from ..regulator.runtime import log_once
from ..regulator.stores import StoreUnavailableError
from ..regulator.stores.journal import JournalFile, NewerJournalError, abandoned_journals
from ..regulator.stores.table import encode
from .brake import FinishedCall

HEADER = b'"settlements"'


class _Entry(Struct, array_like=True):
    """Part of the journal's format. A later line that is only its `id` withdraws it."""

    reservation: str | None
    id: str
    request: CallRequest
    cost: Cost
    start: int
    end: int


_decode = msgspec.json.Decoder(_Entry | str).decode


def encode_entry(reservation: str | None, call: FinishedCall) -> bytes:
    request = replace(call.request, turn=None)
    return encode(_Entry(reservation, call.id, request, call.cost, call.start, call.end))


def _standing(lines: list[bytes]) -> list[_Entry]:
    entries: dict[str, _Entry] = {}
    for line in lines:
        try:
            entry = _decode(line)
        except msgspec.DecodeError:
            log_once("settlement", logging.WARNING, "A saved settlement was cut short", name="guard")
            continue
        if isinstance(entry, str):
            entries.pop(entry, None)
        else:
            entries[entry.id] = entry
    return list(entries.values())


class SettlementJournal:
    """This process's file for one brake, and those that it has taken over. Not for several threads."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._own, self._taken = JournalFile(folder), list[JournalFile]()
        self.is_whole = True
        """All that was added is on disk."""

    def add(self, reservation: str | None, call: FinishedCall) -> None:
        try:
            self.is_whole = self._own.append(HEADER, encode_entry(reservation, call))
        except StoreUnavailableError:
            self.is_whole = False

    def take_over(self, most: int) -> Iterator[tuple[str | None, FinishedCall]]:
        """The reservations and calls in ended processes' files. Past `most`, files are left for later."""
        for file in abandoned_journals(self.folder):
            try:
                entries = _standing([line for _, line in file.entries()])
            except NewerJournalError as error:
                log_once(str(error), logging.WARNING, "%s, so it is left as it is", error, name="guard")
                file.close(delete=False)
                continue
            if entries:
                self._taken.append(file)
            else:
                file.close(delete=True)
            for entry in entries:
                yield (
                    entry.reservation,
                    FinishedCall(entry.id, entry.request, entry.cost, (), entry.start, entry.end),
                )
            if (most := most - len(entries)) <= 0:
                return

    def delete(self) -> None:
        """All has been delivered."""
        files, self._taken, self.is_whole = (self._own, *self._taken), [], True
        for file in files:
            file.close(delete=True)
