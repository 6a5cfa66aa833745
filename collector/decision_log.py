"""Each decision as a line of JSON, with its session's usage and timings."""

import logging
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec

from ..regulator import ConfigError, DecisionUpdate, Regulator, StoreError, Update
from ..regulator.decisions import iso_time
from ..regulator.runtime import Worker, log_once, watch_forks

FORMAT = 1
MAX_WAITING = 10_000
_USAGE = ("turns", "llm_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd", "estimated_usd")
_TIMINGS = ("started", "updated", "latency_ms")


class DecisionLog:
    """Appends from a background thread, so that a slow disk holds up no span."""

    def __init__(self, path: Path, regulator: Regulator) -> None:
        self._path, self._regulator = path.expanduser().resolve(), regulator
        try:
            self._append(b"")
        except OSError as error:
            raise ConfigError(f"decision_log: cannot write to {path}: {error.strerror}") from None
        self.after_fork()
        watch_forks(self)
        self._worker = Worker(self._write_waiting, self._warn, name="spanbrake-decision-log")
        self._unsubscribe = regulator.subscribe(self._on_update)

    def after_fork(self) -> None:
        """The parent writes what was waiting."""
        self._waiting: deque[DecisionUpdate] = deque()
        self._writing = threading.RLock()

    def close(self) -> None:
        """Unsubscribe, and write what waits."""
        self._unsubscribe()
        self._worker.stop()
        self._write_waiting()

    def _on_update(self, update: Update) -> None:
        if type(update) is not DecisionUpdate:
            return
        if len(self._waiting) >= MAX_WAITING:
            self._warn(f"it is {MAX_WAITING:,} decisions behind")
            return
        self._waiting.append(update)
        if threading.main_thread().is_alive():
            self._worker.submit(self._write_waiting)
        else:
            self._write_waiting()  # The interpreter is exiting, and may start no thread.

    def _write_waiting(self) -> None:
        with self._writing:
            while self._waiting:
                try:
                    self._append(self._line(self._waiting.popleft()))
                except OSError as error:
                    self._warn(error.strerror)

    def _line(self, update: DecisionUpdate) -> bytes:
        regulator, decision = self._regulator, update.decision
        line = {"version": FORMAT, **decision.to_dict(content=regulator.config.content.emit)}
        line |= {"user": update.user or None, "service": update.service or None}
        with suppress(StoreError):
            record = regulator.session(decision.session) or {}
            line["usage"] = {name: record.get(name) for name in _USAGE}
            line["timings"] = {name: record.get(name) for name in _TIMINGS}
        line["logged"] = iso_time(regulator.clock())
        return msgspec.json.encode(line) + b"\n"

    def _append(self, line: bytes) -> None:
        # Opened for each line, so that the file can be rotated and several processes can share it.
        with open(
            self._path, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)
        ) as file:
            file.write(line)

    def _warn(self, cause: object) -> None:
        log_once("decision log", logging.WARNING, "Decisions are missing from %s: %s", self._path, cause)
