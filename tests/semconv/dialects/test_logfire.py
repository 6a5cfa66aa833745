"""Logfire's spans of model calls, and what its scrubbing leaves of any span."""

import pytest
from rig.telemetry import CHAT, START, TRACE, chat, read, said, span
from spanbrake.regulator import CallRequest, Regulator
from spanbrake.regulator.events import Cost, Usage
from spanbrake.semconv import Reader

REQUEST = chat([said("user", "Hi")]) | {"request_data": '{"model":"gpt-4o"}', "session.id": "s"}
USAGE = {"gen_ai.usage.input_tokens": 40_000, "gen_ai.response.id": "r-1"}
SECOND = 10**9


def test_stream_is_one_call_however_late_it_is_logged():
    """Anthropic's client has a span of its own, which is over before Logfire writes its log."""
    logged = START + 3 * SECOND
    spans = [
        span(REQUEST, scope="logfire.anthropic", end=START + 1),
        span(CHAT | USAGE | {"gen_ai.response.finish_reasons": ["stop"]}, scope="com.anthropic.sdk.python"),
        span(REQUEST | USAGE | {"duration": 0.5}, scope="logfire.anthropic", start=logged, end=logged),
    ]
    regulator = Regulator()
    for number, each in enumerate(spans, 1):
        each.span_id = f"{number:016x}"
        regulator.ingest([Reader().span(each)])
    session = regulator.session("s")
    assert (session["llm_calls"], session["cost_usd"], session["estimated_usd"]) == (1, "0.1", "0")


def test_call_with_no_usage_still_counts_if_it_was_answered_failed_or_streamed():
    answered = REQUEST | chat(reply=[said("assistant", "Hello")])
    assert read(answered, scope="logfire.openai").cost
    assert read(REQUEST, scope="logfire.openai", failed=True).cost
    assert read(REQUEST | {"duration": 0.0}, scope="logfire.openai").cost


def test_scrubbed_id_does_not_put_everyone_in_one_session(caplog):
    assert read(CHAT | {"session.id": "[Scrubbed due to 'session']"}).names is None
    assert "Logfire scrubbed session.id" in caplog.text


def test_scrubbed_results_do_not_look_alike():
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.result": "[Scrubbed due to 'auth']"}
    assert read(tool).events[0].result is None


@pytest.mark.parametrize(("size", "counted"), [(400, (1, "0.002")), (40_000, (2, "0.10105"))])
def test_guarded_stream_with_no_usage_pairs_with_a_record_of_a_like_prompt(size, counted):
    regulator, logged = Regulator(), START + SECOND
    regulator.clock = lambda: logged
    asked = CallRequest(model="gpt-4o", input_tokens=400, session="s", trace_id=TRACE, span_id="c" * 16)
    regulator.settle(regulator.check(asked).reservation, Cost(guess=Usage(size, 100)))
    record = span(REQUEST | {"duration": 0.5}, scope="logfire.openai", start=logged, end=logged)
    regulator.ingest([Reader().span(record)])
    assert (regulator.session("s")["llm_calls"], regulator.session("s")["estimated_usd"]) == counted
