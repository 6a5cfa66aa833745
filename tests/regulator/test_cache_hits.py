"""Replies from a framework's cache, under instrumentors that do not mark them."""

import json
from itertools import permutations

import pytest
from rig.application import CALL
from rig.telemetry import START
from spanbrake.regulator import totals
from spanbrake.semconv import RawLog, RawSpan, Reader

ID = "chatcmpl-" + "x" * 29
OTEL, OPENLLMETRY = "opentelemetry.instrumentation.genai.langchain", "opentelemetry.instrumentation.langchain"
OPENLIT, MLFLOW = "openlit.instrumentation.langchain", "mlflow.tracing.provider"
STREAMED = {"gen_ai.response.time_to_first_chunk": 0.5, "gen_ai.request.stream": True}
IN_MLFLOW = {"mlflow.spanType": '"CHAT_MODEL"', "mlflow.message.format": '"langchain"'}
IN_MLFLOW |= {"mlflow.chat.tokenUsage": json.dumps({"input_tokens": 40_000})}


def report(number, ms, id="", scope=OTEL, more=None, *, start=None, session=None):
    """Ten cents, in a trace of its own. The first is in the session `ann`, and any other in `bob`."""
    given = CALL | {"gen_ai.response.id": id, "session.id": session or ("ann" if number == 1 else "bob")}
    began = START + int((10 * number if start is None else start) * 10**9)
    ids, times = (f"{number:032x}", f"{number:016x}", ""), (began, began + int(ms * 10**6))
    return Reader().span(RawSpan(*ids, "chat", *times, given | (more or {}), {}, scope))


def another_call():
    """Its id shows that the model's server does not give all its calls the same one."""
    return report(9, 900, ID + "z", session="eve")


@pytest.fixture
def charged(regulate):
    """The cost of each session that has any, which must not depend on the order of the reports."""

    def run(*reports, store="memory"):
        outcomes = []
        for order in (reports, reports[::-1])[: 2 if store == "memory" else 1]:
            regulator = regulate(store=store)
            for each in order * 2:
                regulator.ingest([each])
            outcomes.append({s["id"]: s["cost_usd"] for s in regulator.sessions() if s["llm_calls"]})
        assert outcomes[0] == outcomes[-1]
        return outcomes[0]

    return run


@pytest.mark.parametrize(
    ("scope", "more"), [(OTEL, {}), (OPENLLMETRY, {}), (OPENLIT, {}), (MLFLOW, IN_MLFLOW)]
)
@pytest.mark.parametrize(("ms", "expected"), [(0.2, {}), (0, {"ann": "0.1"}), (0.6, {"ann": "0.1"})])
def test_span_by_itself_is_a_hit_only_if_it_is_quicker_than_any_server(charged, scope, more, ms, expected):
    assert charged(report(1, ms, "", scope, more)) == expected


@pytest.mark.parametrize("ms", [0, 5, 49])
@pytest.mark.parametrize("first", [(900, ID), (6, ID, OTEL, STREAMED)])
def test_quick_repeat_of_a_known_call_is_a_hit(charged, ms, first):
    for reports in permutations([report(1, *first), report(2, ms, ID), report(3, ms, ID), another_call()]):
        assert charged(*reports) == {"ann": "0.1", "eve": "0.1"}


def test_hit_is_found_on_every_store_before_and_after_its_call(charged, url):
    reports = (report(2, 5, ID), report(1, 900, ID), report(3, 5, ID), another_call(), report(4, 5, ID))
    assert charged(*reports, store=url) == {"ann": "0.1", "eve": "0.1"}


def test_quick_repeat_is_charged_while_its_model_has_given_only_one_id(charged):
    other_model = report(9, 900, ID + "z", more={"gen_ai.request.model": "gpt-4o-mini"}, session="eve")
    costs = {"ann": "0.1", "bob": "0.1", "eve": "0.006"}
    assert charged(report(1, 900, ID), report(2, 5, ID), other_model) == costs


