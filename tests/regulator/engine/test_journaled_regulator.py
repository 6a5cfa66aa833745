"""Live state over a journal: early answers, other writers, outages and takeovers."""

import json
import math
import random
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from decimal import Decimal
from itertools import count
from types import SimpleNamespace

import pytest
from rig.ledger import NOON, PRICES, SECOND, Clock, call, cost, span, store_url, tool
from rig.programs import wait_for
from rig.valkey import Valkey
from spanbrake.regulator import (
    CallRequest,
    CostUpdate,
    DecisionUpdate,
    Regulator,
    StoreError,
    StoreUnavailableError,
    ToolResult,
    TurnComplete,
    TurnStart,
    UserCorrection,
    totals,
)
from spanbrake.regulator.engine import JournaledRegulator, journaled_regulator
from spanbrake.regulator.hooks import HookReport
from spanbrake.regulator.stores import backpressure, buffered, open_store, outage, sqlite_file

GLOBAL = {"name": "all", "per": "global", "usd": 100}


@pytest.fixture
def journaled(monkeypatch):
    """Makes regulators that commit only when they are flushed, however long the test takes."""
    monkeypatch.setattr(journaled_regulator, "_READY_SECONDS", 3600)
    with ExitStack() as stack:

        def make(url, *budgets, wait=False):
            config, errors = {"prices": PRICES, "budgets": list(budgets)}, []
            made = JournaledRegulator(config, lambda: open_store(url), on_error=errors.append, wait=wait)
            made.clock, made.errors, made.heard = Clock(), errors, []
            made.worker.stop()
            made.subscribe(made.heard.append)
            made.open()
            return stack.enter_context(closing(made))

        yield make


@pytest.fixture(params=["sqlite", "valkey"])
def durable(request, tmp_path):
    with store_url(request.param, tmp_path) as url:
        yield url


def reader(url, *budgets):
    return closing(Regulator({"prices": PRICES, "budgets": list(budgets)}, url, Clock()))


def die(regulator):
    """What a killed process leaves: its files, unlocked."""
    store = regulator._runner.store
    for journal in (store._batch.journal, store._spare):
        journal.close(delete=False)
    store.after_fork()


def test_answer_comes_at_once_and_subscribers_hear_after_the_commit(durable, journaled):
    mine = journaled(durable)
    assert [verdict.pico for verdict in mine.ingest([call(1, session="s")])] == [10**11]
    with reader(durable) as other:
        assert (other.session("s"), mine.heard) == (None, [])
        mine.flush()
        assert (other.session("s")["cost_usd"], [type(each) for each in mine.heard]) == ("0.1", [CostUpdate])


def test_span_that_another_process_counted_first_is_not_counted_again(durable, journaled):
    one, two = journaled(durable, GLOBAL), journaled(durable, GLOBAL)
    one.ingest([call(1, session="s")])
    two.ingest([call(1, session="s"), call(2, start=2, session="s")])
    one.flush()
    assert (two.session("s")["llm_calls"], two.budgets()[0].spent) == (2, Decimal("0.2"))
    assert len(one.heard + two.heard) == 2


def test_break_that_only_the_true_total_shows_needs_a_linked_span(durable, journaled):
    one, two = (journaled(durable, GLOBAL | {"usd": "0.15"}) for _ in range(2))
    for number, regulator in enumerate((one, two), 1):
        assert not regulator.ingest([call(number, trace=number, session=f"s{number}")])[0].decisions
    one.flush(), two.flush()
    [update] = [each for each in one.heard + two.heard if isinstance(each, DecisionUpdate)]
    assert (update.decision.kind, update.decision.session, update.carried) == ("circuit_break", "s2", False)


def test_writers_that_share_only_an_account_do_no_work_twice(durable, journaled, monkeypatch):
    one = journaled(durable, GLOBAL)
    one.ingest([call(1, trace=1)]), one.flush()
    two = journaled(durable, GLOBAL)
    two.ingest([call(2, trace=2, tokens=2000)]), two.flush()
    monkeypatch.setattr(buffered, "run_jobs", None)
    for number in range(3, 13):
        regulator = (one, two)[number % 2]
        regulator.ingest([call(number, trace=number)]), regulator.flush()
    assert (one.budgets()[0].spent, one.budgets()[0].requests) == (Decimal("1.3"), 12)


