"""A guarded program that ends during an outage leaves its spend for the next one to deliver."""

import shutil
import signal
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest
from rig.guarded import CONFIG, capped, served
from rig.ledger import Clock
from rig.programs import free_port, wait_for
from rig.valkey import Valkey
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar
from spanbrake.guard import BrakeError, SidecarClient, guarded_call
from spanbrake.guard.backlog import Backlog
from spanbrake.guard.brake import UnreachableError
from spanbrake.regulator import Regulator
from spanbrake.regulator.stores import buffered
from spanbrake.regulator.stores.durable import DurableStore
from starlette.responses import Response

SAMPLE = Path(__file__).parents[1] / "data" / "formats" / "settlements-1.journal"
PROGRAM = f"""
import sys
from spanbrake.guard import guarded_call
from spanbrake.regulator import Regulator

brake = sys.argv[1] if sys.argv[1].startswith("http") else Regulator({CONFIG!r}, sys.argv[1])
print("ready", flush=True)
sys.stdin.readline()
for _ in range(2):
    with guarded_call(brake, "big", messages=["A secret plan"], max_output_tokens=20, session="s") as call:
        call.record(100, 20)
sys.stdin.readline()
"""


def start(brake, source=PROGRAM):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = subprocess.Popen([sys.executable, "-c", source, brake], text=True, **pipes)
    assert program.stdout.readline() == "ready\n"
    return program


