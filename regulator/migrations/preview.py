"""Reading a ledger of an earlier release without migrating it, which would lock that release out."""

import logging
import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..stores.sqlite import SqliteBackend
from ..stores.sqlite_file import APPLICATION_ID

_log = logging.getLogger("spanbrake")


@contextmanager
def copy_if_old(url: str) -> Generator[str]:
    """The URL of a temporary copy of a store in format 1, or of any other store itself."""
    copy = _copy_file if url.startswith("sqlite:///") else _copy_server if url.startswith("redis") else None
    with TemporaryDirectory(prefix="spanbrake-") as folder:
        path = Path(folder, "copy.sqlite")
        if copy and copy(url, path):
            _log.warning("The ledger is from version 0.1, and is left as it is. A temporary copy is read.")
            url = f"sqlite:///{path}"
        yield url


def _copy_file(url: str, path: Path) -> bool:
    with closing(SqliteBackend(url.removeprefix("sqlite:///"))) as backend:
        return backend.copy_if_old(path)


def _copy_server(url: str, path: Path) -> bool:
    from ..stores.redis_migration import old_records
    from ..stores.redis_server import RedisServer

    def copy(client: Any) -> bool:
        if client.get(server.prefix + "format") != b"1":
            return False
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute("PRAGMA user_version = 1")
            db.execute("CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB, expires, rank)")
            db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", old_records(server, client))
        return True

    with closing(RedisServer(url)) as server:
        return server.ask(copy)
