"""What each release stored must open, whole, in this one. rig/samples.py says what the samples hold."""

import json
import shutil
from contextlib import closing
from decimal import Decimal

import pytest
from rig.ledger import NOON, agent, call, cost, span, tool
from rig.samples import (
    CONFIGS,
    SAMPLES,
    TASK,
    busy_spans,
    long_session,
    owner,
    readings,
    recorded,
    restored,
    samples,
)
from rig.saved import spanbrake
from spanbrake.regulator import Regulator, ToolCall, TurnStart
from spanbrake.regulator.sessions.search import SessionQuery


def opened(sample, folder):
    config = CONFIGS[sample.partition("-")[0]]
    with restored(sample, folder) as url, closing(Regulator(config, url, lambda: NOON)) as regulator:
        yield regulator, recorded(sample)


@pytest.fixture(params=samples("ledger"))
def released(request, tmp_path):
    yield from opened(request.param, tmp_path)


@pytest.fixture(params=samples("busy"))
def busy(request, tmp_path):
    yield from opened(request.param, tmp_path)


def assert_holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        assert len(now) == len(then)
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


def spent(regulator, name):
    """What `owner(name)` has spent, on which its session and its three budgets must agree."""
    states = [regulator.budgets(budget, name)[0] for budget in ("session", "month", "tenant")]
    [amount] = {Decimal(regulator.session(name)["cost_usd"]), *(state.spent for state in states)}
    return str(amount.normalize())


def calls(regulator):
    return regulator.budgets("calls")[0].spent


def test_sessions_budgets_and_breaks_read_as_they_did(released):
    regulator, then = released
    for before in then["sessions"]:
        assert_holds(regulator.session(before["id"]), before)
    [state] = regulator.budgets("month", "u")
    assert (state.spent, state.reserved, state.requests) == (4, Decimal("0.1"), 40)
    assert regulator.stopped() == {"repeated_tool_call_loop": 1}


def test_work_in_flight_goes_on(released):
    regulator, then = released
    regulator.ingest([*long_session(), span(1, trace=3, session="late", user="u")])
    regulator.settle(then["reservation"], cost(500))
    [state] = regulator.budgets("month", "u")
    assert (state.spent, state.reserved, regulator.session("late")["cost_usd"]) == (Decimal("4.15"), 0, "0.1")


def test_corrections_are_remembered_and_their_export_imports(released):
    stored, then = released
    imported = Regulator(clock=lambda: NOON)
    imported.import_memory(json.dumps(then["memory"]))
    for regulator in (stored, imported):
        assert regulator.on_event("new", TurnStart(TASK), user="v").kind == "procedural_warning"


def test_a_busy_ledger_reads_as_it_did_and_a_resend_of_every_span_changes_nothing(busy):
    regulator, then = busy
    now = readings(regulator)
    regulator.ingest(busy_spans())
    assert readings(regulator) == now
    assert calls(regulator) == 530
    del then["reservations"]
    for found in (now, then):
        found["budgets"] = [state for state in found["budgets"] if state["budget"] != "model"]
    assert_holds(now, then)


def test_the_sessions_that_were_stopped_are_listed_as_stopped(busy):
    regulator, then = busy
    listed = {session["id"] for session in regulator.sessions(stopped=True)}
    assert listed == {session["id"] for session in then["sessions"] if session["state"] == "circuit_break"}
    assert {"looping", "capped"} <= listed


def test_a_session_is_found_by_a_decision_on_an_older_page(busy):
    regulator, _ = busy
    # The eleventh of its 21 decisions.
    found = regulator.find_sessions(SessionQuery("threshold_passed"))
    assert "long" in [session["id"] for session in found.sessions]


def test_dated_names_of_a_model_keep_their_spend_and_their_reservation(busy):
    regulator, then = busy

    def totals():
        states = regulator.budgets("model")
        return sum(state.spent for state in states), sum(state.reserved for state in states)

    assert totals() == (Decimal("0.4"), Decimal("0.1"))
    regulator.ingest([span(1, trace=2, seconds=20, **owner("dated"))])
    regulator.settle(then["reservations"]["open"], cost(20_000, "gpt-4o-2024-11-20"))
    assert totals() == (Decimal("0.45"), 0)
    assert (spent(regulator, "dated"), spent(regulator, "open")) == ("0.4", "0.05")


def test_late_roots_and_ancestors_take_the_spend_beneath_them(busy):
    regulator, _ = busy
    regulator.ingest([span(1, trace=3, seconds=9, **owner("waiting"))])
    regulator.ingest([span(4, 1, trace=4, start=40, seconds=5, **owner("agent-4"))])
    regulator.ingest([span(1, trace=5, seconds=4000, **owner("large"))])
    regulator.ingest([span(1, trace=9, seconds=9, **owner("pairs"))])
    regulator.ingest([call(3, 2, trace=17, start=1, tokens=700), call(3, 2, trace=18, tokens=800)])
    regulator.ingest([span(1, trace=18, seconds=9, **owner("plain-late"))])
    expected = {"waiting": "0.202", "large": "2", "pairs": "0.209", "plain": "0.07", "plain-late": "0.08"}
    expected |= dict.fromkeys(("agent-2", "agent-3", "agent-4"), "0.102")
    assert {name: spent(regulator, name) for name in expected} == expected
    assert regulator.session("large")["tool_calls"] == 200
    assert regulator.session(f"{5:032x}") is None
    assert calls(regulator) == 532