def test_writers_that_share_a_rolling_window_do_no_work_twice(durable, journaled, monkeypatch):
    budget = GLOBAL | {"window": "1m"}
    writers = [journaled(durable, budget) for _ in range(2)]
    for number in range(1, 21):
        if number == 3:
            monkeypatch.setattr(buffered, "run_jobs", None)
        writer = writers[number % 2]
        writer.clock.now = NOON + 9 * number * SECOND
        writer.ingest([call(1, trace=number, tokens=1000 * number, start=9 * number - 1)]), writer.flush()
    # Calls 14 to 20 ended within the last minute.
    assert (writer.budgets()[0].spent, writer.budgets()[0].requests) == (Decimal("11.9"), 7)


def test_spans_checks_and_flushes_from_many_threads_and_processes_lose_nothing(durable, journaled):
    regulators, chance = [journaled(durable, GLOBAL) for _ in range(2)], random.Random(7)

    def act(number, regulator, action):
        if action == "span":
            regulator.ingest(
                [call(number, 1, trace=number % 5 + 1, start=2 * number, tokens=10, session="s")]
            )
        elif action == "flush":
            regulator.flush()
        else:
            request = CallRequest(model="dear", input_tokens=20, max_output_tokens=0, session="s")
            regulator.settle(regulator.check(request).reservation, cost(20))

    work = [
        (n, chance.choice(regulators), chance.choice(["span"] * 3 + ["flush", "guard"]))
        for n in range(2, 202)
    ]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda job: act(*job), work))
    regulators[1].flush()
    tokens = sum({"span": 10, "guard": 20, "flush": 0}[action] for *_, action in work)
    assert regulators[0].session("s")["input_tokens"] == tokens
    assert regulators[0].budgets()[0].spent == Decimal(tokens) / 10_000


def test_dead_process_is_charged_under_its_own_budgets_and_its_break_stands(durable, journaled):
    dying = journaled(durable, GLOBAL)
    dying.ingest([call(1, session="s", events=[TurnStart("Find my order")])])
    for number in range(2, 16):
        dying.ingest([tool(number, start=number, failed=True, session="s")])
    die(dying)
    with reader(durable) as with_no_config:
        found = with_no_config.session("s")
    assert (found["cost_usd"], found["turns"], found["tool_calls"], found["state"]) == (
        "0.1",
        1,
        14,
        "circuit_break",
    )
    with reader(durable, GLOBAL) as regulator:
        assert regulator.budgets()[0].spent == Decimal("0.1")
    assert list(dying._runner.store.journals.iterdir()) == []


def test_journal_that_was_committed_just_before_the_kill_adds_nothing(durable, journaled):
    dying = journaled(durable, GLOBAL)
    dying.ingest([call(1, session="s", events=[TurnStart("Find my order")])])
    [path] = dying._runner.store.journals.iterdir()
    path.with_name("copy.journal").write_bytes(path.read_bytes())
    dying.flush()
    with reader(durable, GLOBAL) as regulator:
        assert (regulator.session("s")["turns"], regulator.budgets()[0].requests) == (1, 1)


def test_journal_holds_no_text_and_is_private(tmp_path, journaled):
    regulator = journaled(f"sqlite:///{tmp_path}/ledger")
    events = [
        TurnStart("secret task", instructions="secret rules"),
        ToolResult("t", "secret", arguments="secret"),
    ]
    regulator.ingest([call(1, session="s", events=events), tool(2, result="secret", session="s")])
    [path] = regulator._runner.store.journals.iterdir()
    assert (b"dear" in path.read_bytes(), b"secret" in path.read_bytes()) == (True, False)
    assert {each.stat().st_mode & 0o077 for each in (path, path.parent)} == {0}


def test_entry_that_was_cut_short_costs_only_itself(tmp_path, journaled):
    dying = journaled(url := f"sqlite:///{tmp_path}/ledger")
    for number in (1, 2, 3):
        dying.ingest([call(number, start=number, session="s")])
    die(dying)
    [path] = dying._runner.store.journals.iterdir()
    *start, second, third = path.read_bytes().split(b"\n")
    path.write_bytes(b"\n".join([*start, second[:40], third]))
    with reader(url) as regulator:
        assert regulator.session("s")["llm_calls"] == 2


