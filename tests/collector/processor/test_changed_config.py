"""A config file that changes while the processor's worker thread is not there to notice."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from rig.application import CALL, Application
from rig.ledger import MIDDAY_ZONE, store_url
from rig.programs import wait_for
from spanbrake.regulator import Regulator, load_config
from spanbrake.regulator.config import watch

PLAN = {"name": "plan", "per": "user", "usd": 1, "window": "month", "timezone": MIDDAY_ZONE}
FORK_FOR_EACH_JOB = f"""
import os, sys, traceback
from pathlib import Path
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.regulator import CallRequest
from spanbrake.regulator.engine import journaled_regulator

journaled_regulator._DECIDE_SECONDS = 30  # On a busy machine, it would answer without the store.
file, provider = Path("spanbrake.yaml"), TracerProvider(shutdown_on_exit=False)
file.write_text("budgets: [{{name: cap, usd: 5}}]")
provider.add_span_processor(brake := RegulatorSpanProcessor(file, sys.argv[1] or None))

def span(session):
    (chat := provider.get_tracer("t").start_span("chat", attributes={CALL} | {{"session.id": session}})).end()
    return any(event.attributes["spanbrake.decision.kind"] == "circuit_break" for event in chat.events)

def check(session):
    request = CallRequest(model="gpt-4o", input_tokens=40_000, max_output_tokens=1, session=session)
    return brake.regulator.check(request).decision.stops

def decide(session):
    return brake.decide(session).stops

for cap, job, session in ((0.05, span, "a"), (7, decide, "a"), (0.06, check, "b"), (0.07, decide, "a")):
    file.write_text(f"budgets: [{{{{name: cap, usd: {{cap}}}}}}]")
    if not os.fork():
        print(job(session), flush=True), brake.force_flush(), os._exit(0)
    os.wait()
os._exit(0)
"""


def capped(path, usd, **config):
    """Write the file as if a minute ago."""
    path.write_text(json.dumps({"budgets": [{"name": "cap", "usd": usd}], **config}))
    os.utime(path, (time.time() - 60,) * 2)
    return path


@pytest.fixture
def path(tmp_path):
    return capped(tmp_path / "spanbrake.yaml", 5)


@pytest.fixture
def clock(monkeypatch):
    """The watcher's monotonic clock stands still, and its sleeps are only noted."""
    fake = SimpleNamespace(now=0, slept=[], time=time.time)
    fake.monotonic, fake.sleep = lambda: fake.now, fake.slept.append
    monkeypatch.setattr(watch, "time", fake)
    return fake


@pytest.mark.parametrize("kind", ["default", "sqlite", "valkey"])
def test_first_span_check_or_decide_of_a_forked_child_goes_by_the_file_as_it_is(tmp_path, kind):
    with store_url("memory" if kind == "default" else kind, tmp_path) as url:
        command = [sys.executable, "-c", FORK_FOR_EACH_JOB, "" if kind == "default" else url]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=tmp_path)
    assert done.stdout.split() == ["True", "False", "True", "True"], done.stderr


@pytest.mark.parametrize("store", ["memory", None])
def test_first_span_after_an_idle_spell_is_read_and_judged_by_the_new_file(path, clock, store):
    with Application(path, store) as app:
        app.emit({"http.route": "/"})
        capped(path, "0.05", identity={"session": ["ticket"]})
        clock.now += 1
        app.emit(CALL | {"ticket": "t-1"})
        assert (len(app.decisions()), app.brake.decide("t-1").stops, clock.slept) == (1, True, [])


def test_guard_reads_the_new_config_before_its_first_check(path, clock):
    with Application(path) as app:
        capped(path, 5, identity={"session": ["ticket"]})
        clock.now += 1
        assert app.brake.regulator.config.identity.session == ["ticket"]


def test_store_that_is_opened_late_gets_the_budgets_of_the_new_file(path):
    with Application(path, None) as app:
        capped(path, 7)
        assert app.brake.regulator.budgets() == []
        url = f"sqlite:///{str(app.brake.regulator.journals).removesuffix('.journals')}"

        def caps():
            with closing(Regulator(None, url)) as other:
                return [budget.usd for budget in other.config.budgets]

        assert wait_for(caps) == [7]