def saved(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*.journal"))


def spend(brake):
    with guarded_call(brake, "big", input_tokens=100, max_output_tokens=20, session="s") as call:
        call.record(100, 20)


@pytest.mark.parametrize("killed", [False, True])
def test_next_guard_delivers_it_before_its_own_first_check(state_directory, killed):
    url = f"http://127.0.0.1:{(port := free_port())}"
    program = start(url)
    if killed:
        print(file=program.stdin, flush=True)
        wait_for(lambda: saved(state_directory).count(b'"session":"s"') == 2)
        program.send_signal(signal.SIGKILL)
    assert killed != ("2 settlements wait in" in program.communicate("\n\n", timeout=60)[1])
    assert b"secret" not in saved(state_directory)
    with served(regulator := Regulator({**CONFIG, "budgets": [{"name": "cap", "calls": 2}]}), port):
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            spend(url)
        assert regulator.session("s")["cost_usd"] == "0.006"
        wait_for(lambda: not saved(state_directory))


def test_it_outlasts_a_second_program_that_meets_the_same_outage(state_directory):
    url = f"http://127.0.0.1:{(port := free_port())}"
    for _ in range(2):
        start(url).communicate("\n\n", timeout=60)
    with served(regulator := Regulator(CONFIG), port):
        spend(url)
        wait_for(lambda: regulator.session("s")["llm_calls"] == 5)


def test_store_outage_is_carried_in_the_same_way(tmp_path):
    with Valkey(tmp_path) as server:
        program = start(server.url)
        server.stop()
        program.communicate("\n\n", timeout=60)
        server.start()
        spend(regulator := Regulator(CONFIG, server.url))
        wait_for(lambda: regulator.session("s")["cost_usd"] == "0.009")
        regulator.close()


KILLED = f"""
import os, signal, sys
from spanbrake.guard import guarded_call, open_calls
from spanbrake.regulator import Regulator

open_calls._REWRITE_EVERY = 2
brake = sys.argv[1] if sys.argv[1].startswith("http") else Regulator({CONFIG!r}, sys.argv[1])
def call():
    asked = dict(input_tokens=100, max_output_tokens=50, attributes={{"api.key": "secret"}})
    return guarded_call(brake, "big", session="s", user="u", **asked)

with call():
    if not (child := os.fork()):
        sys.stdout.close()
        os._exit(0)
    os.waitpid(child, 0)
    for number in range(8):
        with call() as finished:
            finished.record(100, 20) if number % 2 else finished.release()
    print("ready", flush=True)
    sys.stdin.readline()
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("sidecar", [False, True])
def test_call_under_way_when_its_process_is_killed_is_charged_an_estimate(tmp_path, state_directory, sidecar):
    store = f"sqlite:///{tmp_path}/ledger"
    with closing(Regulator(CONFIG, store)) as regulator, served(regulator) as url:
        program = start(url if sidecar else store, KILLED)
        with closing(Regulator(CONFIG, store)) as meanwhile:
            spend(meanwhile)
        assert regulator.session("s")["estimated_usd"] == "0"
        program.communicate("\n", timeout=60)
        assert b"secret" not in saved(tmp_path) + saved(state_directory)
        spend(url if sidecar else regulator)
        # Six calls cost $0.003 each. The estimate is 100 tokens at $10 and 50 at $100 a million.
        wait_for(lambda: regulator.session("s")["estimated_usd"] == "0.006", 10)
        assert (regulator.session("s")["cost_usd"], regulator.budgets()[0].reserved) == ("0.018", 0)


PER_SERVICE = CONFIG | {"budgets": [*CONFIG["budgets"], {"name": "services", "per": "service", "usd": 1}]}
KILLED_BEFORE_A_COMMIT = f"""
import os, sys
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import guarded_call

brake = RegulatorSpanProcessor({PER_SERVICE!r} | {{"store": sys.argv[1]}})
provider = TracerProvider(resource=Resource({{"service.name": "shop"}}))
provider.add_span_processor(brake)
provider.get_tracer("shop").start_span("start").end()
def call(session="s"):
    return guarded_call(brake, "big", input_tokens=100, max_output_tokens=50, session=session, user="u")

with call() as first:
    first.record(100, 20)
brake.force_flush()
brake.regulator.flush = lambda: None
with call() as settled:
    settled.record(100, 20)
with call("new"):
    print("ready", flush=True)
    os._exit(0)
"""


def test_processor_that_is_killed_before_its_commit_leaves_no_money_held(tmp_path):
    store = f"sqlite:///{tmp_path}/ledger"
    start(store, KILLED_BEFORE_A_COMMIT).communicate(timeout=60)
    with closing(Regulator(PER_SERVICE, store)) as regulator:
        spend(regulator)
        wait_for(lambda: (regulator.session("new") or {}).get("estimated_usd") == "0.006", 10)
        assert (regulator.session("s")["cost_usd"], regulator.budgets()[0].reserved) == ("0.009", 0)
        [shop] = regulator.budgets("services", "shop")
        assert (shop.spent, shop.reserved) == (Decimal("0.015"), 0)


def test_reservation_is_released_though_its_batch_had_to_be_run_again_from_the_journal(tmp_path, monkeypatch):
    with closing(RegulatorSpanProcessor(CONFIG, f"sqlite:///{tmp_path}/ledger").regulator) as regulator:
        spend(regulator)
        regulator.flush()
        monkeypatch.setattr(buffered, "MAX_JOB_BYTES", 0)
        monkeypatch.setattr(DurableStore, "commit", lambda *_: None)  # As on a conflict.
        with guarded_call(regulator, "big", input_tokens=100, max_output_tokens=20, session="s") as call:
            call.release()
        assert (regulator.budgets()[0].spent, regulator.budgets()[0].reserved) == (Decimal("0.003"), 0)


def test_killed_call_keeps_its_owner_after_its_reservation_is_forgotten():
    budgets = [{"name": "plan", "per": "tenant.id", "usd": 1}]
    with served(regulator := Regulator({**CONFIG, "budgets": budgets}, clock=(clock := Clock()))) as url:
        start(url, KILLED.replace('"api.key": "secret"', '"tenant.id": "acme"')).communicate("\n", timeout=60)
        clock.advance(86400)
        regulator.sweep()
        spend(url)
        wait_for(lambda: regulator.budgets("plan", "acme")[0].estimated == Decimal("0.006"), 10)


def test_guard_with_a_wrong_token_leaves_what_others_saved(state_directory):
    url = f"http://127.0.0.1:{(port := free_port())}"
    start(url).communicate("\n\n", timeout=60)
    token = {"SPANBRAKE_TOKEN": "the-token-of-this-test"}
    with Sidecar(CONFIG, "memory", http=f"127.0.0.1:{port}", environment=token) as sidecar:
        assert "2 settlements wait in" in start(url).communicate("\n\n", timeout=60)[1]
        spend(SidecarClient(url, token=token["SPANBRAKE_TOKEN"]))
        wait_for(lambda: sidecar.regulator.session("s")["cost_usd"] == "0.009", 10)


@pytest.mark.parametrize("status", [403, 404])
def test_guard_that_another_server_turns_away_leaves_what_others_saved(status):
    url = f"http://127.0.0.1:{(port := free_port())}"
    start(url).communicate("\n\n", timeout=60)
    with served(regulator := Regulator(CONFIG), port, lambda _: Response(status_code=status)):
        start(url).communicate("\n\n", timeout=60)
    with served(regulator, port):
        spend(url)
        wait_for(lambda: regulator.session("s")["cost_usd"] == "0.009", 10)


def test_program_that_ends_with_no_call_under_way_leaves_no_file(state_directory):
    with served(Regulator(CONFIG)) as url:
        start(url).communicate("\n\n", timeout=60)
    assert list(state_directory.rglob("*.journal")) == []


def test_guard_works_quietly_where_it_can_write_no_file(state_directory, monkeypatch, caplog):
    (state_directory / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(state_directory / "file"))
    with served(regulator := Regulator(CONFIG | {"budgets": [{"name": "cap", "usd": 1}]})) as url:
        spend(url)
    assert (regulator.session("s")["cost_usd"], caplog.text) == ("0.003", "")


def test_settlement_that_arrived_unanswered_counts_once_after_its_reservation_is_forgotten(monkeypatch):
    regulator, settle, tries = Regulator(capped(usd=1), clock=(clock := Clock())), Regulator.settle, []

    def unanswered_at_first(self, *arguments):
        tries.append(None)
        decision = settle(self, *arguments)
        if len(tries) == 1:
            clock.advance(86400)
            regulator.sweep()
            raise UnreachableError("timed out")
        return decision

    monkeypatch.setattr(Regulator, "settle", unanswered_at_first)
    spend(regulator)
    spend(regulator)
    assert (len(tries), regulator.session("s")["llm_calls"]) == (3, 2)


def test_sample_of_format_1_is_delivered_past_a_line_that_was_cut_short():
    with served(regulator := Regulator(CONFIG)) as url:
        (folder := SidecarClient(url).journals).mkdir(parents=True)
        shutil.copy(SAMPLE, folder)
        with (folder / SAMPLE.name).open("ab") as file:
            file.write(b'\n[null,"cut sh')
        spend(url)
        wait_for(lambda: regulator.session("s")["cost_usd"] == "0.009")


def test_exit_log_counts_one_settlement_in_the_singular(caplog):
    backlog = Backlog()
    backlog._waiting.append(None)
    backlog.report_at_exit()
    assert "so 1 settlement is lost" in caplog.text
