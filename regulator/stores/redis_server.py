"""Reaching a Valkey or Redis server, whether it is single or a cluster, and explaining its errors."""

import codecs
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, SlotNotCoveredError
from redis.retry import Retry

from .backend import StoreError, StoreUnavailableError
from .store import T

_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "max_connections": 1000,
    "socket_timeout": 2.0,
    "socket_connect_timeout": 2.0,
}

_log = logging.getLogger("spanbrake")
# The first connection would import this on the worker's thread. A child that was forked in the middle of that
# could never connect.
codecs.lookup("idna")


class RedisServer:
    """Connects at first use. No message quotes the URL, which may hold a password."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            # The client would read a password with a bare / ? or # as a host and a port, and print them.
            if (
                not (parts.hostname and re.fullmatch(r"/?\d*", parts.path))
                or "@" in parts.query + parts.fragment
            ):
                raise ValueError
            self._pool: Any = redis.ConnectionPool.from_url(  # pyright: ignore[reportUnknownMemberType]
                url,
                **_OPTIONS,
                # Every operation can be repeated, and one more try on a new connection hides a restart, a
                # lost reply, or a failover that has left us talking to a replica.
                retry=Retry(NoBackoff(), 1),
                retry_on_error=[redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError],
            )
            options: dict[str, Any] = self._pool.connection_kwargs
            self.prefix: str = options.pop("prefix", "spanbrake") + ":"
            self._pool.connection_class(**options)
        except (ValueError, TypeError, redis.RedisError):
            raise StoreError(
                "the store's URL is malformed or has an unknown option; write redis://[USER:PASSWORD@]HOST"
                "[:PORT][/DB][?prefix=NAME], with any / ? # or @ in the password percent-encoded"
            ) from None
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
        self._url = url
        self._secrets = [value for option, value in options.items() if option.endswith("password")]
        self._client: Any = None
        self._policy_checked = False

    def ask(self, request: Callable[[Any], T]) -> T:
        """Call `request` with a client. Every failure is a `StoreError`."""
        try:
            client = self._client = self._client or self._connect()
            return request(client)
        except (redis.RedisError, RedisClusterException, OSError) as error:
            # A cluster's client finds a new primary by itself, for as long as it can reach any node.
            lost = isinstance(error, RedisClusterException) and not isinstance(error, SlotNotCoveredError)
            if lost or not isinstance(self._client, redis.RedisCluster):
                self._client = None
                self._pool.disconnect(inuse_connections=False)
            raise self._explain(error) from None

    def close(self) -> None:
        """Close the connections."""
        client, self._client = self._client, None
        if isinstance(client, redis.RedisCluster):
            client.close()
        self._pool.disconnect()

    def foreign(self) -> StoreError:
        """The error for keys that another program or a newer release wrote."""
        return StoreError(
            f"{self.name}: the keys under {self.prefix} are in a format that this release does not know, so a"
            " newer spanbrake or another program wrote them; they were left as they are; upgrade spanbrake,"
            " or choose another ?prefix="
        )

    def _connect(self) -> Any:
        client: Any = redis.Redis(connection_pool=self._pool)
        if not self._policy_checked:
            self._check_policy(client)
        try:
            client.execute_command("CLUSTER SLOTS")
        except redis.ResponseError:
            return client
        self._pool.disconnect(inuse_connections=False)
        return redis.RedisCluster(
            url=self._url, require_full_coverage=False, retry=Retry(NoBackoff(), 1), **_OPTIONS
        )

    def _check_policy(self, client: Any) -> None:
        with suppress(redis.ResponseError):  # A managed server may bar INFO.
            policy = client.info("memory").get("maxmemory_policy", "noeviction")
            if policy != "noeviction":
                _log.warning(
                    "%s: maxmemory-policy is %s, so a full server would forget spend; set it to noeviction",
                    self.name,
                    policy,
                )
        self._policy_checked = True

    def _explain(self, error: Exception) -> StoreError:
        cause = str(error).rstrip(".")
        for secret in self._secrets:
            cause = cause.replace(secret, "***")
        if isinstance(error, redis.AuthenticationError):
            return StoreError(f"{self.name}: {cause}; check the user and password in the URL")
        if "WRONGTYPE" in cause:
            return self.foreign()
        return StoreUnavailableError(f"{self.name}: {cause}; check the server, then try again")


def primaries(client: Any) -> list[Any]:
    """A client for each server that holds keys."""
    if isinstance(client, redis.Redis):
        return [client]
    return [client.get_redis_connection(node) for node in client.get_primaries()]
