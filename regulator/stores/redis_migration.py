"""Moving a ledger on Valkey or Redis from format 1's keys to the present ones.

The format key goes from `1` through `copying TOKEN` and `cleaning` to the present format. Version 0.1
refuses all but the first, so the old keys stand still from then on. They are deleted only once all has been
copied, and whoever finds a migration abandoned begins its step again. Each write is made only while the
format key holds the writer's own token, so a migrator that was given up for dead can do no harm.
"""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from .backend import FORMAT, Converter, StoreError, new_version
from .redis_keys import FormatChangedError, RedisKeys
from .redis_server import RedisServer, primaries

LEASE_SECONDS = 10.0
_STEP = 256
_VERSION_DIGITS = 16

_log = logging.getLogger("spanbrake")


class RedisMigration:
    """One process's part in a migration. It also serves as the `OldRecords` that the converter reads."""

    def __init__(self, server: RedisServer, convert: Converter) -> None:
        self._server, self._convert = server, convert
        self._token = secrets.token_hex(8)
        self._state = ""
        """What the format key is expected to hold."""
        self._renewed = 0.0
        self._old = (server.prefix + "record:").encode()
        self._sorted = self._keys().prefix + "old-keys"
        """A sorted set of the old keys, as the server lists them in no order."""

    def run(self) -> None:
        """Returns once this process or another has finished the migration."""
        while True:
            stored = self._server.ask(lambda client: client.get(self._keys().format_key))
            self._state = (stored or b"").decode(errors="replace")
            if stored is None or self._state == str(FORMAT):
                return
            if not re.fullmatch("1|cleaning|copying [0-9a-f]+", self._state):
                raise self._server.foreign()
            try:
                with suppress(FormatChangedError):
                    self._take_turn()
            finally:
                with suppress(FormatChangedError, StoreError):
                    self._keys().run("release", ["migrator"], self._token)
            time.sleep(0.05)

    def scan(self, prefix: str) -> Iterator[tuple[str, bytes, int | None]]:
        low, high = b"[" + prefix.encode(), b"(" + prefix.encode() + b"\xff"

        def page(client: Any) -> tuple[list[bytes], list[tuple[bytes, bytes, int | None]]]:
            keys = client.zrangebylex(self._sorted, low, high, 0, _STEP)
            return keys, _read_old(client, self._old, keys)

        while True:
            self._keep_lease()
            keys, records = self._server.ask(page)
            yield from ((key.decode(), value, ttl) for key, value, ttl in records)
            if len(keys) < _STEP:
                return
            low = b"(" + keys[-1]

    def get(self, key: str) -> bytes | None:
        self._keep_lease()
        value = self._server.ask(lambda client: client.get(self._old + key.encode()))
        return value and value[_VERSION_DIGITS:]

    def rank(self, ranking: str, key: str) -> float | None:
        self._keep_lease()
        return self._server.ask(lambda client: client.zscore(f"{self._server.prefix}ranking:{ranking}", key))

    def _take_turn(self) -> None:
        """Raises `FormatChangedError` if it is another process's turn."""
        if self._state != "cleaning":
            abandoned = self._state != "1"
            self._advance(f"copying {self._token}")
            if abandoned:
                self._server.ask(self._delete_copies)
            _log.warning("%s: migrating the ledger from format 1 to format %d", self._server.name, FORMAT)
            self._server.ask(self._list_old_keys)
            self._copy()
        self._advance("cleaning")
        self._server.ask(self._delete_old_keys)
        self._advance(str(FORMAT))

    def _copy(self) -> None:
        writes = iter(self._convert(self))
        while some := list(islice(writes, _STEP)):
            self._keys().commit({}, some, new_version())
            self._keep_lease()

    def _delete_copies(self, client: Any) -> None:
        """A new attempt need not write the same keys, so what the last one left could be counted twice."""
        keys = self._keys()
        for found in self._matching(client, keys.prefix):
            names = [key.decode().removeprefix(keys.prefix) for key in found]
            keys.run("delete", [name for name in names if name != "migrator"])

    def _list_old_keys(self, client: Any) -> None:
        for keys in self._matching(client, self._server.prefix + "record:"):
            client.zadd(self._sorted, {key.removeprefix(self._old): 0 for key in keys})

    def _delete_old_keys(self, client: Any) -> None:
        for kind in ("record:", "ranking:"):
            for keys in self._matching(client, self._server.prefix + kind):
                client.unlink(*keys)
        client.unlink(self._server.prefix + "expiries", self._sorted)

    def _matching(self, client: Any, prefix: str) -> Iterator[list[bytes]]:
        for keys in _pages(client, prefix):
            self._keep_lease()
            if keys:
                yield keys

    def _keep_lease(self) -> None:
        if time.monotonic() - self._renewed > LEASE_SECONDS / 4:
            self._advance(self._state)

    def _advance(self, state: str) -> None:
        if not self._keys().run("acquire", ["migrator"], self._token, int(LEASE_SECONDS * 1000), state):
            raise FormatChangedError
        self._state, self._renewed = state, time.monotonic()

    def _keys(self) -> RedisKeys:
        return RedisKeys(self._server, self._state)


def old_records(server: RedisServer, client: Any) -> Iterator[tuple[str, bytes, int | None, float | None]]:
    """Each record of format 1, with the second at which it expires and its rank. This writes nothing."""
    old, now = (server.prefix + "record:").encode(), int(time.time())
    rankings = (ranking for page in _pages(client, server.prefix + "ranking:") for ranking in page)
    ranks = {key: rank for ranking in rankings for key, rank in client.zscan_iter(ranking, count=1000)}
    for keys in _pages(client, old.decode()):
        for key, value, ttl in _read_old(client, old, [key.removeprefix(old) for key in keys]):
            yield key.decode(), value, ttl and now + ttl, ranks.get(key)


def _read_old(client: Any, prefix: bytes, keys: list[bytes]) -> list[tuple[bytes, bytes, int | None]]:
    """Each of these records of format 1 that exists, with its value and the seconds that it has left."""
    pipeline = client.pipeline(transaction=False)
    for key in keys:
        pipeline.get(prefix + key).ttl(prefix + key)
    replies = pipeline.execute()
    return [
        (key, value[_VERSION_DIGITS:], None if ttl == -1 else max(ttl, 1))
        for key, value, ttl in zip(keys, replies[::2], replies[1::2], strict=True)
        if value
    ]


def _pages(client: Any, prefix: str) -> Iterator[list[bytes]]:
    """The keys that begin with `prefix`, on every node. A page may be empty."""
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*"
    for node in primaries(client):
        cursor: int | None = None
        while cursor != 0:
            cursor, keys = node.scan(cursor or 0, pattern, 1000)
            yield keys
