"""However a call ends, its reservation goes and what it may have used is charged."""

import asyncio
import gc
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from decimal import Decimal

import anthropic
import boto3
import httpx2
import openai
import pytest
from botocore.config import Config as BotoConfig
from botocore.exceptions import ConnectionClosedError, EventStreamError
from rig.clients import LIBRARIES
from rig.guarded import APIS, CONFIG, Bench, ask, capped, heard, usd
from rig.model import Reply
from rig.programs import free_port, wait_for
from spanbrake.guard import BrakeError, guard, guard_all, guarded_call
from spanbrake.guard.lifecycle import CheckedCall
from spanbrake.guard.unanswered import UnansweredCalls
from spanbrake.regulator import Cost, Regulator, Usage

# openai 2 leaves an error in the middle of a stream as it is.
CUT_OFF = (openai.APIConnectionError, anthropic.APIConnectionError, httpx2.RemoteProtocolError)
both = pytest.mark.parametrize("is_async", [False, True])
each_api = pytest.mark.parametrize("api", APIS)


@pytest.fixture
def hold():
    event = threading.Event()
    yield event
    event.set()


def assert_guessed(bench, at_least="0.00001", at_most="0.0112"):
    wait_for(lambda: bench.cap.reserved == 0)
    assert Decimal(at_least) <= bench.cap.estimated == bench.cap.spent <= Decimal(at_most)


def assert_input_is_charged(bench):
    wait_for(lambda: bench.cap.reserved == 0)
    assert Decimal("0.00001") <= bench.cap.spent <= Decimal("0.0112")


def assert_stream_is_guessed(bench, api, at_most="0.0112"):
    """Claude's stream begins with its input count, so only its output is an estimate."""
    wait_for(lambda: bench.cap.reserved == 0)
    assert 0 < bench.cap.estimated <= bench.cap.spent <= Decimal(at_most)
    assert (bench.cap.spent > bench.cap.estimated) == (api == "messages")


@each_api
@both
@pytest.mark.parametrize("status", [400, 429, 500])
def test_request_that_the_provider_refuses_costs_nothing(bench, api, is_async, status):
    bench.model.script(lambda _: Reply(status=status))
    with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match="scripted error"):
        heard(bench.client(api, is_async, max_retries=1), api, stream=is_async)
    assert bench.money == usd("0")


@each_api
def test_retried_call_is_charged_for_the_attempt_that_worked(bench, api):
    bench.model.script(Reply(status=429), Reply(status=500), "Hi")
    ask(bench.client(api), api)
    assert (bench.money, bench.session["llm_calls"], bench.session["turns"]) == (usd("0.003"), 1, 1)


@each_api
@both
def test_request_that_never_connects_costs_nothing(bench, api, is_async):
    with pytest.raises(CUT_OFF):
        heard(bench.client(api, is_async, base_url=f"http://127.0.0.1:{free_port()}", max_retries=0), api)
    assert bench.money == usd("0")


@each_api
@both
@pytest.mark.parametrize("ending", ["timeout", "hang up"])
def test_request_with_no_answer_is_charged_its_worst_case(bench, hold, api, is_async, ending):
    bench.model.script(Reply("Hi", hold=hold) if ending == "timeout" else Reply("Hi", hang_up=True))
    with pytest.raises(CUT_OFF):
        heard(bench.client(api, is_async, timeout=httpx2.Timeout(60, read=0.05), max_retries=0), api)
    wait_for(lambda: bench.model.requests)
    assert_guessed(bench, at_least="0.01")  # The limit of 100 tokens at $100 a million


def last(monkeypatch, seconds):
    """Each call ends so long after its start."""
    monkeypatch.setattr(CheckedCall, "_end", lambda call: call._start + int(seconds * 10**9))


