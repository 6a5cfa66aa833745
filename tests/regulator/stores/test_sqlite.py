import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.stores import sqlite, sqlite_file
from spanbrake.regulator.stores.backend import FORMAT, StoreError, StoreUnavailableError
from spanbrake.regulator.stores.sqlite import SqliteBackend

NOW = 1_800_000_000 * SECOND
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my ledger?#%41.sqlite"


@pytest.fixture
def backend(path):
    with closing(SqliteBackend(path)) as backend:
        yield backend


def write(backend, *keys, value=b"x", ttl=None, now=NOW):
    version = random.SystemRandom().randrange(1, 2**62)
    assert backend.commit({}, [(key, value, ttl, None, 0) for key in keys], version, now) == []


def stored(path, *keys):
    with closing(SqliteBackend(path)) as backend:
        return sorted(backend.read(keys))


def in_child(work, *arguments):
    child = FORK.Process(target=work, args=arguments)
    child.start()
    return child


def exit_code(child):
    child.join(60)
    return child.exitcode


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_new_folders_and_files_are_private_to_their_owner(tmp_path):
    with closing(SqliteBackend(tmp_path / "a" / "b" / "ledger")) as backend:
        write(backend, "k")
        modes = {each.name: each.stat().st_mode & 0o777 for each in tmp_path.rglob("*")}
    assert modes == {"a": 0o700, "b": 0o700, "ledger": 0o600, "ledger-wal": 0o600, "ledger-shm": 0o600}


def test_an_empty_file_becomes_a_private_store(path):
    path.touch(0o644)
    with closing(SqliteBackend(path)) as backend:
        write(backend, "k")
    assert (stored(path, "k"), path.stat().st_mode & 0o777) == (["k"], 0o600)


def test_processes_that_create_the_store_at_one_moment_share_it(tmp_path):
    paths, barrier = [tmp_path / str(number) / "ledger" for number in range(15)], FORK.Barrier(6)

    def create(key):
        for path in paths:
            barrier.wait(30)
            with closing(SqliteBackend(path)) as backend:
                write(backend, key)

    assert [exit_code(child) for child in [in_child(create, key) for key in "abcdef"]] == [0] * 6
    assert [stored(path, *"abcdef") for path in paths] == [list("abcdef")] * 15


def test_threads_that_create_the_store_at_one_moment_share_it(path):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda key: write(SqliteBackend(path), key), "abcdef"))
    assert stored(path, *"abcdef") == list("abcdef")


def test_kill_keeps_what_was_committed_and_nothing_of_an_open_block(path):
    def work():
        backend = SqliteBackend(path)
        write(backend, "kept")
        with backend.exclusive():
            write(backend, "lost")
            os.kill(os.getpid(), signal.SIGKILL)

    assert exit_code(in_child(work)) == -signal.SIGKILL
    assert stored(path, "kept", "lost") == ["kept"]


def test_childs_commits_outlive_the_parent_closing_the_store(backend, path):
    turn = FORK.Barrier(2)

    def work():
        write(backend, "before")
        turn.wait(30)
        turn.wait(30)
        write(backend, "after")

    write(backend, "parent")
    child = in_child(work)
    turn.wait(30)
    backend.close()
    turn.wait(30)
    assert exit_code(child) == 0
    assert stored(path, "parent", "before", "after") == ["after", "before", "parent"]


def test_commit_inside_exclusive_shows_to_others_only_when_the_block_ends(backend):
    with ThreadPoolExecutor(1) as pool:
        with backend.exclusive():
            write(backend, "k")
            assert list(backend.read(["k"])) == ["k"]
            assert pool.submit(backend.read, ["k"]).result() == {}
        assert list(pool.submit(backend.read, ["k"]).result()) == ["k"]


def test_keys_with_one_hash_stay_apart(backend, monkeypatch):
    monkeypatch.setattr(sqlite, "_hash", lambda _: 7)
    backend.commit({}, [(key, key.encode(), None, None, 0) for key in "abc"], 1, NOW)
    writes = [("a", b"new", None, None, 0), ("b", None, None, None, 0)]
    assert backend.commit({"a": 1, "d": 0}, writes, 2, NOW) == []
    assert backend.read("abcd") == {"a": (2, b"new"), "c": (1, b"c")}


def test_commit_that_was_rolled_back_can_be_made_again(backend):
    writes = [("k", b"x", None, None, 0)]
    with suppress(ZeroDivisionError), backend.exclusive():
        backend.commit({}, writes, 1, NOW)
        _ = 1 / 0
    assert backend.commit({}, writes, 1, NOW) == []
    assert backend.read(["k"]) == {"k": (1, b"x")}


