"""The processor in real processes: restarts, forks, exits and `opentelemetry-instrument`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from rig.application import CALL, Application
from rig.ledger import MIDDAY_ZONE
from rig.model import ScriptedModel
from spanbrake.regulator import Regulator

MONTHLY = {
    "budgets": [{"name": "monthly", "per": "user", "usd": "0.25", "window": "month", "timezone": MIDDAY_ZONE}]
}
ATTRIBUTES = CALL | {"session.id": "s", "user.id": "u"}
PRELUDE = f"""
import os, sys
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor

provider = TracerProvider(shutdown_on_exit=False)
brake = RegulatorSpanProcessor({MONTHLY})
provider.add_span_processor(brake)

def call(times=1):
    for _ in range(times):
        provider.get_tracer("t").start_span("chat", attributes={ATTRIBUTES}).end()
"""


def run(folder, program, *launcher, name="app.py", **env):
    (folder / name).write_text(program)
    command = [*launcher, sys.executable, folder / name]
    done = subprocess.run(
        command, env=os.environ | env, capture_output=True, text=True, timeout=120, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return done


def test_months_spend_survives_a_restart_and_other_programs_do_not_share_it(tmp_path, state_directory):
    program = PRELUDE + "print(brake.decide('new', user='u').kind); call(3)"
    printed = [run(tmp_path, program, name=name).stdout for name in ("app.py", "app.py", "other.py")]
    assert printed == ["continue\n", "circuit_break\n", "continue\n"]
    assert {path.stat().st_mode & 0o077 for path in (state_directory / "spanbrake").iterdir()} == {0}


def test_default_ledger_goes_by_the_service_name():
    with Application(MONTHLY, None) as app:
        app.emit(CALL | {"user.id": "u"}, "s", times=3)
    for service, stopped in (("shop", True), ("billing", False)):
        with Application(MONTHLY, None, service=service) as app:
            assert app.brake.decide("s").stops is stopped


@pytest.mark.parametrize(
    "workers",
    [
        "for _ in range(4):\n    if not os.fork(): call(10); sys.exit()\nfor _ in range(4): os.wait()",
        "import multiprocessing as m\n"
        "ps = [m.get_context('fork').Process(target=call, args=(10,)) for _ in range(4)]\n"
        "[p.start() for p in ps]; [p.join() for p in ps]",
    ],
    ids=["fork", "multiprocessing"],
)
def test_forked_workers_are_counted_once_and_flushed_at_exit(tmp_path, workers):
    store = f"sqlite:///{tmp_path}/ledger"
    run(tmp_path, f"{PRELUDE}call(5)\n{workers}\ncall(5)", SPANBRAKE_STORE=store)
    regulator = Regulator(MONTHLY, store)
    assert (regulator.session("s")["llm_calls"], regulator.budgets()[0].spent) == (50, 5)


def test_state_directory_that_cannot_be_written_means_a_private_temporary_ledger(tmp_path):
    (tmp_path / "a-file").touch()
    (temporary := tmp_path / "tmp").mkdir()
    folder = temporary / f"spanbrake-{os.getuid()}"
    program = (
        PRELUDE
        + f"""
import pathlib
os.umask(0)
call(2)
print(brake.decide('s').kind, brake.force_flush())
print([path for path in pathlib.Path({str(temporary)!r}).rglob('*') if path.stat().st_mode & 0o077])
"""
    )
    env = {"XDG_STATE_HOME": str(tmp_path / "a-file" / "state"), "TMPDIR": str(temporary)}
    first, second = (run(tmp_path, program, **env) for _ in range(2))
    # Twenty cents are within the cap of twenty-five, and forty are not.
    assert (first.stdout, second.stdout) == ("continue True\n[]\n", "circuit_break True\n[]\n")
    assert f"Spend is kept in {folder}" in first.stderr
    assert "Traceback" not in first.stderr


def test_import_starts_no_thread_writes_no_file_and_loads_no_server(tmp_path, state_directory):
    program = (
        "import sys, threading, spanbrake.guard\nfrom spanbrake.collector import RegulatorSpanProcessor\n"
        "print(threading.active_count(), {'grpc', 'starlette', 'uvicorn', 'redis'} & set(sys.modules))"
    )
    assert (run(tmp_path, program).stdout, list(state_directory.iterdir())) == ("1 set()\n", [])


@pytest.fixture
def instrument(tmp_path):
    """Runs a program under `opentelemetry-instrument`, with environment variables alone."""

    def launch(program, config=MONTHLY, **env):
        (tmp_path / "spanbrake.yaml").write_text(json.dumps(config))
        exporters = {
            "OTEL_TRACES_EXPORTER": "console",
            "OTEL_METRICS_EXPORTER": "none",
            "OTEL_LOGS_EXPORTER": "none",
        }
        calls = f"""
from opentelemetry import trace
for _ in range(20):
    trace.get_tracer("t").start_span("chat", attributes={ATTRIBUTES}).end()