@pytest.mark.parametrize("failure", [Reply(status=504), Reply("Hi", hang_up=True)])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("seconds", "charged"), [(0.2, 3), (0.3, 6)])
def test_model_that_keeps_failing_at_once_is_charged_only_for_the_first_three_calls(
    bench, monkeypatch, failure, stream, seconds, charged
):
    last(monkeypatch, seconds)
    estimates = [0]
    for session in range(6):
        bench.model.script(failure)
        client = guard(bench.client("chat", max_retries=0), bench.regulator, session=session, user="u")
        with pytest.raises((openai.InternalServerError, *CUT_OFF)):
            heard(client, "chat", stream=stream)
        estimates.append(bench.cap.estimated)
    broke_midway = stream and failure.hang_up  # The model had begun to answer.
    assert (len(set(estimates)) - 1, bench.cap.reserved) == (6 if broke_midway else charged, 0)


def test_outage_is_one_models_and_ends_after_a_quiet_minute():
    calls, second = UnansweredCalls(), 10**9
    failures = [("a", 100), ("a", 150), ("a", 200), ("b", 201), ("a", 250), ("a", 311)]
    outages = [calls.is_outage(model, "504", at * second, at * second) for model, at in failures]
    assert outages == [False, False, False, False, True, False]


def test_caller_who_keeps_giving_up_at_once_is_no_outage():
    calls = UnansweredCalls()
    assert not any(calls.is_outage("a", error, 1, 2) for error in ("ReadTimeout", "") * 5)


def test_model_that_keeps_timing_out_is_estimated_by_the_answers_that_follow(bench, monkeypatch):
    last(monkeypatch, 60)
    client, estimates = bench.client("chat", max_retries=0), []
    for answer in (None, None, 100, None, 300, None, 10, 10, None):
        bench.model.script(Reply(f"Of {answer}.", output_tokens=answer) if answer else Reply(status=504))
        before = bench.cap.estimated
        with suppress(openai.InternalServerError):
            ask(client, "chat", model="small", limit=4000)
        estimates += [] if answer else [round(bench.cap.estimated - before, 3)]
    # At $10 a million: the limit twice, four times 100 and 300, and the limit once the model had recovered.
    assert estimates == [Decimal(each) for each in ("0.04", "0.04", "0.004", "0.012", "0.04")]


def test_new_session_is_estimated_by_the_answers_that_followed_its_models_timeouts_in_others(bench):
    estimates = []
    for session, failing in enumerate(("small", "small", "big")):
        client = guard(bench.client("chat", max_retries=0), bench.regulator, session=session, user="u")
        bench.model.script(Reply(status=504), Reply("Hi", output_tokens=100))
        before = bench.cap.estimated
        with pytest.raises(openai.InternalServerError):
            ask(client, "chat", model=failing, limit=4000)
        ask(client, "chat", model="dime")
        estimates.append(round(bench.cap.estimated - before, 3))
    # The limit at $10 a million, four times the fallback's answer, and another model's limit at $100.
    assert estimates == [Decimal(each) for each in ("0.04", "0.004", "0.4")]


def test_answers_that_followed_a_models_timeouts_are_forgotten_after_ten_minutes():
    calls, timeout = UnansweredCalls(), Cost("a", error="ReadTimeout", guess=Usage(10, 4000))
    calls.adjust("first", "a", None, timeout, 0)
    calls.adjust("first", "b", None, Cost("b", Usage(10, 100)), 0)
    later = [calls.adjust(str(at), "a", None, timeout, at * 10**9) for at in (599, 601)]
    assert [cost.guess.output_tokens for cost in later] == [400, 4000]


def test_answer_to_another_prompt_does_not_lower_the_estimate_of_a_timeout(bench):
    client = bench.client("chat", max_retries=0)
    for question, status in (("Write a book.", 504), ("Is it safe?", 200), ("Write a book.", 504)):
        bench.model.script(Reply("Yes.", output_tokens=1) if status == 200 else Reply(status=status))
        with suppress(openai.InternalServerError):
            messages = [{"role": "user", "content": question}]
            client.chat.completions.create(model="small", messages=messages, max_tokens=4000)
    assert round(bench.cap.estimated, 3) == Decimal("0.08")  # The limit twice, at $10 a million


