"""Where costs and decisions land in what is forwarded."""

import json
from contextlib import contextmanager

import httpx
import pytest
from rig.batches import PRICES, call, capped, logs, pairs, record, said, span, traces
from rig.programs import wait_for
from spanbrake.collector.otlp import attributes
from spanbrake.collector.sidecar import Sidecar
from spanbrake.collector.sidecar.annotate import Annotations
from spanbrake.regulator import CircuitBreak

GUARDED = {"guardrail": {"input": ["plutonium"]}}
BLOCKED = {"gen_ai.input.messages": said("user", "Where can I buy plutonium?")}


@contextmanager
def sidecar(config, backend):
    """On leaving, all has reached the backend."""
    with (
        Sidecar(config, "memory", backend.http_url) as running,
        httpx.Client(base_url=running.http_url) as client,
    ):

        def send(request, signal="traces"):
            headers = {"content-type": "application/x-protobuf"}
            client.post(
                f"/v1/{signal}", content=request.SerializeToString(), headers=headers
            ).raise_for_status()

        running.send, running.client = send, client
        yield running


def test_break_is_an_event_on_the_span_that_crossed_the_cap(backend):
    calls = [call() for _ in range(4)]
    with sidecar(capped(0.25), backend) as running:
        running.send(traces(*calls))
    ((carrier, event),) = backend.decisions("circuit_break")
    assert carrier.span_id == calls[2].span_id
    assert (event["reason"], event["budget"], event["session"]) == ("cost_cap_reached", "cap", "s")
    assert event["suggestion"]


def test_cost_that_a_span_has_already_is_left_alone(backend):
    with sidecar(PRICES, backend) as running:
        running.send(traces(call(more={"spanbrake.cost.usd": 7.0})))
    (got,) = backend.spans()
    assert [pair.value.double_value for pair in got.attributes if pair.key == "spanbrake.cost.usd"] == [7.0]


def test_span_that_our_processor_judged_gains_the_decisions_of_our_rules_but_no_detectors(backend):
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "f",
        "gen_ai.tool.call.arguments": "{}",
        "gen_ai.tool.call.result": "none",
    }
    with sidecar(capped(0.05) | GUARDED, backend) as running:
        for session in ("judged", "new"):
            named = {"gen_ai.conversation.id": session, "spanbrake.judged": session == "judged"}
            running.send(traces(call(session, BLOCKED | named), *(span(tool | named) for _ in range(8))))
    judged, new = (
        {e["reason"] for _, e in backend.decisions() if e["session"] == s} for s in ("judged", "new")
    )
    assert judged == {"cost_cap_reached", "blocked_keyword"}
    assert new == judged | {"repeated_tool_call_loop"}


@pytest.mark.parametrize(("budget", "breaks"), [("cap", ["cap"]), ("another", ["another", "cap"])])
def test_budget_event_is_not_repeated_but_another_budgets_is_no_bar(backend, budget, breaks):
    carried = {"kind": "circuit_break", "reason": "cost_cap_reached", "budget": budget}
    event = {
        "name": "spanbrake.decision",
        "attributes": pairs({f"spanbrake.decision.{k}": v for k, v in carried.items()}),
    }
    with sidecar(capped(0.05), backend) as running:
        running.send(traces(call(more={"spanbrake.judged": True}, events=[event])))
    assert [event["budget"] for _, event in backend.decisions("circuit_break")] == breaks


@pytest.mark.parametrize("log_first", [True, False])
def test_decision_from_a_log_rides_on_a_linked_span_that_a_resend_repeats(backend, log_first):
    chat = call()
    message = logs(record({"content": "I want plutonium"}, of=chat, event_name="gen_ai.user.message"))
    sent = [(message, "logs"), (traces(chat), "traces")]
    with sidecar(PRICES | GUARDED, backend) as running:
        for request, signal in (sent if log_first else sent[::-1]) * 2:
            running.send(request, signal)
        found = running.regulator.session("s")
    assert (found["turns"], found["llm_calls"], len(found["decisions"])) == (1, 1, 1)
    first, second = (carrier for carrier, _ in backend.decisions("guardrail_block"))
    assert first == second
    assert first.trace_id == chat.trace_id
    assert chat.span_id in [first.span_id, *(link.span_id for link in first.links)]
    assert backend.requests("logs") == [message, message]