"""
        launcher = Path(sys.executable).with_name("opentelemetry-instrument")
        return run(
            tmp_path,
            program.replace("CALLS", calls),
            launcher,
            SPANBRAKE_CONFIG="spanbrake.yaml",
            **exporters,
            **env,
        )

    return launch


def test_zero_code_installs_the_processor_and_the_sampler(instrument):
    program = "CALLS\nfrom spanbrake.collector import installed_processor\n"
    program += "print('spent', installed_processor().regulator.session('s')['cost_usd'])"
    printed = instrument(program, OTEL_TRACES_SAMPLER="spanbrake", OTEL_TRACES_SAMPLER_ARG="0").stdout
    assert "spent 2\n" in printed
    assert (printed.count('"spanbrake.decision.suggestion"'), printed.count('"name": "chat"')) == (1, 0)


GUARDED = """
from openai import OpenAI
from spanbrake.guard import BrakeError
try:
    OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
    print("sent")
except BrakeError:
    print("refused")
"""


@pytest.mark.parametrize(
    ("first", "outcome"),
    [("", "refused"), ("from spanbrake.collector import RegulatorSpanProcessor as P; brake = P({})", "sent")],
)
def test_zero_code_guards_every_client_with_the_processor_in_use(instrument, first, outcome):
    with ScriptedModel() as model:
        done = instrument(
            first + GUARDED, {"budgets": [{"name": "cap", "usd": 0}]}, SPANBRAKE_GUARD="true", **model.env
        )
    assert (outcome in done.stdout.split(), len(model.requests)) == (True, outcome == "sent")


CONVERSATION = """
from anthropic import Anthropic
talk = [{"role": role, "content": "Hi"} for role in ("user", "assistant", "user")]
Anthropic().messages.create(model="claude-haiku-4-5", max_tokens=10, messages=talk)
"""


def test_zero_code_guard_marks_prompts_for_the_cache_when_asked(instrument):
    with ScriptedModel() as model:
        instrument(CONVERSATION, SPANBRAKE_GUARD="true", SPANBRAKE_CACHE_PROMPTS="true", **model.env)
    assert ["cache_control" in str(message) for message in model.requests[0].messages] == [True, False, True]


def test_zero_code_program_does_not_start_without_the_guard_that_it_asked_for(instrument):
    with pytest.raises(AssertionError, match="spanbrake cannot guard this program"):
        instrument("print('running')", {"budgets": "many"}, SPANBRAKE_GUARD="true")


def test_processor_added_by_hand_replaces_the_automatic_one(instrument):
    program = (
        "from opentelemetry import trace\nfrom spanbrake.collector import RegulatorSpanProcessor\n"
        "trace.get_tracer_provider().add_span_processor(RegulatorSpanProcessor(store='memory'))\nCALLS"
    )
    assert instrument(program).stdout.count('"spanbrake.decision.suggestion"') == 1


def test_bad_config_under_zero_code_is_named_and_the_program_runs(instrument):
    done = instrument("CALLS", {"budgetz": []})
    assert (
        'spanbrake is not running: spanbrake.yaml: budgetz: unknown key; did you mean "budgets"?'
        in done.stderr
    )
    assert done.stdout.count('"name": "chat"') == 20


@pytest.mark.parametrize(
    ("workers", "calls"),
    [
        ("with multiprocessing.get_context('fork').Pool(4) as pool: pool.map(call, [1] * 8, 1)", 8),
        ("for _ in range(5): forked(call)", 5),
        ("forked(lambda: (call(3), os.kill(os.getpid(), signal.SIGTERM), signal.pause()))", 3),
        ("forked(lambda: (call(3), os.kill(os.getpid(), signal.SIGKILL), signal.pause()))", 3),
    ],
    ids=["pool", "fork for each job", "SIGTERM", "SIGKILL"],
)
def test_worker_that_ends_with_no_exit_hook_loses_no_spend(tmp_path, workers, calls):
    store = f"sqlite:///{tmp_path}/ledger"
    forking = """
import multiprocessing, signal
def forked(work):
    if not os.fork():
        work(), os._exit(0)
    os.wait()
"""
    run(tmp_path, f"{PRELUDE}{forking}call()\n{workers}\nos._exit(0)", SPANBRAKE_STORE=store)
    assert Regulator(None, store).session("s")["llm_calls"] == calls + 1
    assert Regulator(MONTHLY, store).budgets()[0].requests == calls + 1


def test_signal_handler_that_shuts_down_in_the_middle_of_a_span_does_not_hang(tmp_path):
    store = f"sqlite:///{tmp_path}/ledger"
    interrupted = """
import signal
signal.signal(signal.SIGTERM, lambda *_: (provider.shutdown(), sys.exit()))
call(2)
write = os.write
os.write = lambda *given: (write(*given), signal.raise_signal(signal.SIGTERM))
call()
"""
    assert run(tmp_path, PRELUDE + interrupted, SPANBRAKE_STORE=store).stderr == ""
    assert Regulator(None, store).session("s")["llm_calls"] == 3


def test_span_that_a_finaliser_ends_as_the_interpreter_exits_does_not_hang(tmp_path):
    ended_last = f"""
class Stream:
    span = provider.get_tracer("t").start_span("chat", attributes={ATTRIBUTES})
    def __del__(self, write=os.write):
        self.span.end()
        write(1, b"ended")
stream = Stream()
"""
    assert run(tmp_path, PRELUDE + ended_last, SPANBRAKE_STORE="memory").stdout == "ended"
