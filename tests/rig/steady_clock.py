"""A wall clock that leaves out the machine's stalls, for tests of real spans and guarded calls.

Pairing and the loop detectors go by how far apart two times are, from 50 ms upwards. A garbage collection
or a slow import can take longer than that.
"""

import sys
import threading
import time
from bisect import bisect_right
from importlib import import_module
from importlib.util import find_spec

from spanbrake.regulator import Regulator

_LONGEST_STEP = 1_000_000
_real_time_ns = time.time_ns
_running = []


def _time_ns():
    """A module that is imported during a test keeps this function, so it must work after the test too."""
    return _running[-1]() if _running else _real_time_ns()


class SteadyClock:
    """Moves on by about a millisecond at most between two readings, unless the test advances it."""

    def __init__(self, monkeypatch):
        self._readings, self._lock = [(_real_time_ns(),) * 2], threading.RLock()
        self._monkeypatch = monkeypatch
        if find_spec("openinference") and find_spec("openinference.instrumentation.langchain"):
            self.convert(import_module("openinference.instrumentation.langchain._tracer"), "_as_utc_nano")
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("time_ns") is _real_time_ns:
                monkeypatch.setattr(module, "time_ns", _time_ns)
        defaults = [_time_ns if each is _real_time_ns else each for each in Regulator.__init__.__defaults__]
        monkeypatch.setattr(Regulator.__init__, "__defaults__", tuple(defaults))
        monkeypatch.setitem(globals(), "_running", [self])

    def __call__(self):
        return self.advance(0)

    def advance(self, seconds):
        with self._lock:
            real = _real_time_ns()
            self._readings.append((real, now := self._at(real) + int(seconds * 10**9)))
            return now

    def convert(self, owner, name):
        """For a library that reads `datetime.now`. This function of its own turns that into a span's time."""
        to_real = getattr(owner, name)
        self._monkeypatch.setattr(owner, name, lambda *given: self._at(to_real(*given)))

    def _at(self, real):
        place = bisect_right(self._readings, real, lo=1, key=lambda reading: reading[0])
        then, shown = self._readings[place - 1]
        # The small share keeps the order of two times that are both long after the last reading.
        return shown + min(real - then, _LONGEST_STEP) + (real - then) // 10_000