def test_decision_from_a_judged_log_waits_for_its_span_and_is_not_lost_if_none_comes(backend):
    body, name = {"content": "I want plutonium"}, "gen_ai.user.message"
    followed, alone = call("a"), call("b")
    marked = [record(body, {"spanbrake.judged": True}, of=of, event_name=name) for of in (alone, followed)]
    with sidecar(GUARDED, backend) as running:
        running.send(logs(*marked), "logs")
        running.send(traces(followed))
        assert [carrier.trace_id for carrier, _ in wait_for(backend.decisions)] == [followed.trace_id]
    assert [carrier.trace_id for carrier, _ in backend.decisions()] == [followed.trace_id, alone.trace_id]


def test_decision_from_a_check_rides_on_a_sampled_span_linked_to_the_caller(backend):
    asked = {"session": "s", "model": "acme-1", "input_tokens": 200_000, "max_output_tokens": 1}
    with sidecar(capped(0.1), backend) as running:
        for more in ({"trace_id": "ab" * 16, "span_id": "cd" * 8}, {"session": "untraced"}):
            assert running.client.post("/v1/check", json=asked | more).json()["reservation"] is None
    carriers = {event["session"]: carrier for carrier, event in backend.decisions("circuit_break")}
    linked, alone = carriers["s"], carriers["untraced"]
    assert [(link.trace_id.hex(), link.span_id.hex()) for link in linked.links] == [("ab" * 16, "cd" * 8)]
    assert linked.flags & 1
    assert linked.end_time_unix_nano > 0
    assert (len(alone.trace_id), len(alone.span_id), len(alone.links)) == (16, 8, 0)


def test_break_that_a_late_root_brings_about_reaches_the_backend_once(backend):
    with sidecar(capped(0.15), backend) as running:
        for _ in range(2):
            root = span({"session.id": "late"})
            running.send(traces(call("", trace_id=root.trace_id, parent_span_id=root.span_id)))
            running.send(traces(root))
    assert [event["session"] for _, event in backend.decisions("circuit_break")] == ["late"]


def test_batch_in_short_slices_around_checks_is_counted_whole(backend):
    with sidecar(capped(9.95), backend) as running:
        running.client.post(
            "/v1/check", json={"session": "other", "model": "acme-1", "input_tokens": 9}
        ).raise_for_status()
        running.send(traces(*(call() for _ in range(100))))
        assert running.regulator.session("s")["cost_usd"] == "10"
    assert [attributes(each.attributes)["spanbrake.cost.usd"] for each in backend.spans()] == [0.1] * 100
    assert len(backend.decisions("circuit_break")) == 1


def test_slices_keep_the_order_of_events_whatever_the_order_of_ids_or_of_the_batch(backend):
    calls = [call(trace_id=(1000 - number).to_bytes(16)) for number in range(40)]
    with sidecar(capped(1.95), backend) as running:
        running.client.post("/v1/release", json={"reservation": "0" * 32})
        running.send(traces(*calls[25:], *calls[:25]))
    assert [carrier.span_id for carrier, _ in backend.decisions("circuit_break")] == [calls[19].span_id]


def test_span_that_trips_the_engine_is_forwarded_and_costs_no_other_its_count(backend, monkeypatch):
    calls = [call() for _ in range(5)]
    with sidecar(PRICES, backend) as running:
        ingest = running.regulator.ingest

        def tripping(found, pause):
            if any(each.span_id == calls[3].span_id.hex() for each in found):
                raise KeyError
            return ingest(found, pause)

        monkeypatch.setattr(running.regulator, "ingest", tripping)
        running.send(traces(*calls))
        assert running.regulator.session("s")["llm_calls"] == 4
        assert "spanbrake_internal_errors_total 1.0" in running.client.get("/metrics").text
    assert len(backend.spans()) == 5


def test_decision_log_gets_each_decision(backend, tmp_path):
    with sidecar(capped(0.05) | {"decision_log": tmp_path / "decisions.jsonl"}, backend) as running:
        running.send(traces(call()))
    lines = (tmp_path / "decisions.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in lines].count("circuit_break") == 1


def test_evidence_keeps_its_types_and_a_count_too_large_for_otlp_becomes_text():
    evidence = {"flag": True, "count": 3, "share": 0.5, "tools": ("a", "b"), "huge": 2**70}
    annotations = Annotations(content=False)
    annotations.link(CircuitBreak("why", evidence=evidence), "shop")
    (event,) = annotations.linked.resource_spans[0].scope_spans[0].spans[0].events
    got = {key: attributes(event.attributes)[f"spanbrake.decision.{key}"] for key in evidence}
    assert repr(got) == repr(evidence | {"huge": "1180591620717411303424"})
