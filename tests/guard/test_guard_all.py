"""`guard_all` on every library. CI also runs this file beside older versions of them."""

import gc
import importlib.metadata
import os
import subprocess
import sys
import threading
from decimal import Decimal

import openai
import pytest
from rig.clients import LIBRARIES
from rig.guarded import CONFIG, Bench, capped, usd
from rig.model import Reply, Tool
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard, guard_all, guarded_call
from spanbrake.regulator import Regulator

every_form = pytest.mark.parametrize(
    ("library", "is_async", "stream"),
    [
        (name, a, s)
        for name, kind in LIBRARIES.items()
        for a in {False, kind.has_async}
        for s in (False, True)
    ],
    indirect=["library"],
)


def guarding(regulator):
    return guard_all(regulator, session="s", user="u")


@every_form
def test_client_made_before_is_charged_at_the_providers_figures(bench, library, is_async, stream):
    client = library.client(is_async)
    bench.model.script(Reply("Hi there, friend.", input_tokens=1000, cache_read_tokens=600, output_tokens=50))
    with guarding(bench.regulator):
        assert "Hi there" in str(library.ask(client, stream=stream))
    assert bench.money == usd("0.0096")  # 400 at $10, 600 at $1 and 50 at $100 a million
    assert [bench.session[name] for name in ("llm_calls", "turns")] == [1, 1]


@every_form
def test_refusal_is_a_brake_error_and_is_never_retried(model, library, is_async, stream):
    regulator, checks = Regulator(capped(usd="0.005")), []
    check = regulator.check
    regulator.check = lambda request: checks.append(request) or check(request)
    with guarding(regulator), pytest.raises(BrakeError, match="cost_cap_reached"):
        library.ask(library.client(is_async), stream=stream)
    assert (len(checks), model.requests) == (1, [])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_loop_is_stopped(bench, library, stream):
    client, messages = library.client(), [library.user("Find it.")]
    bench.model.script(lambda _: Reply(tools=[Tool("search")]))

    def run():
        for _ in range(30):
            library.call_tool(client, messages, stream)

    with guarding(bench.regulator), pytest.raises(BrakeError, match="repeated_tool_call_loop"):
        run()
    assert (bench.session["turns"], bench.session["llm_calls"]) == (1, len(bench.model.requests))


def test_degraded_and_truncated_requests_reach_the_provider(model, library):
    with guarding(Regulator(capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"}))):
        library.ask(library.client())
    talk = [library.user("old " * 2000), library.answer("Yes."), library.user("New")]
    with guarding(Regulator(capped(tokens=1000, on_exceed="truncate"))):
        library.ask(library.client(), talk)
    degraded, truncated = model.requests
    assert (degraded.model, truncated.messages, len(talk)) == ("small", talk[2:], 3)


def test_request_that_the_provider_refuses_costs_nothing(bench, library):
    bench.model.script(lambda _: Reply(status=403))
    with guarding(bench.regulator), pytest.raises(Exception, match="scripted error"):
        library.ask(library.client())
    assert bench.money == usd("0")


def test_stream_that_is_dropped_is_charged_for_what_came(bench, library):
    hold = threading.Event()
    bench.model.script(Reply("A long answer that is left.", hold=hold))
    with guarding(bench.regulator):
        events = iter(library._send(client := library.client(), [library.user("Hi")], True, "big", 100))
        next(events)
    assert bench.cap.reserved > Decimal("0.01")
    del events, client
    gc.collect()
    wait_for(lambda: bench.cap.reserved == 0)
    hold.set()
    assert 0 < bench.cap.spent < Decimal("0.01")


def test_call_inside_guarded_call_is_charged_once(bench, library):
    with guarding(bench.regulator):
        with guarded_call(bench.regulator, "big", input_tokens=100, session="s", user="u") as call:
            library.ask(library.client())
            call.record(100, 20)
        assert bench.money == usd("0.003")
        library.ask(library.client())
    assert bench.money == usd("0.006")


@pytest.mark.parametrize("stream", [False, True])
def test_own_guard_of_a_client_goes_before_that_of_the_process(bench, library, stream):
    plain, other = library.client(), Regulator(CONFIG)
    own = guard(guard(plain, other), bench.regulator, session="s", user="u")
    with guarding(other):
        library.ask(own, stream=stream)
    assert (type(own), bench.money, other.sessions()) == (type(plain), usd("0.003"), [])
    del own
    gc.collect()
    library.ask(plain)
    assert bench.money == usd("0.003")


def test_removing_undoes_it_and_a_second_guard_replaces_the_first(model, library):
    first, second, client = Regulator(CONFIG), Regulator(CONFIG), library.client()
    replaced, standing = guarding(first), guarding(second)
    replaced.remove()
    library.ask(client)
    standing.remove()
    library.ask(client)
    assert (first.sessions(), Bench(model, second).money, len(model.requests)) == ([], usd("0.003"), 2)


def test_library_that_is_imported_later_is_guarded(model):
    program = """
import sys
from spanbrake.guard import guard_all
from spanbrake.regulator import Regulator

guard_all(brake := Regulator(), session="s")
assert not {"openai", "anthropic", "botocore", "google.genai", "litellm"} & set(sys.modules)
from openai import OpenAI
OpenAI().chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
print(brake.session("s")["llm_calls"])
"""
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | model.env, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_version_that_cannot_be_guarded_is_an_error_unless_it_is_skipped(bench, provider_env, monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "0.28.1" if name == "openai" else version(name)
    )
    with pytest.raises(RuntimeError, match=r'openai \(0.28.1 is older.*skip=\["openai"\]'):
        guard_all(bench.regulator)
    with guard_all(bench.regulator, skip=["openai"]):
        LIBRARIES["Chat"].ask(openai.OpenAI())
    assert bench.regulator.sessions() == []
    with pytest.raises(ValueError, match="skip takes"):
        guard_all(bench.regulator, skip=["opnai"])


def test_library_that_has_lost_its_hook_is_an_error(bench):
    program = """
from google.genai._api_client import BaseApiClient
from spanbrake.guard import guard_all
from spanbrake.regulator import Regulator

del BaseApiClient._request_once
guard_all(Regulator())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "cannot guard the installed version of google-genai (_request_once)" in done.stderr


def test_refusal_is_found_inside_any_wrapper():
    with pytest.raises(BrakeError) as caught, guarded_call(Regulator(capped(usd=0)), "big", input_tokens=1):
        pass
    refusal, caused, holding, looped = caught.value, RuntimeError(), RuntimeError(), RuntimeError()
    caused.__cause__, holding.original_exception, looped.__context__ = refusal, refusal, looped
    wrappers = (refusal, caused, holding, ValueError("failed", refusal), ExceptionGroup("", [looped, caused]))
    assert [BrakeError.find(error) for error in wrappers] == [refusal] * 5
    assert (BrakeError.find(looped), BrakeError.find(None)) == (None, None)


def test_outer_guarded_call_still_accounts_for_its_request_after_an_inner_one(bench, provider_env):
    chat, block = LIBRARIES["Chat"], {"input_tokens": 100, "max_output_tokens": 20, "user": "u"}
    with guarding(bench.regulator), guarded_call(bench.regulator, "big", **block) as outer:
        with guarded_call(bench.regulator, "big", **block) as inner:
            chat.ask(chat.client())
            inner.record(100, 20)
        chat.ask(chat.client())
        outer.record(100, 20)
    assert bench.money == usd("0.006")