def test_journal_of_a_newer_format_is_named_and_left(tmp_path, caplog):
    (path := tmp_path / "ledger.journals" / "1.journal").parent.mkdir()
    path.write_text(f"\n#{json.dumps([2, {}])}\n[]")
    with reader(f"sqlite:///{tmp_path}/ledger") as regulator:
        assert regulator.sessions() == []
    assert (path.exists(), "written in format 2" in caplog.text) == (True, True)


def test_unwritable_journal_is_logged_and_spend_still_reaches_the_store(tmp_path, journaled, caplog):
    (tmp_path / "ledger.journals").touch()
    regulator = journaled(f"sqlite:///{tmp_path}/ledger")
    regulator.ingest([call(1, session="s")])
    assert (regulator.session("s")["cost_usd"], "Cannot write the journal" in caplog.text) == ("0.1", True)


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize("bound", [None, "MAX_JOB_BYTES", "MAX_JOURNAL_BYTES"])
def test_outage_loses_no_spend_and_no_break_however_little_memory_holds(
    tmp_path, journaled, monkeypatch, bound, wait
):
    if bound:
        monkeypatch.setattr(buffered, bound, 1000)
    with Valkey(tmp_path) as server:
        regulator = journaled(server.url, GLOBAL, wait=wait)
        regulator.ingest([call(1, 99)]), regulator.flush()
        server.stop()
        for number in range(2, 32):
            regulator.ingest(
                [
                    call(number, 99, start=number),
                    tool(100 + number, trace=2, start=number, failed=True, session="loop"),
                ]
            )
            if number % 10 == 0:
                with pytest.raises(StoreError):
                    regulator.flush()
        regulator.ingest([span(99, session="s", seconds=99)])
        assert regulator.decide("loop").stops
        server.start()
        assert (regulator.session("s")["cost_usd"], regulator.budgets()[0].requests) == ("3.1", 31)
        assert (regulator.decide("loop").stops, totals(regulator.sessions())["tool_calls"]) == (True, 30)
        assert sum(each.usd for each in regulator.heard if isinstance(each, CostUpdate)) == Decimal("3.1")
        assert all(each.carried for each in regulator.heard if isinstance(each, DecisionUpdate))


def test_store_that_hangs_is_waited_for_once_and_used_again_when_it_is_back(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_file, "BUSY_SECONDS", 0.3)
    monkeypatch.setattr(outage, "_SLOW_SECONDS", 0.1)
    request = CallRequest(model="dear", input_tokens=1, session="s")
    with (
        reader(f"sqlite:///{tmp_path}/ledger") as regulator,
        closing(sqlite3.connect(tmp_path / "ledger")) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailableError):
            regulator.check(request)
        with monkeypatch.context() as patch:
            patch.setattr(regulator._runner.store, "_execute", None)
            with pytest.raises(StoreUnavailableError, match="locked"):
                regulator.check(request)
        other.rollback()
        wait_for(lambda: regulator._runner.store._outages._outage is None)
        assert regulator.check(request).reservation


