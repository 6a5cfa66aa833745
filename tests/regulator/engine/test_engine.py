"""The regulator used alone, with no OpenTelemetry."""

import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal

import pytest
from rig.ledger import call, cost, tool
from spanbrake.regulator import (
    Cost,
    CostUpdate,
    DecisionUpdate,
    Regulator,
    StoreError,
    Token,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
    Usage,
    UserCorrection,
)
from spanbrake.regulator.budgets.accounts import SESSION_ACCOUNTS
from spanbrake.regulator.sessions.session import SESSIONS


def test_importing_and_using_the_regulator_loads_no_opentelemetry():
    program = (
        "import sys, threading; from spanbrake.regulator import *;"
        "Regulator().on_event('s', TurnStart('hi'));"
        "print([name for name in sys.modules if name.startswith('opentel')], threading.active_count())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] 1\n"


def test_direct_events_make_a_session_record(regulate, url):
    regulator = regulate(store=url)
    events = [
        TurnStart("Where is my order?"),
        ToolCall("lookup", "{}"),
        ToolResult("lookup", "no", failed=True),
    ]
    events += [Cost("gpt-4o", Usage(1000, 10)), Token("Lost", -0.1), TurnComplete("Lost")]
    assert {regulator.on_event("s", event, user="u").kind for event in events} == {"continue"}
    found = regulator.session("s")
    counts = [found[name] for name in ("user", "turns", "llm_calls", "tool_calls", "tool_errors", "cost_usd")]
    assert counts == ["u", 1, 1, 1, 1, "0.0026"]
    assert found["models"]["gpt-4o"]["output_tokens"] == regulator.snapshot("s")["output_tokens"] == 10
    assert regulator.session("nobody") is regulator.snapshot("nobody") is None


def test_direct_loop_breaks_and_an_operator_lifts_it(regulate):
    regulator = regulate()
    for _ in range(8):
        regulator.on_event("s", ToolCall("lookup", "{}"))
        decision = regulator.on_event("s", ToolResult("lookup", "no", failed=True))
    assert (decision.kind, decision.reason) == ("circuit_break", "repeated_tool_call_loop")
    assert regulator.lift("s")
    assert not regulator.decide("s").stops


def test_many_threads_lose_no_call(regulate, url):
    regulator = regulate({"per": "global", "usd": 100}, store=url)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: regulator.on_event("s", cost()), range(160)))
    assert (regulator.session("s")["cost_usd"], regulator.budgets()[0].spent) == ("16", 16)


def test_user_with_a_very_long_id_can_be_read_reset_and_forgotten(regulate):
    regulator, user = regulate({"per": "user", "usd": 1}), "u" * 500
    for event in (TurnStart("Summarise the sales report"), cost(), UserCorrection("Use a table")):
        regulator.on_event("s", event, user=user)
    assert regulator.budgets(key=user)[0].spent == Decimal("0.1")
    assert "Use a table" in regulator.export_memory(user)
    assert (regulator.reset_budget("b0", user), regulator.forget(user)) == (True, True)


def test_what_is_not_an_event_is_refused(regulate):
    with pytest.raises(TypeError, match="str is not one of"):
        regulate().on_event("s", "hello")
    with pytest.raises(ValueError, match="session must not be empty"):
        regulate().on_event("", cost())


def test_failing_subscriber_harms_nothing(regulate, caplog):
    regulator = regulate({"usd": "0.15"})
    heard = []
    regulator.subscribe(lambda update: 1 / 0)
    unsubscribe = regulator.subscribe(heard.append)
    for _ in range(2):
        regulator.on_event("s", cost())
    unsubscribe()
    regulator.on_event("s", cost())
    assert [type(update) for update in heard] == [CostUpdate, CostUpdate, DecisionUpdate]
    assert (heard[0].usd, regulator.session("s")["cost_usd"]) == (Decimal("0.1"), "0.3")
    assert caplog.text.count("A subscriber failed") == 1


