"""A format 1 ledger is migrated whole, whoever opens it and whatever cuts that short."""

import gzip
import multiprocessing
import os
import signal
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
import redis
from rig.ledger import NOON, SECOND, call, cost, span
from rig.samples import CONFIGS, SAMPLES, load_keys, owner, readings, recorded, restored
from rig.valkey import cluster
from spanbrake.regulator import Regulator
from spanbrake.regulator.stores import redis_migration, sqlite
from spanbrake.regulator.stores.redis_keys import RedisKeys
from spanbrake.regulator.stores.redis_migration import RedisMigration

FORK = multiprocessing.get_context("fork")
either_store = pytest.mark.parametrize("url", ["sqlite", "valkey"], indirect=True)
on_valkey = pytest.mark.parametrize("url", ["valkey"], indirect=True)


@pytest.fixture
def url(request, tmp_path):
    with restored(f"busy-1.{request.param}", tmp_path) as url:
        yield url


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The readings after a migration that nothing disturbed. test_formats.py checks those."""
    with restored("busy-1.sqlite", tmp_path_factory.mktemp("whole")) as url, opened(url) as regulator:
        return comparable(regulator)


@pytest.fixture(autouse=True)
def short_lease(monkeypatch):
    monkeypatch.setattr(redis_migration, "LEASE_SECONDS", 1.0)


def opened(url, config=CONFIGS["busy"], now=NOON):
    return closing(Regulator(config, url, lambda: now))


def comparable(regulator):
    """Less the ids that were drawn at random for each sample."""
    found = readings(regulator)
    for session in found["sessions"]:
        session["steps"] = [step | {"trace_id": "", "span_id": ""} for step in session["steps"]]
    return found | {"history": regulator.spend("all", by="user,model")["rows"]}


def migrator(url, target, name, calls, signal_number):
    """A process that opens the ledger, and signals itself after so many calls of one function."""

    def work():
        function, counted = getattr(target, name), []

        def counting(*arguments):
            result = function(*arguments)
            counted.append(1)
            if len(counted) == calls:
                os.kill(os.getpid(), signal_number)
            return result

        setattr(target, name, counting)
        with opened(url) as regulator:
            regulator.budgets()

    child = FORK.Process(target=work)
    child.start()
    return child


def exit_code(child):
    child.join(60)
    return child.exitcode


def old_keys(client):
    return [key for key in client.scan_iter() if b"{" not in key and b":receipt:" not in key]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_kills_leave_a_file_as_the_first_version_wrote_it(url, whole):
    def contents():
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            return list(db.iterdump()), db.execute("PRAGMA user_version").fetchone()

    before = contents()
    for calls in (1, 3):
        assert exit_code(migrator(url, sqlite, "_write", calls, signal.SIGKILL)) == -signal.SIGKILL
        assert contents() == before
    with opened(url) as regulator:
        assert comparable(regulator) == whole


@on_valkey
def test_kills_at_each_step_on_valkey_lose_nothing_and_leave_no_old_key(url, whole):
    steps = [
        (RedisMigration, "_advance", 1, b"copying"),
        (RedisKeys, "commit", 3, b"copying"),
        (RedisMigration, "_copy", 1, b"copying"),
        (redis.Redis, "unlink", 1, b"cleaning"),
    ]
    with redis.Redis.from_url(url) as client:
        for *where, state in steps:
            assert exit_code(migrator(url, *where, signal.SIGKILL)) == -signal.SIGKILL
            # Version 0.1 refuses whatever is not a number up to 1.
            assert client.get("spanbrake:format").startswith(state)
        with opened(url) as regulator:
            assert comparable(regulator) == whole
        assert (old_keys(client), client.get("spanbrake:format")) == ([b"spanbrake:format"], b"2")
        assert not client.keys("*old-keys")


@on_valkey
def test_migrator_that_wakes_after_another_has_finished_overwrites_nothing(url):
    sleeper = migrator(url, RedisMigration, "_list_old_keys", 1, signal.SIGSTOP)
    os.waitpid(sleeper.pid, os.WUNTRACED)
    try:
        with opened(url) as regulator:
            regulator.ingest([call(1, trace=50, start=9000, **owner("paired"))])
            os.kill(sleeper.pid, signal.SIGCONT)
            assert exit_code(sleeper) == 0
            assert regulator.budgets("month", "paired")[0].spent == Decimal("0.203")
    finally:
        sleeper.kill()


@either_store
def test_processes_that_open_it_at_one_moment_all_count_on_one_ledger(url):
    barrier = FORK.Barrier(4)

    def work(number):
        barrier.wait(30)
        with opened(url) as regulator:
            regulator.ingest([call(1, trace=50 + number, start=9000 + 9 * number, **owner("paired"))])

    children = [FORK.Process(target=work, args=(number,)) for number in range(4)]
    for child in children:
        child.start()
    assert [exit_code(child) for child in children] == [0] * 4
    with opened(url) as regulator:
        assert regulator.budgets("month", "paired")[0].spent == Decimal("0.503")
        assert regulator.budgets("calls")[0].spent == 534


@either_store
def test_migration_under_a_config_with_no_budgets_keeps_them_all(url, whole):
    with opened(url, {}) as regulator:
        regulator.sessions()
    with opened(url) as regulator:
        assert comparable(regulator) == whole
        regulator.ingest([span(1, trace=3, seconds=9, **owner("waiting"))])
        fullest = [(state.key, str(state.spent)) for state in regulator.budgets("tenant", limit=5)]
    assert fullest == [
        ("long", "40"),
        ("dated", "0.3"),
        ("agent-first", "0.22"),
        ("under-agent", "0.218"),
        ("waiting", "0.202"),
    ]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_names_of_one_model_share_one_account(url):
    with opened(url) as regulator:
        assert [(state.key, state.requests) for state in regulator.budgets("model")] == [("gpt-4o", 4)]


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_correction_of_a_call_in_a_reset_account_takes_nothing_from_later_spend(url):
    with opened(url, now=NOON + 60 * SECOND) as regulator:
        regulator.ingest([call(9, 1, trace=22, tokens=1140, scope="sdk", firsthand=True)])
        regulator.ingest([call(8, 2, trace=22, start=2, tokens=400, scope="sdk", firsthand=True)])
        assert regulator.session("reset")["cost_usd"] == "0.154"
        assert regulator.budgets("month", "reset")[0].spent == Decimal("0.04")


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_damaged_record_is_named_and_set_aside_and_the_rest_is_migrated(url, caplog):
    path = url.removeprefix("sqlite:///")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE records SET value = ? WHERE key = 's:odd'", (b"scribble",))
    with opened(url) as regulator:
        assert (regulator.session("odd"), regulator.session("long")["cost_usd"]) == (None, "40")
    assert "'s:odd' is damaged" in caplog.text
    with closing(sqlite.SqliteBackend(path)) as backend:
        assert backend.read(["damaged:s:odd"])["damaged:s:odd"][1] == b"scribble"


@either_store
def test_history_starts_with_the_remembered_calls_and_follows_their_corrections(url):
    with opened(url) as regulator:
        regulator.ingest([span(1, trace=5, seconds=4000, **owner("large"))])
        report = regulator.spend("all", by="user")
        sessions = regulator.sessions(limit=1000)
    costs = {row["user"]: row["cost_usd"] for row in report["rows"]}
    # Traces 2, 3 and 9 have named no user.
    assert (costs["large"], costs["long"], costs[None]) == ("2", "40", "0.511")
    assert Decimal(report["totals"]["cost_usd"]) == sum(Decimal(each["cost_usd"]) for each in sessions)
    assert report["totals"]["llm_calls"] == 530


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
def test_spend_whose_spans_have_expired_enters_the_history_as_approximate(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db, db:
        # The 40 calls from 2 to 41 cost $0.10 each, but for two of $0.60.
        db.executemany("DELETE FROM records WHERE key = ?", [(f"n:{6:032x}{n:016x}",) for n in range(2, 42)])
    with opened(url) as regulator:
        whole = regulator.spend("all", where={"user": "long"})
        by_tenant = regulator.spend("all", by="tenant.id", where={"user": "long"})
    assert (whole["totals"]["cost_usd"], whole["totals"]["llm_calls"], whole["approximate"]) == (
        "40",
        300,
        True,
    )
    assert {row["tenant.id"]: row["cost_usd"] for row in by_tenant["rows"]} == {"long": "35", None: "5"}


@pytest.mark.heavy
def test_old_keys_that_are_spread_over_a_cluster_are_found(tmp_path, whole):
    with (
        cluster(tmp_path, "spanbrake:format") as servers,
        redis.RedisCluster("127.0.0.1", servers[0].port) as client,
    ):
        load_keys(client, gzip.decompress((SAMPLES / "busy-1.valkey.gz").read_bytes()))
        assert all(len(old_keys(server.client)) > 100 for server in servers[:3])
        with opened(servers[1].url) as regulator:
            assert comparable(regulator) == whole
            regulator.settle(recorded("busy-1.valkey")["reservations"]["open"], cost(500))
            assert regulator.budgets("month", "open")[0].spent == Decimal("0.05")
        assert old_keys(client) == [b"spanbrake:format"]