@pytest.mark.parametrize(("seconds", "estimate"), [(0, "0.2"), (3, "0.601"), (60, "0.9")])
def test_request_that_the_provider_drops_is_charged_by_its_time(bench, monkeypatch, seconds, estimate):
    last(monkeypatch, seconds)
    bench.model.script(Reply("Hi", hang_up=True))
    with pytest.raises(CUT_OFF):
        ask(bench.client("chat", max_retries=0), "chat", model="dime", limit=900)
    assert bench.money == usd(estimate)


@pytest.mark.usefixtures("provider_env")
@pytest.mark.parametrize("name", ["Converse", "Invoke"])
@pytest.mark.parametrize(
    ("failure", "guesses"), [(Reply("Hi", hang_up=True), 1), (Reply(status=504), 1), (Reply(status=503), 0)]
)
def test_attempt_that_botocore_retries_is_charged_if_it_may_have_been_billed(bench, name, failure, guesses):
    bench.model.script(failure, "Hi")
    LIBRARIES[name].ask(guard(LIBRARIES[name].client(), bench.regulator, session="s", user="u"))
    # Each guess is the limit of 100 tokens at $100 a million, and a short prompt.
    wait_for(lambda: bench.cap.estimated // Decimal("0.01") == guesses, 10)
    assert (bench.cap.spent - bench.cap.estimated, bench.cap.reserved) == usd("0.003")


@pytest.mark.usefixtures("provider_env")
def test_last_attempt_of_botocore_is_charged_once(bench):
    bench.model.script(lambda _: Reply("Hi", hang_up=True))
    client = boto3.client("bedrock-runtime", config=BotoConfig(retries={"total_max_attempts": 2}))
    with guard_all(bench.regulator, session="s", user="u"), pytest.raises(ConnectionClosedError):
        LIBRARIES["Converse"].ask(client)
    wait_for(lambda: bench.cap.estimated > Decimal("0.02"), 10)
    assert (bench.session["llm_calls"], bench.cap.reserved) == (2, 0)


@pytest.mark.usefixtures("provider_env")
@pytest.mark.parametrize("name", ["Converse", "Invoke"])
@pytest.mark.parametrize("on_exceed", ["halt", "truncate"])
def test_retry_of_botocore_that_does_not_fit_the_cap_is_not_sent(model, name, on_exceed):
    # Each lost attempt is charged a little over $0.01, so a second does not fit as it stands.
    bench = Bench(model, Regulator(capped(usd="0.019", on_exceed=on_exceed)))
    model.script(lambda _: Reply("Hi", hang_up=True))
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        LIBRARIES[name].ask(guard(LIBRARIES[name].client(), bench.regulator, session="s", user="u"))
    assert len(model.requests) == 1
    assert_guessed(bench, at_least="0.01")


@pytest.mark.usefixtures("provider_env")
def test_degraded_request_that_botocore_retries_stays_with_the_cheaper_model(model):
    config = capped(usd="0.005", on_exceed="degrade_model", degrade_to={"big": "small"})
    bench = Bench(model, Regulator(config))
    model.script(Reply("Hi", hang_up=True), "Hi")
    LIBRARIES["Converse"].ask(guard(LIBRARIES["Converse"].client(), bench.regulator, session="s", user="u"))
    assert (len(model.requests), list(bench.session["models"])) == (2, ["small"])
    assert (bench.cap.spent - bench.cap.estimated, bench.cap.reserved) == usd("0.0003")


def test_time_limit_of_a_task_queue_is_not_taken_for_free(bench):
    class SoftTimeLimitExceeded(Exception):
        """Celery raises this from a signal handler, wherever the task is."""

    with (
        pytest.raises(SoftTimeLimitExceeded),
        guarded_call(bench.regulator, "big", input_tokens=9, max_output_tokens=100, session="s", user="u"),
    ):
        raise SoftTimeLimitExceeded
    assert_guessed(bench, at_least="0.01")


def test_gateway_timeout_is_not_taken_for_free(bench):
    bench.model.script(Reply(status=504))
    with pytest.raises(openai.InternalServerError):
        ask(bench.client("chat", max_retries=0), "chat")
    assert_guessed(bench, at_least="0.01")


@each_api
@both
def test_stream_that_breaks_is_charged_for_what_came(bench, api, is_async):
    bench.model.script(Reply("A long answer that is cut.", hang_up=True))
    with pytest.raises(CUT_OFF):
        heard(bench.client(api, is_async), api, stream=True)
    assert_stream_is_guessed(bench, api, at_most="0.002")


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"error": {"message": "overloaded"}}),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "overloaded"}}),
    ],
)
def test_error_inside_a_stream_reaches_the_caller_and_counts_as_a_failure(bench, api, event):
    reply = httpx2.Response(200, content=f"event: error\ndata: {json.dumps(event)}\n\n".encode())
    client = bench.client(api, http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: reply)))
    with pytest.raises((openai.APIError, anthropic.APIError), match="overloaded"):
        heard(client, api, stream=True)
    assert (bench.money, bench.session["error_steps"]) == (usd("0"), 1)