def test_steps_and_statistics(regulate):
    regulator = regulate()
    regulator.ingest([call(1, session="s", seconds=2), tool(2, start=2, failed=True, session="s")])
    found = regulator.session("s")
    assert [found[name] for name in ("model_steps", "tool_steps", "error_steps", "latency_ms")] == [
        1,
        1,
        1,
        3000,
    ]
    steps = [(step["kind"], step["name"], step["cost_usd"], step["latency_ms"]) for step in found["steps"]]
    assert steps == [("model", "dear", "0.1", 2000), ("tool", "search", "0", 1000)]


def test_sessions_are_listed_dearest_first_in_pages(regulate, url):
    regulator = regulate(store=url)
    regulator.ingest([call(n, trace=n, tokens=n, session=f"s{n}") for n in (2, 5, 1, 4, 3)])
    assert [found["id"] for found in regulator.sessions(1, 3)] == ["s4", "s3", "s2"]


def test_estimate_is_none_for_an_unknown_model(regulate):
    assert (regulate().estimate("dear", 600, 400), regulate().estimate("mystery", 1)) == (
        Decimal("0.1"),
        None,
    )


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
def test_records_expire_and_the_budget_is_not_forgiven(regulate, clock, tmp_path, kind):
    regulator = regulate({"usd": "0.05"}, store=kind if kind == "memory" else f"sqlite:///{tmp_path}/l")
    regulator.ingest([call(1, session="s")])
    clock.advance(31 * 86400)
    regulator.on_event("another", TurnStart("hello"))
    assert (regulator.session("s"), regulator.decide("s").kind) == (None, "circuit_break")


def test_eviction_bounds_memory_and_the_budget_is_not_forgiven(regulate, monkeypatch):
    monkeypatch.setattr(SESSIONS, "capacity", 10_000)
    regulator = regulate({"usd": "0.05"})
    for number in range(1, 50):
        regulator.ingest([call(number, trace=number, session=f"s{number}")])
    assert 0 < len(regulator.sessions()) < 20
    assert (regulator.session("s1"), regulator.decide("s1").kind) == (None, "circuit_break")


@pytest.mark.parametrize("url", ["postgres://me:secret@host", "sqlite://two-slashes", "sqlite:///:memory:"])
def test_unknown_store_is_refused_without_its_password(url):
    with pytest.raises(StoreError, match="sqlite:///") as error:
        Regulator(store=url)
    assert "secret" not in str(error.value)


def test_reload_in_the_middle_of_a_turn_changes_no_decision(regulate):
    regulator = regulate()
    regulator.on_event("s", TurnStart("Explain how bees find flowers, collect nectar and turn it into honey"))
    regulator.reconfigure({})
    answer = (
        "Railway signalling keeps trains apart. Track circuits detect a train, signals protect each block of "
        "track, and the interlocking refuses routes that conflict. Drivers obey the signals."
    )
    assert regulator.on_event("s", TurnComplete(answer)).kind == "scope_drift_warn"


def test_memory_store_forgets_the_oldest_sessions_accounts_rather_than_grow(regulate, monkeypatch, caplog):
    monkeypatch.setattr(SESSION_ACCOUNTS, "capacity", 5000)
    regulator = regulate({"usd": 1}, {"per": "user", "usd": 1})
    regulator.ingest([call(n, trace=n, session=f"s{n}", user=f"u{n}") for n in range(1, 101)])
    assert 0 < len(regulator.budgets("b0", limit=100)) < 20
    assert (len(regulator.budgets("b1", limit=100)), "memory store is full" in caplog.text) == (100, True)


def test_store_that_only_short_runs_use_is_swept_and_compacted(regulate, clock, tmp_path):
    for day in range(40):
        clock.advance(86400)
        with closing(regulate(store=f"sqlite:///{tmp_path}/ledger")) as regulator:
            regulator.on_event(f"s{day}", cost())
    with closing(sqlite3.connect(tmp_path / "ledger")) as db:
        rows = dict(db.execute("SELECT substr(key, 1, instr(key, ':')), count(*) FROM ledger GROUP BY 1"))
    assert (rows["s:"], rows["tr:"], rows["hp:"]) == (30, 1, 1)
