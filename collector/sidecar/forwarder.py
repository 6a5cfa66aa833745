"""Getting acknowledged requests to the backend, however long that takes."""

import random
import threading
import time

from platformdirs import user_state_path

from ...semconv import metrics as m
from ..metrics import Metrics
from ..otlp import SIGNALS, Request, Signal, count_items, split
from .config import SidecarSettings
from .destination import Destination
from .disk_queue import DiskQueue, Entry, stranded
from .fault_log import FaultLog, log
from .transports import Failed, GrpcTransport, HttpTransport, Taken

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_THROTTLE = 0.25, 10, 300


class Forwarder:
    def __init__(
        self, destination: Destination, settings: SidecarSettings, metrics: Metrics, faults: FaultLog
    ) -> None:
        self._destination, self._metrics, self._faults = destination, metrics, faults
        self._request_size = settings.forward.request_size
        self._transport = (GrpcTransport if destination.grpc else HttpTransport)(
            destination, settings.forward
        )
        directory = settings.queue.directory or user_state_path("spanbrake") / "queue"
        root = directory.expanduser() / destination.folder_name()
        self._queue = queue = DiskQueue(root, settings.queue.size)
        for folder in stranded(root):
            log.warning(
                "%s holds requests for another backend or other headers; to send them to %s instead, "
                "move its files into %s and restart",
                *(folder, destination, queue.folder),
            )
        metrics.gauge(m.QUEUE_SIZE, lambda: queue.size)
        metrics.gauge(m.QUEUE_CAPACITY, lambda: queue.capacity)
        metrics.gauge(m.QUEUE_AGE, queue.age)
        self._not_before = dict.fromkeys(SIGNALS, 0.0)
        self._draining, self._closed = threading.Event(), threading.Event()
        # Each signal has its own senders, so that a backend which is down for logs still gets traces.
        self._threads = [
            threading.Thread(target=self._work, args=(signal,), name=f"spanbrake-{signal}", daemon=True)
            for signal in SIGNALS
            for _ in range(1 if signal == "metrics" else settings.forward.concurrency)
        ]
        for thread in self._threads:
            thread.start()

    def parts(self, signal: Signal, request: Request, data: bytes | None = None) -> list[tuple[bytes, int]]:
        """What `put` takes. `data` is the request's own bytes, if it has not been changed."""
        data = data or request.SerializeToString()
        if len(data) <= self._request_size:
            return [(data, count_items(signal, request))]
        divided = split(signal, request, self._request_size)
        return [(part.SerializeToString(), count_items(signal, part)) for part in divided]

    def put(self, signal: Signal, parts: list[tuple[bytes, int]]) -> None:
        self._queue.put(signal, parts)

    def close(self, seconds: float) -> None:
        """Send what can be sent in the time. The rest stays on disk."""
        self._draining.set()
        drained = self._queue.wait_until_empty(seconds)
        self._closed.set()
        self._queue.close()
        self._transport.close()
        if drained:
            for thread in self._threads:
                thread.join(1)
        else:
            log.warning("the backend has not taken all of %s; the next start sends it", self._queue.folder)

    def _work(self, signal: Signal) -> None:
        wait = _FIRST_WAIT
        while entry := self._queue.take(signal):
            while (throttled := self._not_before[signal] - time.monotonic()) > 0:
                if self._closed.wait(throttled):
                    return
            try:
                done = self._deliver(entry)
            except Exception as error:
                done = False
                if not self._closed.is_set():
                    self._faults.internal_error("forwarding", error)
            if done:
                self._queue.remove(entry)
                wait = _FIRST_WAIT
                continue
            if self._draining.wait(wait * random.uniform(0.5, 1)):
                self._closed.wait(_FIRST_WAIT * random.uniform(1, 2))
            wait = min(2 * wait, _LONGEST_WAIT)
            # Going to the back keeps one request that always fails from holding up the rest.
            # But backends drop metric points that come out of order.
            self._queue.put_back(entry, first=signal == "metrics")

    def _deliver(self, entry: Entry) -> bool:
        """Whether the entry is done with."""
        signal, count, note = entry.signal, self._metrics.count, self._faults.warn
        if (data := self._queue.read(entry)) is None:
            count(m.REJECTED, entry.items, signal=signal)
            note("damaged", f"{self._queue.folder / entry.name} is damaged or gone, so its {signal} are lost")
            return True
        outcome = self._transport.send(signal, data)
        said = outcome.message and f": {self._destination.scrub(outcome.message)}"
        match outcome:
            case Taken(rejected):
                # For metrics the backend counts points, of which an item has many.
                rejected = min(rejected, entry.items)
                count(m.FORWARDED, entry.items - rejected, signal=signal)
                count(m.REJECTED, rejected, signal=signal)
                if rejected:
                    note(f"{signal} partial", f"{self._destination} rejected part of its {signal}{said}")
                elif said:
                    note(f"{signal} warning", f"{self._destination} took its {signal} with a warning{said}")
                return True
            case Failed(kind, retry=False):
                count(m.REJECTED, entry.items, signal=signal)
                note(f"{signal} {kind}", f"{self._destination} rejected {signal} for good: {kind}{said}")
                return True
            case Failed(kind, delay=delay):
                until = time.monotonic() + min(delay, _LONGEST_THROTTLE)
                self._not_before[signal] = max(self._not_before[signal], until)
                count(m.RETRIED, signal=signal)
                note(f"{signal} {kind}", f"{signal} for {self._destination} stay queued after {kind}{said}")
                return False
