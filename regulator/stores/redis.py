"""The ledger on Valkey or Redis, which many machines can share."""

import secrets
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..runtime import watch_forks
from .backend import FORMAT, Converter, StoreError, Write
from .redis_keys import FormatChangedError, RedisKeys, sets_of
from .redis_migration import RedisMigration
from .redis_server import RedisServer
from .store import T

LEASE_SECONDS = 2.0
_LARGEST = 2**62


class RedisBackend:
    """A `Backend` on a server. It connects at first use, and again after a fork."""

    remote = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._convert: Converter | None = None
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._server = RedisServer(self._url)
        self._keys = RedisKeys(self._server, str(FORMAT))
        self._lock = threading.Lock()

    def migrate_with(self, convert: Converter, now: int) -> None:
        """The server may be down now, so the first operation that meets format 1 migrates it."""
        self._convert = convert

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        return self._migrated(self._keys.read, keys)

    def commit(
        self,
        expected: Mapping[str, int],
        writes: Sequence[Write],
        version: int,
        now: int,
        sync: bool = True,
        wait: bool = True,
    ) -> list[str]:
        """The server's own clock, not `now`, times expiry."""
        return self._migrated(self._keys.commit, expected, writes, version)

    @contextmanager
    def exclusive(self) -> Generator[None]:
        """Writers who collided take turns. Commits check versions anyway, so none waits for long."""
        token, lock, run = secrets.token_hex(8), self._lock, self._keys.run
        deadline = time.monotonic() + 2 * LEASE_SECONDS
        first = lock.acquire(timeout=2 * LEASE_SECONDS)
        try:
            while (
                not self._migrated(run, "acquire", ["lease"], token, int(LEASE_SECONDS * 1000))
                and time.monotonic() < deadline
            ):
                time.sleep(0.002)
            try:
                yield
            finally:
                with suppress(StoreError, FormatChangedError):
                    run("release", ["lease"], token)
        finally:
            if first:
                lock.release()

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        first = min(max(offset, 0), _LARGEST)
        return self._page("top", ranking, first, min(first + limit - 1, _LARGEST)) if limit > 0 else []

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        page = min(max(offset, 0), _LARGEST), min(max(limit, 0), _LARGEST)
        return self._page("between", ranking, str(low), str(high), *page)

    def sweep(self, now: int) -> None:
        """Records expire by themselves, and a ranking drops them whenever it is read or written."""

    def close(self) -> None:
        self._server.close()

    def _page(self, operation: str, ranking: str, *arguments: str | int) -> list[str]:
        keys: list[bytes] | None = None
        while keys is None:
            keys = self._migrated(self._keys.run, operation, sets_of(ranking), *arguments)
        return [key.decode() for key in keys]

    def _migrated(self, operation: Callable[..., T], *arguments: Any) -> T:
        """Do `operation`, after migrating the store if it turns out to need that."""
        while True:
            try:
                return operation(*arguments)
            except FormatChangedError:
                if self._convert is None:
                    raise self._server.foreign() from None
            RedisMigration(self._server, self._convert).run()
