"""The processor adds charges to sessions later and in bulk, where other work may be the one to do it."""

import os
from contextlib import ExitStack, closing, suppress

import pytest
from rig.ledger import PRICES, Clock, call, span, store_url
from spanbrake.regulator import CostUpdate
from spanbrake.regulator.engine import JournaledRegulator
from spanbrake.regulator.events import ToolCall
from spanbrake.regulator.hooks import HookReport
from spanbrake.regulator.sessions.tracking import Sessions
from spanbrake.regulator.stores import open_store

BUDGET = {"name": "all", "per": "global", "calls": 100}
OTHER_WORK = {
    "flush": lambda regulator: regulator.flush(),
    "read": lambda regulator: regulator.sessions(),
    "hook": lambda regulator: regulator.on_hook(HookReport("s", ToolCall("search")), {}),
    "new config": lambda regulator: (regulator.reconfigure(regulator.config), regulator.ingest([span(9)])),
}


@pytest.fixture(params=["memory", "sqlite"])
def regulator(request, tmp_path):
    """It commits only when it is flushed, and `heard` lists the calls that subscribers heard of."""
    with ExitStack() as stack:
        url = stack.enter_context(store_url(request.param, tmp_path))
        made = JournaledRegulator(
            {"prices": PRICES, "budgets": [BUDGET]}, lambda: open_store(url), on_error=lambda _: None
        )
        made.clock, made.heard = Clock(), []
        made.worker.stop()
        made.subscribe(lambda new: type(new) is CostUpdate and made.heard.append(int(new.span_id, 16)))
        made.budgets()
        yield stack.enter_context(closing(made))


def fail_on_call_2(monkeypatch, *errors):
    """Raise each error in turn, after the call has been added to its session."""
    add_call, left = Sessions.add_call, list(errors)

    def failing(sessions, session, charge, counters):
        add_call(sessions, session, charge, counters)
        if int(charge.span_id, 16) == 2 and left:
            raise left.pop()

    monkeypatch.setattr(Sessions, "add_call", failing)


def counted(regulator):
    """The calls in the session, in the history and in the budget, and those that were published."""
    regulator.flush()
    history = regulator.spend("2026-06-15", "2026-06-16")["totals"]["llm_calls"]
    return regulator.session("s")["llm_calls"], history, regulator.budgets()[0].spent, regulator.heard


@pytest.mark.parametrize("work", OTHER_WORK)
def test_span_at_fault_is_dropped_whole_and_costs_no_other(regulator, monkeypatch, work):
    fail_on_call_2(monkeypatch, *[ZeroDivisionError] * 9)
    for number in (1, 2, 3):
        regulator.ingest([call(number, session="s", start=number * 2)])
    with suppress(ZeroDivisionError):
        OTHER_WORK[work](regulator)
    regulator.ingest([call(4, session="s", start=8)])
    assert counted(regulator) == (3, 3, 3, [1, 3, 4])


def test_span_that_comes_upon_anothers_fault_is_counted(regulator, monkeypatch):
    fail_on_call_2(monkeypatch, *[ZeroDivisionError] * 9)
    regulator.ingest([call(1, 7, trace=2)])
    regulator.ingest([call(2, session="s", start=5)])
    with suppress(ZeroDivisionError):  # The root merges two sessions, for which it catches up.
        regulator.ingest([span(7, trace=2, session="s")])
    assert counted(regulator)[:3] == (1, 1, 1)


@pytest.mark.parametrize("work", OTHER_WORK)
def test_ctrl_c_loses_no_span(regulator, monkeypatch, work):
    fail_on_call_2(monkeypatch, KeyboardInterrupt)
    for number in (1, 2, 3):
        regulator.ingest([call(number, session="s", start=number * 2)])
    with pytest.raises(KeyboardInterrupt):
        OTHER_WORK[work](regulator)
    assert counted(regulator) == (3, 3, 3, [1, 2, 3])


def test_close_publishes_what_waits(regulator):
    regulator.ingest([call(1, session="s")])
    regulator.close()
    assert regulator.heard == [1]


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_forked_child_publishes_only_its_own_updates(regulator):
    regulator.ingest([call(1, session="s")])
    if not (child := os.fork()):
        try:
            regulator.sessions()
            regulator.ingest([call(2, trace=2, session="t", start=5)])
            regulator.flush()
        finally:
            os._exit(regulator.heard != [2])
    assert os.waitpid(child, 0)[1] == 0
    regulator.flush()
    assert regulator.heard == [1]