@pytest.mark.parametrize(
    ("api", "events"),
    [
        ("chat", [{"choices": [{"index": 0, "delta": {"content": "Hi"}}]}, {"error": {"message": "lost"}}]),
        (
            "messages",
            [
                {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}},
                {
                    "type": "content_block_delta",
                    "index": 0,
                    "delta": {"type": "text_delta", "text": "Hello there"},
                },
                {"type": "error", "error": {"type": "api_error", "message": "lost"}},
            ],
        ),
    ],
)
def test_stream_that_fails_once_the_model_has_begun_is_charged_an_estimate(bench, api, events):
    content = "".join(f"event: {each.get('type')}\ndata: {json.dumps(each)}\n\n" for each in events)
    reply = httpx2.Response(200, content=content.encode())
    client = bench.client(api, http_client=httpx2.Client(transport=httpx2.MockTransport(lambda _: reply)))
    with pytest.raises((openai.APIError, anthropic.APIError), match="lost"):
        heard(client, api, stream=True)
    assert_stream_is_guessed(bench, api, at_most="0.002")


@pytest.mark.usefixtures("provider_env")
def test_bedrock_stream_that_is_throttled_before_any_output_costs_nothing(bench):
    bench.model.script(Reply(stream_error="throttlingException"))
    client = guard(LIBRARIES["Converse"].client(), bench.regulator, session="s", user="u")
    reply = client.converse_stream(modelId="big", messages=[{"role": "user", "content": [{"text": "Hi"}]}])
    with pytest.raises(EventStreamError, match="throttlingException"):
        list(reply["stream"])
    assert (bench.money, bench.session["error_steps"]) == (usd("0"), 1)


@each_api
def test_stream_holds_its_reservation_until_it_is_closed(bench, hold, api):
    bench.model.script(Reply("A long answer that is left.", hold=hold))
    with ask(bench.client(api), api, stream=True) as stream:
        next(stream), next(stream), api == "messages" and next(stream)
        assert bench.cap.reserved > Decimal("0.01")
    assert bench.cap.reserved == 0
    assert_stream_is_guessed(bench, api, at_most="0.002")
    assert bench.session["error_steps"] == 0


@each_api
@pytest.mark.parametrize("read", [0, 2])
@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_stream_that_is_dropped_is_settled(bench, hold, api, read, in_a_cycle):
    bench.model.script(Reply("A long answer that is left.", hold=hold))
    holder = [ask(bench.client(api), api, stream=True)]
    for _ in range(read):
        next(holder[0])
    holder.append(holder if in_a_cycle else None)
    del holder
    gc.collect()
    assert_input_is_charged(bench)


