"""Opening a SQLite file safely, and sharing it between threads, processes and forks."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..runtime import log_once, pause_for_forks
from .backend import FORMAT, StoreError, StoreUnavailableError
from .store import T

APPLICATION_ID = int.from_bytes(b"SpBk")
BUSY_SECONDS = 5.0
_MIGRATION_SECONDS = 600.0
"""How long to wait for another process to migrate the file."""
_CHECKPOINT_PAGES = 1000
_CHECKED_BYTES = 64 * 2**20
"""Checking a larger file whole would hold up every start. Its damage is reported where it is met."""

_WRITER_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "secure_delete = ON",
    "cache_size = -8192",
    "temp_store = MEMORY",
    f"journal_size_limit = {16 * 2**20}",
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_ADVICE = "it was left as it is; move it away, or choose another store"
_creating = threading.Lock()
"""Keeps one thread from locking a new file while another still has to close its descriptor of it."""


class SqliteFile:
    """One connection that writes and one that reads, so that a read never waits for a writer."""

    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        self.path = path.absolute()
        self._write_lock, self._read_lock = threading.RLock(), threading.RLock()
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._owner: int | None = None
        self._closed, self._syncs = False, True
        self._schema, self._format = schema, FORMAT
        self.after_commit: list[Callable[[], None]] = []
        """What to call if the open transaction is committed."""
        pause_for_forks(self)
        try:
            with self._write_lock, _creating:
                blank = self._inspect()
            if blank:
                self._create()
                if not path.is_absolute():
                    # From the wrong working directory, every budget would quietly start again from zero.
                    log_once(f"new {self.path}", logging.WARNING, "Started a new ledger at %s", self.path)
        except (OSError, sqlite3.Error) as error:
            self.disconnect()
            raise self._explain(error) from None

    def migrate(self, move: Callable[[sqlite3.Connection], None]) -> None:
        """If the file is in an older format, add the present tables and have `move` fill them."""
        if self._format < FORMAT:
            with self.writing(_MIGRATION_SECONDS) as db:
                if self._format < FORMAT:
                    self._add_tables(db)
                    move(db)
            self._format = FORMAT

    def read(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run a query. Inside this thread's write transaction, it sees that transaction's changes."""
        try:
            if self._owner == threading.get_ident():
                return query(self._transaction())
            with self._read_lock:
                self._reader = self._reader or self._connect("rw", BUSY_SECONDS)
                return query(self._reader)
        except sqlite3.Error as error:
            raise self._explain(error) from None

    @contextmanager
    def writing(self, wait: float | None = None, *, sync: bool = True) -> Generator[sqlite3.Connection]:
        """A write transaction. A nested one joins the outer one, and rolls it back if it fails.

        Without `sync`, it is safe from a power cut only once a later one is.
        """
        wait = BUSY_SECONDS if wait is None else wait
        deadline = time.monotonic() + wait
        if not self._write_lock.acquire(timeout=wait):
            raise StoreUnavailableError(f"{self.path}: locked by another thread; try again")
        outermost = self._owner is None
        try:
            if outermost:
                self._begin(deadline, sync)
                self._owner = threading.get_ident()
            yield self._transaction()
            if outermost:
                self._transaction().commit()
                for callback in self.after_commit:
                    callback()
        except BaseException as error:
            with suppress(sqlite3.Error):
                if self._writer:
                    self._writer.rollback()
            if isinstance(error, sqlite3.Error):
                raise self._explain(error) from None
            raise
        finally:
            if outermost:
                self._owner, self.after_commit = None, []
            self._write_lock.release()

    @contextmanager
    def paused(self) -> Generator[None]:
        """Hold no connection during a fork.

        A child that inherits one believes that it holds the parent's file locks, even on connections that
        it opens later, and its commits can then be lost.
        """
        with self._write_lock, self._read_lock:
            self.disconnect()
            yield

    def disconnect(self) -> None:
        """The next use connects again."""
        with self._write_lock, self._read_lock:
            for connection in filter(None, (self._reader, self._writer)):
                connection.close()
            self._reader = self._writer = None

    def close(self) -> None:
        """Disconnect for good."""
        self._closed = True
        self.disconnect()

    def _inspect(self) -> bool:
        """Refuse what is not ours, changing nothing. True if the file is yet to be made a store."""
        path = self.path
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
        # Closing any descriptor of a file drops this process's locks on it, so only a new one is opened.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        if not (path.is_file() and os.access(path, os.R_OK | os.W_OK)):
            raise StoreError(f"{path}: not a file that this user can write; choose another store")
        size = path.stat().st_size
        # A writable connection would fold a log into the file; a read-only one would leave a new log.
        logged = Path(f"{path.resolve()}-wal").exists()
        with closing(self._connect("ro" if logged else "rw", BUSY_SECONDS)) as db:
            db.execute("BEGIN")
            blank = self._is_blank(db)
            # SQLite takes a file of one byte for an empty one.
            if size == 1 or (
                size <= _CHECKED_BYTES and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",)
            ):
                raise StoreError(f"{path}: the file is damaged; {_ADVICE}")
        return blank

    def _is_blank(self, db: sqlite3.Connection) -> bool:
        program, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if program == version == tables == 0:
            return True
        if program != APPLICATION_ID:
            raise StoreError(f"{self.path}: this is another program's database; {_ADVICE}")
        self._check_format(version)
        return False

    def _check_format(self, version: int) -> None:
        if version > FORMAT:
            raise StoreError(
                f"{self.path}: written in format {version} by a newer spanbrake, and this one reads format "
                f"{FORMAT}; it was left as it is; upgrade spanbrake, or choose another store"
            )
        self._format = version

    def _create(self) -> None:
        with suppress(PermissionError):  # An empty file that another user laid out for us.
            self.path.chmod(0o600)
        with self.writing() as db:
            if self._is_blank(db):
                self._add_tables(db)
                self._format = FORMAT

    def _add_tables(self, db: sqlite3.Connection) -> None:
        marks = f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {FORMAT}"
        for statement in (*self._schema, *marks):
            db.execute(statement)

    def _connect(self, mode: str, timeout: float) -> sqlite3.Connection:
        if self._closed:
            raise StoreError(f"{self.path}: the store is closed")
        return sqlite3.connect(
            f"{self.path.as_uri()}?mode={mode}",
            timeout=timeout,
            uri=True,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=160,
        )

    def _begin(self, deadline: float, sync: bool) -> None:
        """SQLite's own wait backs off to 100 ms, which lets a busy process starve the others."""
        while True:
            try:
                db = self._writer = self._writer or self._connect_writer()
                if sync != self._syncs:
                    db.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                    # A checkpoint waits for the disk too.
                    db.execute(f"PRAGMA wal_autocheckpoint = {_CHECKPOINT_PAGES if sync else 0}").fetchall()
                    self._syncs = sync
                db.execute("BEGIN IMMEDIATE")
                return self._check_format(db.execute("PRAGMA user_version").fetchone()[0])
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.001)

    def _connect_writer(self) -> sqlite3.Connection:
        db, self._syncs = self._connect("rw", 0), True
        try:
            for setting in _WRITER_SETTINGS:
                db.execute(f"PRAGMA {setting}").fetchall()
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _transaction(self) -> sqlite3.Connection:
        if self._writer is None or not self._writer.in_transaction:
            raise StoreUnavailableError(f"{self.path}: the transaction was rolled back; try again")
        return self._writer

    def _explain(self, error: OSError | sqlite3.Error) -> StoreError:
        """The error to show the user, which also says whether a retry can help."""
        if isinstance(error, OSError):
            return StoreError(
                f"{self.path}: {error.strerror}; choose a store in a folder that can be written"
            )
        if _code(error) in _DAMAGE:
            return StoreError(f"{self.path}: damaged, or not a spanbrake store ({error}); {_ADVICE}")
        cure = (
            "try again" if _code(error) == sqlite3.SQLITE_BUSY else "check the disk's free space and rights"
        )
        return StoreUnavailableError(f"{self.path}: {error}; {cure}")


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
