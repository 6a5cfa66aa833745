"""Each decision as a line of JSON, with its session's usage and timings."""

import logging
import os
import queue
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from ..regulator import ConfigError, DecisionUpdate, Regulator, StoreError, Update
from ..regulator.decisions import iso_time
from ..regulator.runtime import watch_forks

FORMAT = 1
_USAGE = ("turns", "llm_calls", "tool_calls", "input_tokens", "output_tokens", "cost_usd", "estimated_usd")
_TIMINGS = ("started", "updated", "latency_ms")
_log = logging.getLogger("spanbrake")


class DecisionLog:
    """Appends from a thread of its own, so that a slow disk holds up no span."""

    def __init__(self, path: Path, regulator: Regulator) -> None:
        self._path, self._regulator = path.expanduser().resolve(), regulator
        self._warned = False
        try:
            self._append(b"")
        except OSError as error:
            raise ConfigError(f"decision_log: cannot write to {path}: {error.strerror}") from None
        self.after_fork()
        watch_forks(self)
        self._unsubscribe = regulator.subscribe(self._hear)

    def after_fork(self) -> None:
        self._waiting: queue.Queue[DecisionUpdate | None] = queue.Queue(10_000)
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def close(self) -> None:
        self._unsubscribe()
        if self._thread:
            self._waiting.put(None)
            self._thread.join()

    def _hear(self, update: Update) -> None:
        if type(update) is not DecisionUpdate:
            return
        try:
            self._waiting.put_nowait(update)
        except queue.Full:
            self._warn("it is 10,000 decisions behind")
        with self._starting:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="spanbrake-decision-log", daemon=True)
                try:
                    thread.start()
                    self._thread = thread
                except RuntimeError:
                    # The interpreter is exiting.
                    self._waiting.put(None)
                    self._run()

    def _run(self) -> None:
        while update := self._waiting.get():
            try:
                self._append(self._line(update))
            except OSError as error:
                self._warn(str(error.strerror))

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

    def _warn(self, cause: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("Decisions are missing from %s: %s", self._path, cause)
