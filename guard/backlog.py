"""The settlements that a brake has yet to receive. Those that meet an outage also go in a journal."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..regulator.runtime import log_once, watch_forks
from .allowance import OfflineAllowance
from .background import background, log
from .brake import OUTAGE_ERRORS, BrakeClient, RejectedError
from .open_calls import OpenCalls
from .settlement import Settlement
from .settlement_journal import SettlementJournal

_CATCH_UP_SECONDS = 1.0
_MAX_WAITING = 100_000


class Backlog:
    """What one brake has yet to receive, oldest first."""

    def __init__(self) -> None:
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """A child starts empty, since its parent still delivers what was waiting."""
        self._waiting: deque[Settlement] = deque()
        self._unsaved: deque[Settlement] = deque()
        self._journal: SettlementJournal | None = None
        self.open_calls: OpenCalls | None = None
        self._opening, self._is_open = threading.Lock(), False
        self._failing = False
        self._probe: Callable[[], object] | None = None

    @property
    def size(self) -> int:
        return len(self._waiting)

    @property
    def hung(self) -> bool:
        """The brake let a request time out, and has not answered since. Callers must not wait for it."""
        return self._probe is not None

    def open(self, brake: BrakeClient, allowance: OfflineAllowance) -> None:
        """Before the first check, take over what ended processes could not deliver to this brake."""
        if self._is_open:
            return
        with self._opening:
            if not self._is_open and (folder := brake.journals):
                journal = SettlementJournal(folder)
                for reservation, call in journal.take_over(_MAX_WAITING):
                    self._waiting.append(Settlement(brake, allowance, reservation, call, None))
                self._journal, self.open_calls = journal, OpenCalls(folder)
                if self._waiting:
                    background.retry(self, at_once=True)
            self._is_open = True

    def note_hang(self, probe: Callable[[], object]) -> None:
        """Try `probe` in the background until the brake answers it."""
        self._probe = probe
        background.retry(self, at_once=True)

    def add(self, settlement: Settlement) -> None:
        """Send it in the background until it meets no outage. Safe in a finaliser."""
        if len(self._waiting) >= _MAX_WAITING:
            message = "Settlements are lost: %d already wait"
            log_once("backlog full", logging.ERROR, message, self.size, name="guard")
            return
        self._waiting.append(settlement)
        self._unsaved.append(settlement)
        background.retry(self, at_once=not (self._failing or self.hung))

    def catch_up(self) -> None:
        """Give what waits a moment to arrive."""
        self._failing, deadline = False, time.monotonic() + _CATCH_UP_SECONDS
        background.retry(self, at_once=True)
        while self._waiting and not self._failing and time.monotonic() < deadline:
            time.sleep(0.001)

    def deliver(self) -> None:
        """Send all that waits, or until the brake fails again. One thread at a time may call this."""
        try:
            if probe := self._probe:
                self._save()  # The probe may take until its timeout.
                with suppress(RejectedError):
                    probe()
                self._probe = None
            while self._waiting:
                self._waiting[0].send()
                self._waiting.popleft()
            self._failing = False
        except OUTAGE_ERRORS:
            self._waiting.rotate(-1)  # One that always fails must not hold up the rest.
            self._failing = True
        self._save()
        if self._journal and not self._waiting:
            self._journal.delete()

    def report_at_exit(self) -> None:
        """Say what becomes of the settlements that still wait."""
        is_one = self.size == 1
        if self._waiting and self._journal and self._journal.is_whole:
            waiting = "1 settlement waits" if is_one else f"{self.size} settlements wait"
            log.warning(
                "The brake is unreachable, so %s in %s for its next guard", waiting, self._journal.folder
            )
        elif self._waiting:
            lost = "1 settlement is" if is_one else f"{self.size} settlements are"
            log.error("The brake is unreachable, so %s lost", lost)

    def _save(self) -> None:
        while self._unsaved:
            settlement = self._unsaved.popleft()
            if self._journal and settlement.call and not settlement.is_sent:
                # An unchecked call has a reservation only if its unanswered check arrived, and that lapses.
                checked = settlement.unchecked is None
                self._journal.add(settlement.reservation if checked else None, settlement.call)
