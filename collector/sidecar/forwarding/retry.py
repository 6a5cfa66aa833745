"""When to try again: telling a backend that is failing from a request that it will never take."""

import random
import threading
import time
from dataclasses import dataclass

from .files import QueueFile
from .transports import Failed

_FIRST_WAIT, _LONGEST_WAIT, _LONGEST_THROTTLE = 0.25, 10, 300
_MAX_STRIKES, _MAX_STRIKES_WHEN_BUSY = 10, 40
"""An overloaded backend turns away good requests by chance, so it takes more to give up on one."""
_MAX_SUSPECTS = 32
"""When more requests than this fail in a row, the backend is at fault, whatever their strikes."""


@dataclass
class Attempts:
    """The failures of one request."""

    failures: int = 0
    strikes: int = 0
    """Failures that came after the backend had taken another request since this one's last attempt."""
    delivered_before: int = 0
    exhausted: bool = False

    @property
    def delay(self) -> float:
        """How long a request with strikes waits, while the others go on."""
        return _jitter(min(_FIRST_WAIT * 2 ** min(self.failures, 20), _LONGEST_WAIT))


class Backoff:
    """The pause that one signal's senders share while the backend fails. Every method is thread-safe."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._attempts: dict[QueueFile, Attempts] = {}
        self._delivered = 0
        self._failing: set[QueueFile] = set()
        """The requests that have failed since the last delivery."""
        self._wait, self._longest_wait = _FIRST_WAIT, _LONGEST_WAIT
        self._paused_until = self._throttled_until = 0.0
        self._closed = False

    def wait(self) -> bool:
        """Wait until a request may be sent. False means that the forwarder has closed."""
        with self._changed:
            while not self._closed:
                seconds = max(self._paused_until, self._throttled_until) - time.monotonic()
                if seconds <= 0:
                    return True
                self._changed.wait(seconds)
        return False

    def delivered(self) -> None:
        """The backend works, so any pause that it did not ask for ends."""
        with self._changed:
            self._delivered += 1
            self._failing.clear()
            self._wait, self._paused_until = _FIRST_WAIT, 0
            self._changed.notify_all()

    def failed(self, file: QueueFile, failure: Failed) -> Attempts:
        """Record a failure. It pauses the signal unless other requests have been getting through."""
        now = time.monotonic()
        with self._changed:
            attempts = self._attempts.setdefault(file, Attempts(delivered_before=self._delivered))
            attempts.failures += 1
            attempts.strikes += self._delivered > attempts.delivered_before
            attempts.delivered_before = self._delivered
            limit = _MAX_STRIKES_WHEN_BUSY if failure.cause == "busy" else _MAX_STRIKES
            attempts.exhausted = attempts.strikes >= limit
            self._throttled_until = max(self._throttled_until, now + min(failure.delay, _LONGEST_THROTTLE))
            self._failing.add(file)
            backend_fails = not attempts.strikes or len(self._failing) > _MAX_SUSPECTS
            # Requests that were sent together fail together, and lengthen the pause only once.
            if backend_fails and now >= self._paused_until:
                self._paused_until = now + _jitter(self._wait)
                self._wait = min(2 * self._wait, self._longest_wait)
        return attempts

    def forget(self, file: QueueFile) -> None:
        """The file has left the queue."""
        with self._changed:
            self._attempts.pop(file, None)
            self._failing.discard(file)

    def hurry(self) -> None:
        """The sidecar is stopping, so pauses are short from now on."""
        with self._changed:
            self._wait, self._longest_wait, self._paused_until = _FIRST_WAIT, 2 * _FIRST_WAIT, 0
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()


def _jitter(seconds: float) -> float:
    return seconds * random.uniform(0.5, 1)