def test_spend_whose_root_never_comes_ends_up_unattributed(busy):
    regulator, _ = busy
    regulator.finish()
    # Traces 2, 3, 5 and 9 name no tenant. The third agent of trace 4 has only the first one's session.
    assert regulator.budgets("tenant", "unattributed")[0].spent == Decimal("2.613")
    assert regulator.session("agent-2")["cost_usd"] == "0.204"
    found = {name: regulator.budgets(name, "agent-2")[0].spent for name in ("session", "month", "tenant")}
    assert found == {"session": Decimal("0.204"), "month": Decimal("0.102"), "tenant": Decimal("0.102")}


def test_duplicates_that_come_after_the_upgrade_are_charged_once(busy):
    regulator, then = busy
    held = then["reservations"]
    for duplicate in (
        call(1, trace=40, tokens=1060, id="alone", scope="sdk", firsthand=True),
        call(1, trace=41, tokens=1070, scope="sdk", firsthand=True),
        call(1, trace=42, tokens=1080, scope="framework"),
        call(1, trace=43, tokens=1030, id="paired", scope="gateway"),
        call(1, trace=44, start=3 * 1100, tokens=100, id="large-1100", scope="sdk", firsthand=True),
        agent(2, 1, trace=13, tokens=2180),
        call(3, 2, trace=14, start=1, tokens=2200),
        call(1, trace=15, tokens=1110, id="log-1", events=[ToolCall("search", "{}", "call-1")]),
        call(2, 1, trace=30, tokens=1170),
    ):
        regulator.ingest([duplicate])
    regulator.settle(held["span-first"], cost(1190))
    regulator.settle(held["settled-with-span"], cost(1180))
    expected = {
        "by-id": "0.106",
        "by-usage": "0.107",
        "by-usage-sdk": "0.108",
        "paired": "0.103",
        "under-agent": "0.218",
        "agent-first": "0.22",
        "logged": "0.111",
        "settled": "0.117",
        "settled-with-span": "0.118",
        "span-first": "0.119",
    }
    assert {name: spent(regulator, name) for name in expected} == expected
    assert regulator.session("logged")["tool_calls"] == 1
    assert regulator.budgets("month", "span-first")[0].reserved == 0
    assert calls(regulator) == 530


def test_a_loop_that_began_before_the_upgrade_is_stopped_no_later_than_a_new_one(busy):
    def first_stop(regulator, steps):
        for n in steps:
            regulator.ingest([tool(n, trace=21, start=n, failed=True, session="about-to-loop")])
            if regulator.decide("about-to-loop").stops:
                return n
        raise AssertionError("never stopped")

    whole, afresh = (first_stop(Regulator(clock=lambda: NOON), range(first, 20)) for first in (1, 3))
    assert first_stop(busy[0], range(3, 20)) in (whole, afresh)


@pytest.mark.parametrize("journal", sorted(SAMPLES.glob("journal-*.journal")), ids=lambda path: path.name)
def test_journal_of_a_killed_process_is_counted_under_its_own_prices_and_budget(journal, tmp_path):
    """It holds a call of ten cents, then seven failures of one tool call."""
    (tmp_path / "ledger.journals").mkdir()
    shutil.copy(journal, tmp_path / "ledger.journals")
    config = {"budgets": [{"name": "all", "per": "global", "usd": 100}]}
    with closing(Regulator(config, f"sqlite:///{tmp_path}/ledger", lambda: NOON)) as regulator:
        expected = {"cost_usd": "0.1", "turns": 1, "tool_errors": 7, "state": "circuit_break"}
        assert_holds(regulator.session("s"), expected)
        assert regulator.budgets()[0].spent == Decimal("0.1")


@pytest.mark.parametrize("sample", ["ledger-1.sqlite", "ledger-1.valkey"])
def test_only_a_command_that_changes_an_old_ledger_migrates_it(sample, tmp_path, caplog):
    def read():
        caplog.clear()
        listed = json.loads(spanbrake("sessions", "--json", "--store", url).out)["sessions"]
        return {each["id"]: each["cost_usd"] for each in listed}, "is left as it is" in caplog.text

    with restored(sample, tmp_path) as url:
        costs, _ = read()
        assert (read(), costs["long"]) == ((costs, True), "4")
        assert spanbrake("stop", "long", "--store", url).status == 0
        assert read() == (costs, False)