def test_openlits_stream_of_tool_calls_is_no_hit(charged):
    assert charged(report(1, 0.2, "", OPENLIT, {"gen_ai.server.time_per_output_token": 1e-5})) == {
        "ann": "0.1"
    }


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param((900, "chatcmpl-123"), (5, "chatcmpl-123"), id="short id that may be constant"),
        pytest.param((900, ID), (50, ID), id="as slow as a provider"),
        pytest.param((6, ID), (5, ID), id="server that is always quick"),
        pytest.param((900, ID), (5, ID + "y"), id="another id"),
        pytest.param((900, ID), (5, ID, OTEL, STREAMED), id="stream"),
        pytest.param((900, ""), (5, ""), id="no id"),
        pytest.param((900, "", OTEL, STREAMED), (5, ""), id="no id, after a stream"),
        pytest.param(
            (900, ID, OPENLLMETRY), (5, "", OPENLLMETRY), id="stream that OpenLLMetry does not mark"
        ),
        pytest.param((900, ID, OPENLIT), (5, "", OPENLIT), id="call whose id OpenLIT does not record"),
        pytest.param((900, ID, "other"), (0.2, ID, "other"), id="library with no cache"),
        pytest.param((900, ID, OPENLLMETRY), (0.2, ID, OPENLLMETRY), id="id that no hit would have"),
    ],
)
def test_call_that_only_resembles_a_hit_is_charged(charged, first, second):
    costs = {"ann": "0.1", "bob": "0.1", "eve": "0.1"}
    assert charged(report(1, *first), report(2, *second), another_call()) == costs


def test_call_with_a_known_id_and_other_counts_is_charged(charged):
    second = report(2, 5, ID, more={"gen_ai.usage.input_tokens": 80_000})
    assert charged(report(1, 900, ID), second, another_call()) == {"ann": "0.1", "bob": "0.2", "eve": "0.1"}


@pytest.mark.parametrize("ms", [0.2, 5])
def test_hit_that_begins_just_before_its_call_has_ended_does_not_hide_that_call(charged, ms):
    hit = report(2, ms, ID, start=10.8999, session="ann")
    assert charged(report(1, 900, ID), hit, another_call()) == {"ann": "0.1", "eve": "0.1"}


def test_call_that_its_client_reports_too_is_no_hit(charged):
    of_client = report(3, 4, ID, "openinference.instrumentation.openai", start=20)
    costs = {"ann": "0.1", "bob": "0.1", "eve": "0.1"}
    assert charged(report(1, 900, ID), report(2, 5, ID), of_client, another_call()) == costs


def test_log_records_that_were_written_at_once_are_no_hit(charged):
    ids, given = ("1" * 32, "1" * 16), CALL | {"gen_ai.response.id": ID, "session.id": "ann"}
    events = (("gen_ai.choice", START), ("gen_ai.client.inference.operation.details", START + 1000))
    logs = Reader().logs([RawLog(*ids, name, time, given, {}, scope=OTEL) for name, time in events])
    assert charged(*logs) == {"ann": "0.1"}


@pytest.mark.parametrize("ms", [0.2, 5])
@pytest.mark.parametrize("logs_first", [False, True])
def test_log_record_that_repeats_a_hits_usage_is_not_charged(regulate, ms, logs_first):
    spans, regulator = [report(1, 900, ID), report(2, ms, ID)], regulate()
    name, given = "gen_ai.client.inference.operation.details", CALL | {"gen_ai.response.id": ID}
    logs = Reader().logs([RawLog(s.trace_id, s.span_id, name, s.end, given, {}, scope=OTEL) for s in spans])
    for each in (*(logs + spans if logs_first else spans + logs), another_call()):
        regulator.ingest([each])
    assert totals(regulator.sessions())["cost_usd"] == "0.2"