def test_stream_collected_inside_the_engine_does_not_deadlock(bench, hold):
    bench.model.script(Reply("A long answer that is left.", hold=hold))
    holder = [ask(bench.client("chat"), "chat", stream=True)]
    next(holder[0])
    holder.append(holder)
    clock, gc_was_on = bench.regulator.clock, gc.isenabled()
    gc.disable()
    try:
        del holder
        bench.regulator.clock = lambda: (gc.collect(), clock())[1]
        bench.regulator.decide("s")
    finally:
        bench.regulator.clock = clock
        gc.enable() if gc_was_on else None
    assert_guessed(bench)


@each_api
@pytest.mark.parametrize("ending", ["close", "drop", "cancel", "cancel plain"])
def test_async_call_that_is_left_is_settled(bench, hold, api, ending):
    bench.model.script(Reply("A long answer that is left.", hold=hold))

    async def leave():
        stream = await ask(bench.client(api, True), api, stream=ending != "cancel plain")
        await anext(stream)
        if ending == "close":
            await stream.close()
        elif ending == "cancel":
            async for _ in stream:
                pass

    async def main():
        task = asyncio.create_task(leave())
        if ending.startswith("cancel"):
            await asyncio.to_thread(wait_for, lambda: bench.model.requests)
            await asyncio.sleep(0.02)
            task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() or task.exception() is None

    asyncio.run(main())
    gc.collect()
    assert_input_is_charged(bench)
    assert bench.session["error_steps"] == 0


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_loop_runs_while_the_engine_is_busy_and_cancelling_then_leaks_nothing(bench, hold, api):
    check, waiting, admissions = bench.regulator.check, threading.Event(), []

    def slow_check(request):
        waiting.set()
        hold.wait(60)
        admissions.append(check(request))
        return admissions[0]

    async def main():
        task = asyncio.create_task(ask(bench.client(api, True), api))
        await asyncio.to_thread(waiting.wait, 60)
        task.cancel()
        await asyncio.wait([task])
        assert not admissions

    bench.regulator.check = slow_check
    asyncio.run(main())
    hold.set()
    wait_for(lambda: admissions and bench.cap.reserved == 0)
    assert (bool(admissions[0].reservation), bench.money, bench.model.requests) == (True, usd("0"), [])


def test_answer_reaches_the_caller_even_if_settling_fails(bench, caplog):
    bench.regulator.settle = lambda *_: 1 / 0
    assert ask(bench.client("chat"), "chat").choices[0].message.content == "Done."
    assert "could not be settled" in caplog.text


def test_stream_still_open_at_exit_is_settled(model, tmp_path):
    store = f"sqlite:///{tmp_path}/ledger.sqlite"
    program = f"""
import openai, threading
from spanbrake.guard import guard
from spanbrake.regulator import Regulator, Cost, Usage
assert threading.active_count() == 1
client = guard(openai.OpenAI(), Regulator({CONFIG}, {store!r}), session="s", user="u")
stream = client.responses.create(model="big", input="Hello", stream=True)
"""
    done = subprocess.run([sys.executable, "-c", program], env=os.environ | model.env, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_guessed(Bench(model, Regulator(CONFIG, store)))


def test_async_call_works_after_the_main_thread_has_ended():
    program = """
import asyncio, threading
from spanbrake.guard import guarded_call
from spanbrake.regulator import Regulator, Cost, Usage

async def main(regulator=Regulator()):
    threading.main_thread().join()
    async with guarded_call(regulator, "any", input_tokens=1, session="s") as call:
        call.record(usd="0.25")
    print(regulator.session("s")["cost_usd"])

threading.Thread(target=asyncio.run, args=[main()]).start()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("0.25\n", "")