def test_locked_store_opens_and_reads_but_refuses_writes_for_now(backend, path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.1)
    write(backend, "old")
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert stored(path, "old") == ["old"]
        with pytest.raises(StoreUnavailableError, match="locked; try again"):
            write(backend, "new")
    with (
        ThreadPoolExecutor(1) as pool,
        backend.exclusive(),
        pytest.raises(StoreUnavailableError, match="locked"),
    ):
        pool.submit(write, backend, "new").result()
    write(backend, "newer")
    assert stored(path, "new", "newer") == ["newer"]


def test_full_disk_refuses_the_whole_commit_and_recovers_with_room(backend, path):
    def work():
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, unlimited[1]))
        with pytest.raises(StoreUnavailableError, match="free space"):
            write(backend, "a", "b", value=b"x" * 150_000)
        # This one outgrows the cache, so it fails inside the block and not at its end.
        with pytest.raises(StoreUnavailableError, match="rolled back"), backend.exclusive():  # noqa: PT012
            write(backend, "c")
            with suppress(StoreUnavailableError):
                write(backend, "d", value=b"x" * 20_000_000)
        assert list(backend.read(["old"])) == ["old"]
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
        write(backend, "e", value=b"x" * 300_000)

    write(backend, "old")
    assert exit_code(in_child(work)) == 0
    assert stored(path, *"abcde") == ["e"]


def filled(path):
    with closing(SqliteBackend(path)) as backend:
        write(backend, *map(str, range(2000)))
    return path.read_bytes()


def newer(path):
    filled(path)
    run_sql(path, f"PRAGMA user_version = {FORMAT + 1}")


def newer_only_in_the_log_of_a_killed_process(path):
    filled(path)
    code = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA user_version = 99')"
    )
    subprocess.run([sys.executable, "-c", f"{code}; os._exit(0)", path], check=True)


def overwritten(path):
    data = filled(path)
    path.write_bytes(data[:20480] + b"\xff" * 8192 + data[28672:])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (newer, "newer spanbrake"),
        (newer_only_in_the_log_of_a_killed_process, "format 99"),
        (lambda path: run_sql(path, "CREATE TABLE records (key)"), "another program's"),
        (
            lambda path: run_sql(path, "PRAGMA journal_mode = WAL; PRAGMA application_id = 7"),
            "another program's",
        ),
        (lambda path: path.write_text("budgets: []\n" * 100), "not a spanbrake store"),
        (lambda path: path.write_text("x"), "damaged"),
        (lambda path: path.write_bytes(filled(path)[:10_000]), "damaged"),
        (overwritten, "damaged"),
    ],
)
def test_newer_foreign_or_damaged_file_is_refused_by_name_and_left_untouched(path, spoil, cause):
    def files():
        kept = [each for each in path.parent.iterdir() if not each.name.endswith("-shm")]
        return {each.name: (each.read_bytes(), each.stat().st_mode) for each in kept}

    spoil(path)
    before = files()
    with pytest.raises(StoreError, match=cause) as refusal:
        SqliteBackend(path)
    assert type(refusal.value) is StoreError
    assert str(refusal.value).startswith(str(path))
    assert files() == before


def test_damage_in_a_file_too_large_to_check_is_reported_where_it_is_met(path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "_CHECKED_BYTES", 0)
    overwritten(path)
    with pytest.raises(StoreError, match="damaged"):
        stored(path, *map(str, range(2000)))


def test_store_that_a_newer_release_takes_over_is_no_longer_written(backend, path):
    run_sql(path, f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StoreError, match="newer spanbrake"):
        write(backend, "k")
    assert backend.read(["k"]) == {}


def test_path_that_cannot_be_a_store_is_refused_by_name(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "ledger"):
        with pytest.raises(StoreError, match=f"{path}: .*choose"):
            SqliteBackend(path)


def test_closed_store_refuses_use(backend):
    backend.close()
    with pytest.raises(StoreError, match="closed"):
        backend.read(["k"])


def test_record_lasts_its_whole_time_to_live_by_the_injected_clock(backend):
    write(backend, "k", ttl=10, now=NOW + SECOND // 2)
    backend.sweep(NOW + 10 * SECOND + SECOND // 4)
    assert list(backend.read(["k"])) == ["k"]
    backend.sweep(NOW + 11 * SECOND)
    assert backend.read(["k"]) == {}


def test_file_stops_growing_under_ever_new_keys(path):
    draw, sizes = random.Random(3), []
    for hour in range(20):
        now = NOW + hour * 3600 * SECOND
        with closing(SqliteBackend(path)) as backend:
            write(
                backend, *(draw.randbytes(16).hex() for _ in range(1500)), value=b"x" * 200, ttl=7200, now=now
            )
            backend.sweep(now)
        sizes.append(path.stat().st_size)
    assert sizes[-1] < 1.1 * sizes[4]
