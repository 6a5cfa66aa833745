"""Noticing that a config file has changed."""

import logging
import math
import threading
import time
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ..runtime import watch_forks
from .root import Config
from .validation import ConfigError

_log = logging.getLogger("spanbrake")

_LOOK_SECONDS = 0.25
_STILL_SECONDS = 0.25
"""A file that was written more recently may be incomplete."""
_LOCK_SECONDS = 1.0


class _Stamp(NamedTuple):
    inode: int
    written: float
    size: int

    @property
    def unsettled(self) -> float:
        """How many more seconds the file must stay as it is. The file system's clock may be ahead."""
        age = time.time() - self.written
        return min(_STILL_SECONDS - age, _STILL_SECONDS) if abs(age) < _STILL_SECONDS else 0


class WatchedFile:
    """Make it before the file is first read, so that no change is missed."""

    def __init__(self, path: str | PathLike[str], load: Callable[[Path], Config]) -> None:
        self._path, self._load = Path(path).absolute(), load
        self._loaded = self._stamp()
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        """The parent may not have looked at the file for a long time."""
        self._lock = threading.Lock()
        self.due = -math.inf
        """From this time on the monotonic clock, work that goes by the config should `look` first."""

    def look(self, use: Callable[[Config], None]) -> None:
        """As `poll`, for an application's thread. After an idle spell it waits for a write that is recent."""
        self.poll(use, wait=time.monotonic() > self.due + _LOOK_SECONDS)
        self.due = time.monotonic() + _LOOK_SECONDS

    def poll(self, use: Callable[[Config], None], *, wait: bool = False) -> None:
        """Call `use` with the new config, if the file has changed and then stayed as it is for a moment."""
        # A file that is missing or empty is being replaced, and must not take the budgets away meanwhile.
        if (stamp := self._stamp()) is None or stamp == self._loaded:
            return
        if seconds := stamp.unsettled:
            if not wait:
                return
            time.sleep(seconds)
        if (lock := self._lock).acquire(timeout=_LOCK_SECONDS):
            try:
                if self._loaded != stamp == self._stamp():
                    self._reload(use)
                    # Only now, or a child that is forked during the reload would keep the old config.
                    self._loaded = stamp
            finally:
                lock.release()

    def _reload(self, use: Callable[[Config], None]) -> None:
        try:
            use(self._load(self._path))
        except Exception as error:
            message = "The config was not reloaded, and the old one stays in force: %s"
            _log.error(message, error, exc_info=not isinstance(error, ConfigError))
        else:
            _log.info("Reloaded %s", self._path)

    def _stamp(self) -> _Stamp | None:
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return _Stamp(stat.st_ino, stat.st_mtime, stat.st_size) if stat.st_size else None
