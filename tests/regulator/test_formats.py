"""What each release stored must open, whole, in this one. The samples are never rewritten."""

import gzip
import json
from decimal import Decimal
from pathlib import Path

import pytest
from rig.ledger import NOON, PRICES, call, cost, span, tool
from spanbrake.regulator import CallRequest, Regulator, TurnComplete, TurnStart, UserCorrection

SAMPLES = Path(__file__).parents[1] / "data" / "formats"
CONFIG = {
    "prices": PRICES,
    "budgets": [
        {"name": "session", "usd": 5},
        {"name": "month", "per": "user", "usd": 10, "window": "month", "alert_at": [0.3]},
    ],
}
TASK = "Summarise the quarterly sales report for the board"


def long_session():
    return [call(n, 1, start=n, id=f"r{n}", session="long", user="u") for n in range(2, 42)]


def fill(regulator):
    """How a sample is made. Returns an open reservation."""
    regulator.ingest(long_session())
    regulator.ingest([tool(n, trace=2, start=n, failed=True, session="looping") for n in range(1, 9)])
    regulator.ingest([call(2, 1, trace=3), span(9, 1, trace=4)])
    for number in range(3):
        for event in (TurnStart(TASK), TurnComplete("Sales rose."), UserCorrection("Use a table")):
            regulator.on_event(f"corrected-{number}", event, user="v")
    request = CallRequest(model="dear", input_tokens=1000, max_output_tokens=0, session="long", user="u")
    return regulator.check(request).reservation


@pytest.fixture(params=sorted(SAMPLES.glob("ledger-*.sqlite.gz")), ids=lambda path: path.name)
def released(request, tmp_path):
    (tmp_path / "ledger").write_bytes(gzip.decompress(request.param.read_bytes()))
    regulator = Regulator(CONFIG, f"sqlite:///{tmp_path}/ledger", lambda: NOON)
    yield regulator, json.loads(request.param.with_suffix("").with_suffix(".json").read_text())
    regulator.close()


def test_sessions_budgets_and_breaks_read_as_they_did(released):
    regulator, then = released
    for before in then["sessions"]:
        now = regulator.session(before["id"])
        assert {key: now[key] for key in before} == before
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
