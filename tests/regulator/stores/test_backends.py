"""What SQLite and Valkey must do alike."""

import itertools
import math
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from rig.programs import wait_for
from rig.valkey import Valkey
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.stores.backend import ABSENT
from spanbrake.regulator.stores.redis import RedisBackend
from spanbrake.regulator.stores.sqlite import SqliteBackend

NOW = 1_800_000_000 * SECOND
_prefixes = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey"), "--appendonly", "no") as server:
        yield server


@pytest.fixture(params=["sqlite", "valkey"])
def connect(request, tmp_path):
    """Opens one more backend on the same store."""
    url = request.param == "valkey" and f"{request.getfixturevalue('server').url}?prefix=t{next(_prefixes)}"
    opened = []

    def connect():
        opened.append(RedisBackend(url) if url else SqliteBackend(tmp_path / "ledger.sqlite"))
        return opened[-1]

    yield connect
    for backend in opened:
        backend.close()


@pytest.fixture
def backend(connect):
    return connect()


def put(key, value=b"x", ttl=None, ranking=None, rank=0):
    return key, value, ttl, ranking, rank


def new_version():
    return random.SystemRandom().randrange(1, 2**62)


def count_up(backend, times):
    for _ in range(times):
        stale = True
        while stale:
            with backend.exclusive():
                version, value = backend.read(["n"]).get("n", (ABSENT, b"0"))
                stale = backend.commit(
                    {"n": version}, [put("n", b"%d" % (int(value) + 1))], new_version(), NOW
                )


def test_any_key_and_value_come_back_as_written_on_another_connection(backend, connect):
    rows = {
        "a": b"",
        "a\0b": bytes(range(256)),
        "A": b"\0",
        "007": b"1",
        "7": b"2",
        '予算 "{}\\*': b"x" * 2**20,
    }
    assert backend.commit({}, [put(key, value) for key, value in rows.items()], 2**62 - 1, NOW) == []
    assert connect().read([*rows, "missing", "a"]) == {key: (2**62 - 1, value) for key, value in rows.items()}
    assert sorted(backend.commit(dict.fromkeys(rows, ABSENT), [], 1, NOW)) == sorted(rows)
    assert backend.read([]) == {}


def test_stale_commit_names_the_keys_that_differ_and_writes_nothing(backend):
    backend.commit({}, [put("a"), put("b"), put("c")], 2**61, NOW)
    expected = {"a": 2**61, "b": 2**61 + 1, "c": ABSENT, "d": 5, "e": ABSENT}
    writes = [put("a", None), put("e", ranking="r")]
    assert sorted(backend.commit(expected, writes, 2, NOW)) == ["b", "c", "d"]
    assert (backend.read(["a", "e"]), backend.top("r", 0, 9)) == ({"a": (2**61, b"x")}, [])
    assert backend.commit({"a": 2**61}, writes, 2, NOW) == []
    assert backend.read(["a", "e"]) == {"e": (2, b"x")}


@pytest.mark.parametrize("expected", [{}, {"a": ABSENT}])
def test_repeated_commit_succeeds_and_leaves_a_later_writers_value(backend, connect, expected):
    assert backend.commit(expected, [put("a", b"first")], 1, NOW) == []
    assert connect().commit({"a": 1}, [put("a", b"second")], 2, NOW) == []
    assert backend.commit(expected, [put("a", b"first")], 1, NOW) == []
    assert backend.read(["a"]) == {"a": (2, b"second")}


@pytest.mark.parametrize("size", [15, 16, 17, 255, 256, 273, 40_000])
def test_batch_of_any_size_is_one_commit(backend, size):
    keys = [f"k{number}" for number in range(size)]
    assert (
        backend.commit(dict.fromkeys(keys, ABSENT), [put(key, key.encode(), 60) for key in keys], 1, NOW)
        == []
    )
    assert backend.read(keys) == {key: (1, key.encode()) for key in keys}
    deletions = [put(key, None) for key in keys]
    assert backend.commit(dict.fromkeys(keys, 1) | {keys[-1]: 9}, deletions, 2, NOW) == keys[-1:]
    assert backend.commit(dict.fromkeys(keys, 1), deletions, 2, NOW) == []
    assert backend.read(keys) == {}


def test_ranking_pages_from_the_highest_and_follows_changes(backend):
    ranks = {"a": 0.5, "b": 10**15, "c": -1, "d": 10**15 + 1, "e": float("inf")}
    writes = [put(key, ranking="r", rank=rank) for key, rank in ranks.items()]
    backend.commit({}, [*writes, put("other", ranking="r2", rank=3), put("plain")], 1, NOW)
    assert backend.top("r", 0, 10**30) == ["e", "d", "b", "a", "c"]
    assert backend.top("r", 1, 2) == ["d", "b"]
    assert backend.top("r", 0, 0) == backend.top("r", 10**30, 1) == backend.top("none", 0, 9) == []
    backend.commit({}, [put("c", ranking="r", rank=1), put("d", None, ranking="r")], 2, NOW)
    assert backend.top("r", 0, 9) == ["e", "b", "c", "a"]