def test_bad_file_leaves_the_old_config_in_force_for_the_first_span_and_is_logged_once(path, clock, caplog):
    with Application(capped(path, "0.05")) as app:
        capped(path, "lots")
        app.emit(CALL, "s")
        clock.now += 1
        assert (len(app.decisions()), app.brake.decide("s").stops) == (1, True)
    assert caplog.text.count("was not reloaded") == 1


def test_file_that_was_just_written_is_waited_for_only_after_an_idle_spell(path, clock):
    watched, used = watch.WatchedFile(path, load_config), []
    watched.look(used.append)
    written = capped(path, 7).stat().st_mtime
    clock.time = lambda: written
    clock.now += 0.3
    watched.look(used.append)
    assert (used, clock.slept) == ([], [])
    clock.now += 1
    watched.look(used.append)
    assert ([config.budgets[0].usd for config in used], clock.slept) == ([7], [0.25])


def test_file_that_changes_during_the_wait_is_not_used(path, clock):
    watched, used = watch.WatchedFile(path, load_config), []
    written = capped(path, 1).stat().st_mtime
    clock.time, clock.sleep = lambda: written, lambda _: capped(path, 100)
    watched.look(used.append)
    assert used == []


@pytest.mark.parametrize(
    ("service", "taken"), [("mail", ("0.5", 9)), ("shop", ("0.2", 1)), ("unknown_service", ("0.5", 9))]
)
def test_first_budget_on_a_shared_store_takes_over_from_its_own_service_alone(
    tmp_path, caplog, service, taken
):
    store, call = f"sqlite:///{tmp_path}/ledger", CALL | {"user.id": "ann"}
    with Application({"budgets": [PLAN]}, store, service="mail") as mail:
        mail.emit(call, times=3)
        mail.brake.regulator.set_limit("plan", "ann", 9)
    with Application({}, store, service="shop") as shop:
        shop.emit(call)
    with Application({"budgets": [PLAN | {"name": "monthly"}]}, store, service=service) as app:
        app.emit(call)
        app.provider.force_flush()
        regulator = app.brake.regulator
        # A minute later, a new budget looks at the history again.
        regulator.clock = lambda: time.time_ns() + 100 * 10**9
        regulator.sweep()
        [state] = regulator.budgets("monthly", "ann")
    # Mail's renamed budget also takes the spend of a service that had no budget, as that may be its own.
    assert (str(state.spent), state.limit) == taken
    assert ("taken for other applications: mail" in caplog.text) == (service == "shop")


def test_service_that_was_renamed_with_its_budget_has_all_its_spend_under_the_old_budget_name(
    tmp_path, monkeypatch
):
    # In the minute that is skipped below, a process would have told the store its service.
    monkeypatch.setattr("spanbrake.regulator.engine.budget_sync._SYNC_SECONDS", 0)
    store = f"sqlite:///{tmp_path}/ledger"
    spent = []
    for service, name in (("mail", "plan"), ("post", "monthly"), ("post", "plan")):
        with Application({"budgets": [PLAN | {"name": name}]}, store, service=service) as app:
            app.emit(CALL | {"user.id": "ann"})
            app.provider.force_flush()
            regulator = app.brake.regulator
            # A minute later, a changed budget looks at the history again.
            regulator.clock = lambda: time.time_ns() + 100 * 10**9
            regulator.worker.call(regulator.sweep, 60)  # The worker may be in a sweep of its own.
            spent.append(str(regulator.budgets(name, "ann")[0].spent))
    assert spent == ["0.1", "0.1", "0.3"]


def test_renamed_budget_keeps_its_spend_when_a_service_that_calls_no_model_starts_first(tmp_path):
    store = f"sqlite:///{tmp_path}/ledger"
    for budget in (PLAN, PLAN | {"name": "monthly"}):
        with Application({"budgets": [budget]}, store, service="web") as web:
            web.emit({"http.route": "/usage"})
            web.brake.regulator.budgets(budget["name"], "ann")
        with Application({"budgets": [budget]}, store, service="worker") as worker:
            worker.emit(CALL | {"user.id": "ann"}, times=3)
            [state] = worker.brake.regulator.budgets(budget["name"], "ann")
    assert str(state.spent) == "0.6"
