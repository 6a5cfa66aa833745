"""The threads that send the queue to the backend, and what they do with each answer."""

import threading
from contextlib import ExitStack

from ....semconv import metrics as m
from ...metrics import Metrics
from ...otlp import SIGNALS, EncodedRequest, Signal, halve
from ..config import SidecarSettings
from ..errors import RefusalError, StartError
from ..fault_log import FaultLog, log
from .dead_letters import DeadLetters
from .destination import Destination
from .disk_queue import DiskQueue
from .files import QueueFile, read_request
from .folders import QueueOwner, claim_folder
from .retry import Backoff
from .transports import Delivered, Failed, open_transport

_TRY_NEXT_EVERY = 4
"""After so many failures of the first request of metrics, the second is tried once."""


class Forwarder:
    """A request leaves the queue only when the backend has it, or as a dead letter."""

    def __init__(
        self,
        destination: Destination,
        owner: QueueOwner,
        settings: SidecarSettings,
        metrics: Metrics,
        faults: FaultLog,
    ) -> None:
        self._destination, self._metrics, self._faults = destination, metrics, faults
        root = settings.queue.path / destination.folder_name()
        with ExitStack() as stack:
            self._transport = open_transport(destination, settings.forward)
            stack.callback(self._transport.close)
            try:
                self.folder = claim_folder(root, owner, stack)
                self._queue = queue = DiskQueue(self.folder, settings.queue.size)
            except OSError as error:
                raise StartError(
                    f"{root}: cannot keep the queue here: {error.strerror}; set sidecar.queue.directory"
                ) from None
            self._release = stack.pop_all().close
        self._dead_letters = DeadLetters(self.folder, settings.queue.dead_letter_size)
        metrics.gauge(m.QUEUE_SIZE, lambda: queue.size)
        metrics.gauge(m.QUEUE_CAPACITY, lambda: queue.capacity)
        metrics.gauge(m.QUEUE_AGE, queue.age)
        metrics.gauge(m.DEAD_LETTERS_SIZE, self._dead_letters.size)
        self._backoffs = {signal: Backoff() for signal in SIGNALS}
        self._closed = False
        # Each signal has its own senders, so that a backend which is down for logs still gets traces.
        self._threads = [
            threading.Thread(target=self._work, args=(signal,), name=f"spanbrake-{signal}", daemon=True)
            for signal in SIGNALS
            for _ in range(1 if signal == "metrics" else settings.forward.concurrency)
        ]
        for thread in self._threads:
            thread.start()

    def put(self, signal: Signal, parts: list[EncodedRequest]) -> None:
        """Returns once the parts are on disk, or raises `RefusalError`."""
        if parts:
            self._queue.put(signal, parts)

    def close(self, seconds: float) -> None:
        """Send what can be sent in the time. The rest stays on disk."""
        for backoff in self._backoffs.values():
            backoff.hurry()
        drained = self._queue.wait_until_empty(seconds)
        self._closed = True
        self._queue.close()
        for backoff in self._backoffs.values():
            backoff.close()
        self._release()
        if drained:
            for thread in self._threads:
                thread.join(1)
        else:
            log.warning("the backend has not taken all of %s; the next start sends it", self.folder)

    def _work(self, signal: Signal) -> None:
        backoff, position = self._backoffs[signal], 0
        while (file := self._queue.take(signal, position)) and backoff.wait():
            try:
                failure = self._attempt(file)
            except Exception as error:
                failure = Failed("an internal error", "", "busy")
                if not self._closed:
                    self._faults.internal_error("forwarding", error)
            if self._closed:
                return
            if failure:
                position = self._retry(file, failure, position)
            else:
                backoff.forget(file)
                position = 0

    def _attempt(self, file: QueueFile) -> Failed | None:
        """Send one request. None means that it has left the queue."""
        signal, path = file.signal, self.folder / file.name
        if (data := read_request(path)) is None:
            self._metrics.count(m.LOST, file.items, signal=signal)
            self._faults.warn("damaged", f"{path} is damaged or gone, so its {signal} are lost")
            self._queue.remove(file)
            return None
        outcome = self._transport.send(signal, data)
        if isinstance(outcome, Delivered):
            self._delivered(file, outcome)
        elif outcome.cause == "size" and file.items > 1:
            self._warn(file, outcome, "are split, so lower sidecar.forward.request_size,")
            try:
                self._queue.put(signal, halve(signal, data), replacing=file)
            except RefusalError:
                return outcome
        # A backend that rejects enough to fill the folder may be rejecting everything, so the rest waits.
        elif not (
            outcome.cause in ("data", "size")
            and self._dead_letters.has_room(file)
            and self._dead_letter(file, outcome)
        ):
            return outcome
        return None

    def _delivered(self, file: QueueFile, outcome: Delivered) -> None:
        signal = file.signal
        # For metrics the backend counts points, of which an item has many.
        rejected = min(outcome.rejected, file.items)
        self._metrics.count(m.FORWARDED, file.items - rejected, signal=signal)
        self._metrics.count(m.REJECTED, rejected, signal=signal)
        if rejected or outcome.message:
            what = f"rejected part of its {signal}" if rejected else f"took its {signal} with a warning"
            self._faults.warn(what, f"{self._destination} {what}: {self._destination.scrub(outcome.message)}")
        self._backoffs[signal].delivered()
        self._queue.remove(file)

    def _retry(self, file: QueueFile, failure: Failed, position: int) -> int:
        """Put back a request that was taken from `position`. Returns the position to take from next."""
        backoff = self._backoffs[file.signal]
        attempts = backoff.failed(file, failure)
        if attempts.exhausted and self._dead_letter(file, failure):
            backoff.forget(file)
            return 0
        self._metrics.count(m.RETRIED, signal=file.signal)
        self._warn(file, failure, "stay queued")
        if attempts.strikes:
            self._queue.put_back(file, delay=attempts.delay)
        elif file.signal != "metrics":
            self._queue.put_back(file)
        else:
            # Backends drop metric points that come out of order, so these keep their places.
            self._queue.put_back(file, position=position)
            if not position and failure.cause != "busy" and attempts.failures % _TRY_NEXT_EVERY == 0:
                return 1
        return 0

    def _dead_letter(self, file: QueueFile, failure: Failed) -> bool:
        """Move a request out of the queue. False if the disk did not allow it."""
        try:
            evicted = self._dead_letters.add(file, failure.status)
        except OSError as error:
            self._faults.warn(
                "dead letters", f"cannot write to {self._dead_letters.folder}: {error.strerror}"
            )
            return False
        self._metrics.count(m.REJECTED, file.items, signal=file.signal)
        self._warn(file, failure, "are kept as dead letters, which `spanbrake queue list` shows,")
        for each in evicted:
            self._metrics.count(m.LOST, each.items, signal=each.signal)
            self._faults.warn(
                "evicted", "at sidecar.queue.dead_letter_size; the oldest dead letters are lost"
            )
        self._queue.remove(file)
        return True

    def _warn(self, file: QueueFile, failure: Failed, outcome: str) -> None:
        event = f"{file.signal} for {self._destination} {outcome} after {failure.status}"
        self._faults.warn(
            event, event + (failure.message and f": {self._destination.scrub(failure.message)}")
        )