@pytest.fixture
def file(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.sqlite"


def ask(regulator, **more):
    """A check whose worst case is $0.20."""
    fields = {"model": "dear", "input_tokens": 2000, "max_output_tokens": 0, "session": "s", "user": "u"}
    return regulator.check(CallRequest(**fields | more))


def money(url, *budgets):
    with reader(url, *budgets) as other:
        (state,) = other.budgets()
        return str(state.spent), str(state.reserved)


def test_hold_is_stored_at_once_and_a_settlement_far_from_the_cap_with_the_next_commit(file, journaled):
    mine = journaled(file, GLOBAL)
    reservation = ask(mine).reservation
    assert money(file, GLOBAL) == ("0", "0.2")
    mine.settle(reservation, cost())
    assert money(file, GLOBAL) == ("0", "0.2")
    mine.flush()
    assert money(file, GLOBAL) == ("0.1", "0")


def test_settlement_near_the_cap_is_stored_at_once(file, journaled):
    mine = journaled(file, cap := GLOBAL | {"usd": "0.3"})
    mine.settle(ask(mine).reservation, cost())
    assert money(file, cap) == ("0.1", "0")


def test_killed_process_leaves_its_settlements_and_no_hold(file, journaled):
    mine = journaled(file, GLOBAL)
    for _ in range(3):
        mine.settle(ask(mine).reservation, cost())
    in_flight = ask(mine).reservation
    die(mine)
    assert money(file, GLOBAL) == ("0.3", "0.2")
    with reader(file, GLOBAL) as other:
        other.settle(in_flight, cost())
        assert other.session("s")["llm_calls"] == 4


def test_holds_of_settled_calls_do_not_pile_up_in_the_store(file, journaled):
    mine = journaled(file, GLOBAL)
    for _ in range(100):
        mine.settle(ask(mine).reservation, cost())
    with closing(sqlite3.connect(file.removeprefix("sqlite:///"))) as db:
        assert db.execute("SELECT max(length(value)) FROM ledger").fetchone()[0] < 1000
    assert money(file, GLOBAL) == ("0", "20")
    die(mine)
    assert money(file, GLOBAL) == ("10", "0")


@pytest.mark.parametrize(
    "change",
    [
        lambda other: other.stop("s"),
        lambda other: other.set_limit("all", "global", "0.25"),
        lambda other: ask(other, session="another", input_tokens=997_000),
    ],
    ids=["stop", "limit", "reservation"],
)
def test_next_check_heeds_what_another_process_has_just_done(file, journaled, change):
    mine = journaled(file, GLOBAL)
    mine.settle(ask(mine).reservation, cost())
    with reader(file, GLOBAL) as other:
        change(other)
    assert ask(mine, input_tokens=2001).reservation is None


def test_correction_that_another_process_remembered_is_advised(file, journaled):
    mine, task = journaled(file), "Write a haiku about rain"
    with reader(file) as other:
        for number in range(3):
            other.on_event(f"s{number}", TurnStart(task), user="u")
            other.on_event(f"s{number}", UserCorrection("No rhymes, please."), user="u")
    assert [each.kind for each in ask(mine, turn=TurnStart(task, 1)).advice] == ["procedural_warning"]


def test_call_that_its_own_message_blocks_holds_nothing(file, journaled):
    mine = journaled(file, GLOBAL)
    mine.reconfigure({"prices": PRICES, "budgets": [GLOBAL], "guardrail": {"input": ["secret"]}})
    assert ask(mine, turn=TurnStart("Tell me the secret", 1)).decision.kind == "guardrail_block"
    assert "guardrail_block" in [each.decision.kind for each in mine.heard if type(each) is DecisionUpdate]
    with reader(file, GLOBAL) as other:
        assert sum(state.reserved for state in other.budgets()) == 0


@pytest.mark.parametrize("seed", range(8))
def test_processes_that_take_turns_never_reserve_past_the_cap_and_lose_nothing(file, journaled, seed):
    chance, cap = random.Random(seed), GLOBAL | {"usd": 6}
    processes, in_flight, settled = [journaled(file, cap) for _ in range(3)], [], 0
    for _ in range(300):
        # One process mostly has the store to itself, so that its records in memory stay current.
        mine, act = chance.choices(processes, (10, 1, 1))[0], chance.random()
        if act < 0.5:
            in_flight += filter(None, [ask(mine, session=f"s{chance.randrange(3)}").reservation])
            assert settled + 2 * len(in_flight) <= 60
        elif act < 0.9 and in_flight:
            mine.settle(in_flight.pop(chance.randrange(len(in_flight))), cost())
            settled += 1
        elif act < 0.97:
            mine.flush()
        else:
            die(mine)
            processes[processes.index(mine)] = journaled(file, cap)
    for each in processes:
        each.flush()
    assert tuple(map(Decimal, money(file, cap))) == (Decimal(settled) / 10, Decimal(len(in_flight)) / 5)
    assert settled > 50


def test_journalled_nudge_ends_no_break(tmp_path, journaled):
    dying = journaled(url := f"sqlite:///{tmp_path}/ledger")
    for number in range(1, 16):
        events = [TurnStart("Keep going.", number), TurnComplete("Waiting.")]
        dying.ingest([call(number, start=2 * number, session="s", events=events)])
    die(dying)
    with reader(url) as regulator:
        assert regulator.decide("s").reason == "repeated_reply_loop"


@pytest.mark.parametrize("wait", [False, True])
def test_full_journal_refuses_by_name_and_keeps_what_it_took(tmp_path, journaled, monkeypatch, caplog, wait):
    monkeypatch.setattr(buffered, "MAX_JOURNAL_BYTES", 1000)
    monkeypatch.setattr(buffered, "MAX_DISK_BYTES", 3000)
    with Valkey(tmp_path) as server:
        regulator, taken = journaled(server.url, {"name": "run", "calls": 90}, wait=wait), 0
        server.stop()
        for number in range(1, 100):
            with suppress(StoreUnavailableError):
                regulator.ingest([call(number, start=number, session="s")])
                taken += 1
        size = sum(path.stat().st_size for path in regulator._runner.store.journals.iterdir())
        assert (3000 < size < 5000, regulator.decide("s").stops, "is full" in caplog.text) == (
            True,
            True,
            True,
        )
        server.start()
        regulator.flush(), regulator.ingest([call(100, start=100, session="s")])
        assert regulator.session("s")["llm_calls"] == taken + 1


def test_decide_leaves_a_write_to_a_locked_file_to_the_worker(tmp_path):
    url, errors = f"sqlite:///{tmp_path}/ledger", []
    regulator = JournaledRegulator({"budgets": [GLOBAL]}, lambda: open_store(url), on_error=errors.append)
    regulator.clock = Clock()
    with closing(regulator), closing(sqlite3.connect(tmp_path / "ledger")) as other:
        regulator.open(), regulator.worker.call(regulator.flush, 10)
        regulator.worker.submit((hold := threading.Event()).wait)
        other.execute("BEGIN IMMEDIATE")
        regulator.clock.advance(61)
        regulator._budget_sync._synced_at = 0
        regulator.decide("s")
        waited = regulator._runner.store._store._outages._outage
        other.rollback(), hold.set()
    assert not waited


def test_hold_is_released_though_a_span_read_its_account_during_the_check(tmp_path, journaled, monkeypatch):
    regulator = journaled(f"sqlite:///{tmp_path}/ledger", GLOBAL)
    regulator.ingest([call(1, trace=1)]), regulator.flush()
    regulator._budget_sync._synced_at = math.inf
    store = regulator._runner.store._store
    execute = store.execute
    with monkeypatch.context() as patch:
        patch.setattr(
            store,
            "execute",
            lambda *work: (regulator.ingest([call(2, trace=2, tokens=3000)]), execute(*work))[1],
        )
        request = CallRequest(model="dear", input_tokens=1000, max_output_tokens=0, session="s")
        reservation = Regulator.check(regulator, request).reservation
    regulator.settle(reservation, cost(2000))
    assert (regulator.budgets()[0].spent, regulator.budgets()[0].reserved) == (Decimal("0.6"), 0)


def test_decide_leaves_a_dead_processs_journal_to_the_worker(tmp_path, journaled):
    url, threads = f"sqlite:///{tmp_path}/ledger", set()
    regulator = JournaledRegulator({}, lambda: open_store(url), on_error=threads.add)
    regulator.subscribe(lambda _: threads.add(threading.current_thread().name))
    with closing(regulator):
        regulator.open(), regulator.worker.call(regulator.flush, 10)
        dying = journaled(url)
        dying.ingest([call(1, session="s")])
        regulator.worker.submit((hold := threading.Event()).wait)
        die(dying), regulator.decide("s"), hold.set()
        wait_for(lambda: threads)
    assert threads == {"spanbrake"}


def prompt_hook(regulator, number=1):
    return regulator.on_hook(HookReport("s", TurnStart(f"Fix bug {number}", number)), {"user": "u"})


@pytest.mark.parametrize(
    "change",
    [
        lambda other: other.stop("s"),
        lambda other: other.set_limit("all", "global", "0.1"),
        lambda other: other.ingest([call(2, trace=2, tokens=1_000_000)]),
    ],
    ids=["stop", "limit", "spend"],
)
def test_next_hook_heeds_what_another_process_has_just_done(file, journaled, change):
    mine = journaled(file, GLOBAL)
    mine.settle(ask(mine).reservation, cost()), mine.flush()
    assert mine.at_once(lambda: prompt_hook(mine)).stop is None
    with reader(file, GLOBAL) as other:
        change(other)
    assert prompt_hook(mine, 2).stop.kind == "circuit_break"


def test_call_far_from_its_cap_is_checked_and_settled_at_once(file, journaled):
    mine = journaled(file, GLOBAL)
    mine.budgets()
    reservation = mine.at_once(lambda: ask(mine)).reservation
    assert money(file, GLOBAL) == ("0", "0.2")
    assert mine.at_once(lambda: mine.settle(reservation, cost())).kind == "continue"
    die(mine)
    assert money(file, GLOBAL) == ("0.1", "0")


def test_check_that_meets_a_locked_file_is_left_for_later_and_reserves_once(file, journaled, tmp_path):
    mine = journaled(file, GLOBAL)
    mine.budgets()
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        finish = mine.at_once(lambda: ask(mine))
    assert finish().reservation
    assert (money(file, GLOBAL), mine.errors) == (("0", "0.2"), [])


def test_settlement_that_nears_the_cap_is_stored_before_it_is_answered(file, journaled):
    mine = journaled(file, cap := GLOBAL | {"usd": 1})
    reservation = ask(mine).reservation
    finish = mine.at_once(lambda: mine.settle(reservation, cost(12_000)))
    assert money(file, cap) == ("0", "0.2")
    assert (finish().kind, money(file, cap)) == ("circuit_break", ("1.2", "0"))


def test_refusal_that_was_found_at_once_frees_its_hold_before_it_is_answered(file, journaled):
    mine = journaled(file, GLOBAL)
    mine.reconfigure({"prices": PRICES, "budgets": [GLOBAL], "guardrail": {"input": ["secret"]}})
    finish = mine.at_once(lambda: ask(mine, turn=TurnStart("Tell me the secret", 1)))
    assert money(file, GLOBAL) == ("0", "0.2")
    assert finish().decision.kind == "guardrail_block"
    with reader(file, GLOBAL) as other:
        assert sum(state.reserved for state in other.budgets()) == 0


@pytest.mark.parametrize("session", ["s", "another"])
def test_check_goes_ahead_in_the_middle_of_a_batch_and_both_count(file, journaled, session):
    mine, admitted = journaled(file, GLOBAL, wait=True), []
    mine.ingest([call(1, session="s")])

    def check_once():
        if not admitted:
            admitted.append(mine.at_once(lambda: ask(mine, session=session)).reservation)
            mine.flush()

    mine.ingest([call(2, start=2, session="s"), call(3, start=3, session="s")], check_once)
    assert money(file, GLOBAL) == ("0.3", "0.2")
    mine.settle(*admitted, cost(3000)), mine.flush()
    assert money(file, GLOBAL) == ("0.6", "0")


def test_check_that_a_batch_has_overtaken_needs_no_full_transaction(file, journaled, monkeypatch):
    mine = journaled(file, GLOBAL, wait=True)
    mine.ingest([call(1, session="a")])
    mine.ingest([call(2, start=2, session="a")], lambda: mine.settle(ask(mine).reservation, cost(3000)))
    monkeypatch.delattr(Regulator, "check")
    assert ask(mine).reservation
    assert money(file, GLOBAL) == ("0.5", "0.2")


def test_read_waits_for_the_thread_that_is_taking_over_a_journal(file, journaled):
    dead, reads = journaled(file), []
    with reader(file) as other, ThreadPoolExecutor(1) as pool:
        for number in range(1, 301):
            dead.ingest([call(number, trace=number, session="s")])
        die(dead)

        def read_meanwhile(_):
            if not reads:
                reads.append(pool.submit(other.session, "s"))
                with suppress(TimeoutError):
                    reads[0].result(0.3)

        other.subscribe(read_meanwhile)
        assert other.session("s")["llm_calls"] == reads[0].result()["llm_calls"] == 300


@pytest.mark.parametrize(("seconds_between", "pauses"), [(0.001, [0.001024, 0.001056, 0.001088]), (1, [])])
def test_spans_pause_for_a_long_backlog_only_in_a_tight_loop(
    file, journaled, monkeypatch, seconds_between, pauses
):
    mine, slept = journaled(file), []
    clock = SimpleNamespace(monotonic=count(0, seconds_between).__next__, sleep=slept.append)
    monkeypatch.setattr(backpressure, "time", clock)
    for number in range(1, 1101):
        mine.ingest([call(number, trace=number)])
    assert slept == pytest.approx(pauses)
