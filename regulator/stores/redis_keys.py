"""One ledger's keys on a Valkey or Redis server, and the script that changes them. See redis.lua."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import redis
from redis.exceptions import NoScriptError

from .backend import StoreError, Write
from .redis_server import RedisServer

_SCRIPT = Path(__file__).with_name("redis.lua").read_bytes()
_DIGEST = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest()
_LONGEST_TTL = 10**10
_encode = msgspec.json.Encoder().encode


class FormatChangedError(Exception):
    """The format key does not hold what the caller expected, so nothing was done."""


class RedisKeys:
    """Reads and writes that raise `FormatChangedError` unless the format key is absent or holds `format`."""

    def __init__(self, server: RedisServer, format: str) -> None:
        self._server, self._format = server, format
        self.format_key = server.prefix + "format"
        # Every release looks for the format under that name, so the other keys join it in its slot.
        self.prefix = f"{server.prefix}{{{self.format_key}}}:"
        self._records = self.prefix + "r:"

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        """The version and value of each key that exists."""
        names = [self.format_key, *[self._records + key for key in keys]]
        stored, *values = self._server.ask(lambda client: client.mget(names))
        if stored not in (None, self._format.encode()):
            raise FormatChangedError
        try:
            return {key: (int(row[:16], 16), row[16:]) for key, row in zip(keys, values, strict=True) if row}
        except ValueError:
            raise StoreError(
                f"{self._server.name}: a record is damaged; restore it, or choose another ?prefix="
            ) from None

    def commit(self, expected: Mapping[str, int], writes: Sequence[Write], version: int) -> list[str]:
        """As `Backend.commit`, in one call of the script."""
        # Besides the keys, three arguments hold the whole batch, as the client spends microseconds on each.
        # Versions travel as text because Lua's numbers have only 53 bits.
        latest = {write[0]: write for write in writes}
        rankings = dict.fromkeys([write[3] for write in latest.values() if write[3]])
        numbers = {ranking: 3 + 2 * number for number, ranking in enumerate(rankings)}
        plan = [
            (
                -1 if value is None else len(value),
                0 if ttl is None else min(max(ttl, 1), _LONGEST_TTL),
                numbers[ranking] if ranking else 0,
                str(rank) if ranking and not math.isnan(rank) else "0",
            )
            for _, value, ttl, ranking, rank in latest.values()
        ]
        keys = [*latest, *[key for key in expected if key not in latest]]
        names = [f"receipt:{version:016x}", *[name for ranking in rankings for name in sets_of(ranking)]]
        stale = self.run(
            "commit",
            [*names, *["r:" + key for key in keys]],
            f"{version:016x}",
            len(names) + 2,
            len(self._records.encode()) + 1,
            _encode([f"{expected[key]:016x}" if key in expected else "" for key in keys]),
            _encode(plan),
            b"".join([write[1] for write in latest.values() if write[1]]),
        )
        return [key.decode() for key in stale]

    def run(self, operation: str, names: Sequence[str], *arguments: str | bytes | int) -> Any:
        """Run one of the script's operations on the keys with these names."""
        keys = [self.format_key, *[self.prefix + name for name in names]]
        call = (len(keys), *keys, self._format, operation, *arguments)

        def request(client: Any) -> Any:
            try:
                try:
                    return client.evalsha(_DIGEST, *call)
                except NoScriptError:
                    # Unlike SCRIPT LOAD, this needs only the node that holds the keys.
                    return client.eval(_SCRIPT, *call)
            except redis.ResponseError as error:
                if str(error).startswith("FORMAT"):
                    raise FormatChangedError from None
                raise

        return self._server.ask(request)


def sets_of(ranking: str) -> tuple[str, str]:
    """The names of the two sorted sets that make up a ranking."""
    return "ranking:" + ranking, "expiry:" + ranking
