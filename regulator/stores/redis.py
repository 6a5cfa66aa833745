"""The ledger on Valkey or Redis, which many machines can share. redis.lua describes the keys."""

import logging
import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ..runtime import watch_forks
from .backend import FORMAT, StoreError, StoreUnavailableError, WriteTuple

LEASE_SECONDS = 2.0
_SOCKET_SECONDS = 2.0
_LONGEST_TTL = 10**10
_LARGEST = 2**62

_log = logging.getLogger("spanbrake")
_encode = msgspec.json.Encoder().encode


class RedisBackend:
    remote = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._lua = Path(__file__).with_suffix(".lua").read_bytes()
        self._policy_checked = False
        self._open()
        watch_forks(self)

    def after_fork(self) -> None:
        self._open()

    def read(self, keys: Sequence[str]) -> dict[str, tuple[int, bytes]]:
        prefix = self._prefix + "record:"
        stored, *values = self._ask(
            self._client.mget, [self._prefix + "format", *(prefix + key for key in keys)]
        )
        if stored is not None and not (stored.isdigit() and int(stored) <= FORMAT):
            raise self._foreign()
        try:
            return {key: (int(row[:16], 16), row[16:]) for key, row in zip(keys, values, strict=True) if row}
        except ValueError:
            raise StoreError(
                f"{self._name}: a record is damaged; restore it, or choose another ?prefix="
            ) from None

    def commit(
        self, expected: Mapping[str, int], writes: Sequence[WriteTuple], version: int, now: int
    ) -> list[str]:
        """The server's own clock, not `now`, times expiry."""
        # Three arguments hold the whole batch, as the client spends microseconds on each argument.
        # Versions travel as text because Lua's numbers have only 53 bits.
        versions = {key: f"{wanted:016x}" for key, wanted in expected.items()}
        plan = [
            (
                key,
                -1 if value is None else len(value),
                0 if ttl is None else min(max(ttl, 1), _LONGEST_TTL),
                ranking or "",
                str(rank) if ranking and not math.isnan(rank) else "0",
            )
            for key, value, ttl, ranking, rank in writes
        ]
        values = b"".join([write[1] for write in writes if write[1]])
        stale = self._run("commit", f"{version:016x}", _encode(versions), _encode(plan), values)
        return [key.decode() for key in stale]

    @contextmanager
    def exclusive(self) -> Generator[None]:
        """Writers who collided take turns. Commits check versions anyway, so none waits for long."""
        token, lock = secrets.token_hex(8), self._lock
        deadline = time.monotonic() + 2 * LEASE_SECONDS
        first = lock.acquire(timeout=2 * LEASE_SECONDS)
        try:
            while not self._run("acquire", token, int(LEASE_SECONDS * 1000)) and time.monotonic() < deadline:
                time.sleep(0.002)
            try:
                yield
            finally:
                with suppress(StoreError):
                    self._run("release", token)
        finally:
            if first:
                lock.release()

    def top(self, ranking: str, offset: int, limit: int) -> list[str]:
        page = min(max(offset, 0), _LARGEST), min(max(offset, 0) + limit - 1, _LARGEST)
        keys: list[bytes] | None = None if limit > 0 else []
        while keys is None:
            keys = self._run("top", ranking, *page)
        return [key.decode() for key in keys]

    def between(self, ranking: str, low: float, high: float, offset: int, limit: int) -> list[str]:
        page = min(max(offset, 0), _LARGEST), min(limit, _LARGEST)
        keys: list[bytes] | None = None if limit > 0 else []
        while keys is None:
            keys = self._run("between", ranking, str(low), str(high), *page)
        return [key.decode() for key in keys]

    def sweep(self, now: int) -> None:
        """Records expire by themselves. This takes them off their rankings."""
        while not self._run("sweep"):
            pass

    def close(self) -> None:
        self._client.connection_pool.disconnect()

    def _open(self) -> None:
        """Connects to nothing yet. No message quotes the URL, which may hold a password."""
        try:
            parts = urlsplit(self._url)
            # The client would read a password with a bare / ? or # as a host and a port, and print them.
            if (
                not (parts.hostname and re.fullmatch(r"/?\d*", parts.path))
                or "@" in parts.query + parts.fragment
            ):
                raise ValueError
            pool: Any = redis.ConnectionPool.from_url(  # pyright: ignore[reportUnknownMemberType]
                self._url,
                protocol=2,
                max_connections=1000,
                socket_timeout=_SOCKET_SECONDS,
                socket_connect_timeout=_SOCKET_SECONDS,
                # Every operation can be repeated, and one more try hides a restart or a lost reply.
                retry=Retry(NoBackoff(), 1),
                retry_on_error=[redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError],
            )
            options: dict[str, Any] = pool.connection_kwargs
            self._prefix: str = options.pop("prefix", "spanbrake") + ":"
            pool.connection_class(**options)
        except (ValueError, TypeError, redis.RedisError):
            raise StoreError(
                "the store's URL is malformed or has an unknown option; write redis://[USER:PASSWORD@]HOST"
                "[:PORT][/DB][?prefix=NAME], with any / ? # or @ in the password percent-encoded"
            ) from None
        self._name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._secrets = [value for option, value in options.items() if option.endswith("password")]
        self._client: Any = redis.Redis(connection_pool=pool)
        self._script = self._client.register_script(self._lua)
        self._lock = threading.Lock()

    def _run(self, operation: str, *arguments: str | bytes | int) -> Any:
        return self._ask(self._script, (), (self._prefix, FORMAT, operation, *arguments))

    def _ask(self, command: Callable[..., Any], *arguments: object) -> Any:
        try:
            if not self._policy_checked:
                self._check_policy()
            return command(*arguments)
        except (redis.RedisError, OSError) as error:
            cause = str(error).rstrip(".")
            if cause.startswith("FORMAT"):
                raise self._foreign() from None
            for secret in self._secrets:
                cause = cause.replace(secret, "***")
            if isinstance(error, redis.AuthenticationError):
                raise StoreError(f"{self._name}: {cause}; check the user and password in the URL") from None
            if "WRONGTYPE" in cause:
                raise self._foreign() from None
            raise StoreUnavailableError(f"{self._name}: {cause}; check the server, then try again") from None

    def _check_policy(self) -> None:
        with suppress(redis.ResponseError):  # This user may have no right to INFO.
            policy = self._client.info("memory").get("maxmemory_policy", "noeviction")
            if policy != "noeviction":
                _log.warning(
                    "%s: maxmemory-policy is %s, so a full server would forget spend; set it to noeviction",
                    self._name,
                    policy,
                )
        self._policy_checked = True

    def _foreign(self) -> StoreError:
        return StoreError(
            f"{self._name}: the keys under {self._prefix} are not in format {FORMAT}, so a newer spanbrake"
            " or another program wrote them; they were left as they are; upgrade spanbrake, or choose"
            " another ?prefix="
        )