def test_range_of_a_ranking_includes_both_ends_and_pages_from_the_lowest(backend):
    ranks = {"a": 1_800_000_000.5, "b": 1_800_000_000, "c": -1, "d": 1_800_000_001, "e": 0}
    writes = [put(key, ranking="r", rank=rank) for key, rank in ranks.items()]
    backend.commit({}, [*writes, put("other", ranking="r2"), put("plain")], 1, NOW)
    assert backend.between("r", -math.inf, math.inf, 0, 10**30) == ["c", "e", "b", "a", "d"]
    assert backend.between("r", 0, 1_800_000_000.5, 0, 9) == ["e", "b", "a"]
    assert backend.between("r", 0, 10**30, 1, 2) == ["b", "a"]
    assert backend.between("r", 0, 9, 0, 0) == backend.between("r", 9, 0, 0, 9) == []


def test_pages_of_equal_ranks_miss_and_repeat_no_key(backend):
    keys = [f"k{number}" for number in range(50)]
    backend.commit({}, [put(key, ranking="r", rank=5) for key in keys], 1, NOW)
    for page in (partial(backend.top, "r"), partial(backend.between, "r", 5, 5)):
        assert sorted(key for offset in range(0, 50, 7) for key in page(offset, 7)) == sorted(keys)


def test_only_records_past_their_latest_time_to_live_expire(backend):
    brief = [put(f"brief{number}", ttl=1, ranking="1:r") for number in range(1200)]
    kept = [put("renewed", b"x", 600, "1:r", 2), put("for ever", b"x", None, "1:r", 1)]
    earlier = time.time_ns() - 2 * 10**9  # SQLite goes by this, and so need not be waited for.
    backend.commit({}, brief + [put(key, ttl=1, ranking="1:r") for key, *_ in kept], 1, earlier)
    backend.commit({}, kept, 2, time.time_ns())
    keys = [key for key, *_ in brief + kept]
    wait_for(lambda: backend.sweep(time.time_ns()) or len(backend.read(keys)) <= 2)
    wait_for(lambda: backend.top("1:r", 0, 9) == ["renewed", "for ever"])
    assert list(backend.read(keys)) == ["renewed", "for ever"]


def test_random_commits_agree_with_a_dictionary(backend):
    draw, model, ranks = random.Random(7), {}, {}
    keys = [f"k{number}" for number in range(40)]
    for version in range(1, 200):
        expected = {
            key: model.get(key, (ABSENT,))[0] + (draw.random() < 0.03) for key in draw.sample(keys, 9)
        }
        writes = [
            put(key, draw.choice([None, draw.randbytes(9)]), draw.choice([None, 600]), "r", draw.random())
            for key in draw.sample(keys, draw.randrange(30))
        ]
        stale = sorted(key for key, wanted in expected.items() if model.get(key, (ABSENT,))[0] != wanted)
        assert sorted(backend.commit(expected, writes, version, NOW)) == stale
        for key, value, _, _, rank in [] if stale else writes:
            model[key], ranks[key] = (version, value), rank
        model = {key: row for key, row in model.items() if row[1]}
        assert backend.read(keys) == model
        assert backend.top("r", 0, 99) == sorted(model, key=ranks.get, reverse=True)


def test_a_read_sees_all_of_a_commit_or_none(backend):
    keys = [f"k{number}" for number in range(600)]
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(
            lambda: [backend.commit({}, list(map(put, keys)), n, NOW) for n in range(1, 40)]
        )
        while not writing.done():
            rows = backend.read(keys)
            assert (len(rows), len(set(rows.values()))) in ((0, 0), (600, 1))
    assert writing.result() == [[]] * 39


def test_reads_go_on_while_a_writer_is_exclusive_and_other_writers_wait(backend, connect):
    backend.commit({}, [put("a", ranking="r")], 1, NOW)
    other, entered = connect(), threading.Event()

    def enter():
        with other.exclusive():
            entered.set()

    with ThreadPoolExecutor(2) as pool, backend.exclusive():
        pool.submit(enter)
        assert pool.submit(lambda: (backend.read(["a"]), other.top("r", 0, 1))).result() == (
            {"a": (1, b"x")},
            ["a"],
        )
        assert not entered.wait(0.1)
    assert entered.is_set()


def test_an_error_inside_exclusive_frees_the_store(backend, connect):
    with pytest.raises(ZeroDivisionError), backend.exclusive():
        _ = 1 / 0
    count_up(connect(), 1)
    count_up(backend, 1)
    assert backend.read(["n"])["n"][1] == b"2"


def test_threads_and_children_forked_among_them_lose_no_update(backend):
    children = [
        multiprocessing.get_context("fork").Process(target=count_up, args=(backend, 25)) for _ in range(3)
    ]
    with ThreadPoolExecutor(8) as pool:
        counting = [pool.submit(count_up, backend, 25) for _ in range(8)]
        for child in children:
            child.start()
    for each in counting:
        each.result()
    for child in children:
        child.join(60)
    assert [child.exitcode for child in children] == [0, 0, 0]
    assert backend.read(["n"])["n"][1] == b"275"
