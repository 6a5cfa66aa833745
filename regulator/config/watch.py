"""Noticing that a config file has changed."""

import logging
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from .root import Config
from .validation import ConfigError

_log = logging.getLogger("spanbrake")


class WatchedFile:
    """Make it before the file is first read, so that no change is missed."""

    def __init__(self, path: str | PathLike[str], load: Callable[[Path], Config]) -> None:
        self._path, self._load = Path(path).absolute(), load
        self._loaded = self._polled = self._stamp()

    def changed(self) -> Config | None:
        """The new config, once the file has changed and then stood still from one call to the next."""
        before, stamp = self._polled, self._stamp()
        self._polled = stamp
        # A file that is missing or empty is being replaced, and must not take the budgets away meanwhile.
        if stamp is None or stamp != before or stamp == self._loaded:
            return None
        self._loaded = stamp
        try:
            config = self._load(self._path)
        except ConfigError as error:
            _log.error("The config was not reloaded, and the old one stays in force: %s", error)
            return None
        _log.info("Reloaded %s", self._path)
        return config

    def _stamp(self) -> tuple[int, int, int] | None:
        try:
            stat = self._path.stat()
        except OSError:
            return None
        return (stat.st_ino, stat.st_mtime_ns, stat.st_size) if stat.st_size else None
