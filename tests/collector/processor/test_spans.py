"""The drop-in processor, with the real SDK."""

import gc
import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from anthropic import Anthropic
from opentelemetry import trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBasedTraceIdRatio
from rig.application import CALL, FAILING_TOOL, Application
from rig.ledger import MIDDAY_ZONE, STORES, store_url
from rig.model import ScriptedModel
from rig.programs import wait_for
from rig.valkey import Valkey
from spanbrake.collector import RecordAllSampler, RegulatorLogProcessor, RegulatorSpanProcessor
from spanbrake.collector.processor.unended_calls import UnendedCalls
from spanbrake.guard import guard_all
from spanbrake.regulator import CallRequest, ConfigError, Regulator

CAP = {"budgets": [{"name": "cap", "usd": "0.25"}]}
USER_CAP = {
    "budgets": [{"name": "cap", "per": "user", "usd": "0.35", "window": "month", "timezone": MIDDAY_ZONE}]
}


@pytest.mark.parametrize("brake_first", [True, False])
@pytest.mark.parametrize("kind", STORES)
def test_cost_and_the_break_land_on_their_spans_and_in_the_metrics(tmp_path, kind, brake_first):
    with store_url(kind, tmp_path) as url, Application(CAP, url, brake_first=brake_first) as app:
        app.emit(CALL, "s", times=4)
        assert app.brake.decide("s").kind == "circuit_break"
        assert app.provider.force_flush()
        [(span, event)] = app.decisions()
        assert (span, event["spanbrake.decision.spent"]) == (app.spans[2], "0.3")
        assert [span.attributes["spanbrake.cost.usd"] for span in app.spans] == [0.1] * 4
        assert app.metric("spanbrake.cost.usd", service="shop") == pytest.approx(0.4)
        assert app.metric("spanbrake.sessions.stopped", reason="cost_cap_reached") == 1


def test_decide_sees_a_sessions_spend_while_its_root_is_open():
    with Application(CAP) as app, app.tracer.start_as_current_span("POST /chat") as root:
        with app.tracer.start_as_current_span("step"):
            app.emit(CALL, times=3)
        root.set_attribute("session.id", "s")
        assert app.brake.decide("s").kind == "circuit_break"
        assert [found["id"] for found in app.brake.regulator.sessions()] == ["s"]
        assert len(app.decisions()) == 1


def test_agent_is_not_charged_for_a_call_beneath_a_span_that_has_ended():
    with Application() as app:
        with app.tracer.start_as_current_span(
            "agent", attributes=CALL | {"gen_ai.operation.name": "invoke_agent"}
        ):
            with app.tracer.start_as_current_span("queue", attributes={"http.route": "/"}) as step:
                pass
            app.tracer.start_span("chat", trace.set_span_in_context(step), attributes=CALL).end()
        assert [found["cost_usd"] for found in app.brake.regulator.sessions()] == ["0.1"]


def test_root_is_still_found_after_many_other_spans():
    with Application(sampler=RecordAllSampler(0)) as app:
        with app.tracer.start_as_current_span("job", attributes={"session.id": "s"}):
            app.emit({}, times=21_000)
            app.emit(CALL)
            calls = app.brake.regulator.session("s")["llm_calls"]
        assert calls == 1


def test_plain_spans_are_left_as_they_are():
    with Application() as app:
        with app.tracer.start_as_current_span("GET /", attributes={"http.route": "/"}) as span:
            span.add_event("cache miss")
        assert (dict(app.spans[0].attributes), len(app.spans[0].events)) == ({"http.route": "/"}, 1)
        assert app.brake.regulator.sessions() == []


def test_full_span_loses_nothing_and_the_decision_rides_on_a_linked_span():
    limits = SpanLimits(max_events=1, max_span_attributes=len(CALL))
    with Application({"budgets": [{"name": "cap", "usd": 0}]}, span_limits=limits) as app:
        with app.tracer.start_as_current_span("chat", attributes=CALL) as span:
            span.add_event("the user's own")
        [(carrier, _)], full = app.decisions(), app.spans[-1]
        assert carrier.links[0].context.span_id == full.context.span_id
        assert CALL.items() <= dict(full.attributes).items()
        assert [event.name for event in full.events] == ["the user's own"]


def test_sampler_counts_every_call_and_exports_a_tenth():
    with Application(sampler=RecordAllSampler(0.1)) as app:
        app.emit(CALL, "s", times=1000)
        assert app.brake.regulator.session("s")["cost_usd"] == "100"
        assert 40 < len(app.spans) < 180
        assert app.metric("spanbrake.gaps", gap="sampled") == 0


def test_decision_on_an_unsampled_span_is_still_exported():
    with Application(CAP, sampler=RecordAllSampler(ALWAYS_OFF)) as app:
        app.emit(CALL, "s", times=4)
        assert [span.name for span in app.spans] == ["spanbrake.decision"]
        assert len(app.decisions()) == 1


def test_sampler_that_hides_spans_is_reported(caplog):
    with Application(sampler=ParentBasedTraceIdRatio(0.5)) as app:
        app.emit(CALL, "s", times=60)
        assert app.metric("spanbrake.gaps", gap="sampled") == len(app.spans)
    assert caplog.text.count("RecordAllSampler") == 1


def test_stamp_puts_the_session_and_user_on_children():
    with Application(stamp=True) as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s", "user.id": "u"}):
            app.emit(CALL)
        stamps = [app.spans[0].attributes[f"spanbrake.{name}.id"] for name in ("session", "user")]
        assert stamps == ["s", "u"]


def test_check_knows_the_open_spans_and_its_refusal_is_exported():
    with Application({"budgets": [{"name": "cap", "per": "service", "usd": 0}]}) as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}) as span:
            ids = {"trace_id": f"{span.context.trace_id:032x}", "span_id": f"{span.context.span_id:016x}"}
            request = CallRequest(model="gpt-4o", input_tokens=10, **ids)
            assert app.brake.regulator.would_exceed(request).stops
            decision = app.brake.regulator.check(request).decision
        assert (decision.session, decision.evidence["key"]) == ("s", "shop")
        [(carrier, _)] = app.decisions()
        assert carrier.links[0].context.span_id == span.context.span_id


def test_log_records_give_turns_and_late_scores():
    with Application() as app:
        logs = LoggerProvider(shutdown_on_exit=False)
        logs.add_log_record_processor(RegulatorLogProcessor(app.brake))
        logger = logs.get_logger("application")
        with app.tracer.start_as_current_span("chat", attributes=CALL | {"session.id": "s"}) as span:
            for role, text in (("user", "Hello"), ("assistant", "Hi"), ("user", "Where is order 7?")):
                logger.emit(event_name=f"gen_ai.{role}.message", body={"content": text})
            logger.emit(body="an ordinary record")
        score = {"gen_ai.evaluation.name": "judge", "gen_ai.evaluation.score.value": 0.25}
        logger.emit(
            event_name="gen_ai.evaluation.result", attributes=score, context=trace.set_span_in_context(span)
        )
        logs.shutdown()
        assert app.brake.regulator.session("s")["turns"] == 1
        assert app.brake.regulator.snapshot("s")["mean_quality"] == 0.25


def test_processor_works_inside_a_wrapper_that_knows_only_the_public_hooks():
    class Wrapper(SpanProcessor):
        def on_start(self, span, parent_context=None):
            brake.on_start(span, parent_context)

        def on_end(self, span):
            brake.on_end(span)

    brake, provider = RegulatorSpanProcessor(store="memory"), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Wrapper())
    with provider.get_tracer("t").start_as_current_span("request", attributes={"session.id": "s"}):
        provider.get_tracer("t").start_span("chat", attributes=CALL).end()
        assert brake.regulator.session("s")["cost_usd"] == "0.1"
    brake.shutdown()


def test_malformed_fields_cost_only_themselves():
    with Application(store=None) as app:
        app.emit(CALL | {"gen_ai.input.messages": "[{broken", "gen_ai.usage.output_tokens": "many"}, "s")
        app.emit(CALL | {"user.id": "\ud800", "gen_ai.response.id": "\udfff"}, "s")
        assert app.brake.regulator.session("s")["input_tokens"] == 80_000
        assert (len(app.spans), app.metric("spanbrake.malformed") >= 2) == (2, True)


def test_fault_of_ours_never_reaches_the_application(monkeypatch, caplog):
    with Application() as app:
        for name in ("ingest", "decide"):
            monkeypatch.setattr(app.brake.regulator, name, lambda *_, **__: 1 / 0)
        app.emit(CALL, "s", times=2)
        assert (len(app.spans), app.brake.decide("s").kind) == (2, "continue")
        assert app.metric("spanbrake.internal.errors") == 3
    assert caplog.text.count("spans are unharmed") == 1


@pytest.mark.parametrize("store", ["memory", None])
@pytest.mark.parametrize("method", ["bill", "quote"], ids=["in the ledger", "in the metrics"])
def test_span_that_the_garbage_collector_ends_under_our_lock_is_counted(store, method, monkeypatch):
    with Application(CAP, store) as app:
        abandoned = [app.tracer.start_span("stream", attributes=CALL | {"session.id": "s"}) for _ in range(2)]
        prices = app.brake.regulator.prices
        price = getattr(prices, method)

        def price_and_collect(*given):
            while abandoned:
                abandoned.pop().end()
            return price(*given)

        monkeypatch.setattr(prices, method, price_and_collect)
        app.emit(CALL, "s")
        assert app.provider.force_flush()
        assert (app.brake.regulator.session("s")["cost_usd"], len(app.decisions())) == ("0.3", 1)


def test_endless_chain_of_spans_keeps_its_session():
    with Application(sampler=RecordAllSampler(0)) as app:
        span = app.tracer.start_span("job", attributes={"session.id": "s"})
        for _ in range(600):
            span = app.tracer.start_span("job", trace.set_span_in_context(span))
        app.tracer.start_span("chat", trace.set_span_in_context(span), attributes=CALL).end()
        assert app.brake.regulator.session("s")["llm_calls"] == 1


def test_decide_still_answers_after_shutdown():
    with Application(CAP, None) as app:
        app.emit(CALL, "s", times=3)
    assert app.brake.decide("s").stops


def test_bad_config_fails_at_start():
    with pytest.raises(ConfigError, match=r"budgets\[0\]"):
        RegulatorSpanProcessor({"budgets": [{"name": "no cap"}]})


def test_threads_are_all_counted():
    with Application(store=None) as app, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: app.emit(CALL, "s", times=50), range(8)))
        assert app.brake.regulator.session("s")["cost_usd"] == "40"


@pytest.mark.parametrize("kind", ["sqlite", "valkey"])
def test_two_processors_share_a_cap_and_no_decision_vanishes(tmp_path, kind):
    with (
        store_url(kind, tmp_path) as url,
        Application(USER_CAP, url) as one,
        Application(USER_CAP, url) as two,
    ):
        for app, session in ((one, "a"), (two, "b")):
            app.emit(CALL | {"user.id": "u"}, session, times=2)
        for app in (one, two):
            app.provider.force_flush()
        assert len(one.decisions() + two.decisions()) == 1
        wait_for(lambda: one.brake.decide("a").stops and two.brake.decide("b").stops)


def test_application_threads_never_touch_the_network_and_an_outage_loses_nothing(tmp_path, monkeypatch):
    used_by = set()
    sendall = socket.socket.sendall
    with Valkey(tmp_path) as server, Application(store=server.url) as app:
        with monkeypatch.context() as patch:
            patch.setattr(
                socket.socket,
                "sendall",
                lambda *a: used_by.add(threading.current_thread().name) or sendall(*a),
            )
            app.emit(CALL, "s", times=3)
            app.brake.decide("s")
            assert app.provider.force_flush()
        assert used_by == {"spanbrake"}
        server.stop()
        app.emit(CALL, "s", times=3)
        app.emit(FAILING_TOOL, "s", times=8)
        assert app.brake.decide("s").reason == "repeated_tool_call_loop"
        assert not app.brake.force_flush()
        server.start()
        wait_for(app.brake.force_flush)
        assert (Regulator(store=server.url).session("s")["cost_usd"], len(app.decisions())) == ("0.6", 1)
        assert app.metric("spanbrake.cost.usd") == pytest.approx(0.6)


def test_decision_log_has_usage_timings_and_ids(tmp_path):
    path = tmp_path / "decisions.jsonl"
    with Application(CAP | {"decision_log": path}, None) as app:
        app.emit(CALL, "s", times=3)
    [line] = map(json.loads, path.read_text().splitlines())
    assert (line["version"], line["kind"], line["session"], line["usage"]["cost_usd"]) == (
        1,
        "circuit_break",
        "s",
        "0.3",
    )
    assert line["trace_id"] == f"{app.spans[2].context.trace_id:032x}"
    assert (line["timings"]["latency_ms"] > 0, path.stat().st_mode & 0o077) == (True, 0)
    with pytest.raises(ConfigError, match="decision_log: cannot write"):
        RegulatorSpanProcessor({"decision_log": tmp_path / "no" / "folder"})


def test_budget_added_by_reconfigure_keeps_tenants_apart():
    with Application() as app:
        app.brake.regulator.reconfigure({"budgets": [{"name": "t", "per": "tenant.id", "usd": 1}]})
        for tenant in "abc":
            app.emit(CALL | {"tenant.id": tenant}, tenant)
        assert sorted(state.key for state in app.brake.regulator.budgets()) == ["a", "b", "c"]


def test_break_reaches_its_span_right_after_a_restart(tmp_path):
    with Application(USER_CAP, url := f"sqlite:///{tmp_path}/ledger") as app:
        app.emit(CALL | {"user.id": "u"}, "before", times=3)
    with Application(USER_CAP, url) as app:
        app.emit(CALL | {"user.id": "u"}, "after")
        assert [span.name for span, _ in app.decisions()] == ["step"]


def test_changed_config_file_is_picked_up_and_a_bad_one_is_not(tmp_path, caplog):
    (path := tmp_path / "spanbrake.yaml").write_text(json.dumps(CAP))
    with Application(path) as app:
        app.emit(CALL, "s", times=3)
        path.write_text("budgets: [{name: cap, usd: lots}]")
        wait_for(lambda: "was not reloaded" in caplog.text)
        assert app.brake.decide("s").stops
        path.write_text("budgets: [{name: cap, usd: 5}]")
        wait_for(lambda: not app.brake.decide("s").stops)


def test_session_that_goes_on_spending_after_its_break_is_logged_once(caplog):
    with Application({"budgets": [{"name": "each", "usd": "0.05"}]}) as app:
        app.emit(CALL, "s", times=3)
    assert caplog.text.count("Session 's' was stopped and goes on spending") == 1


@pytest.mark.parametrize("usage_first", [False, True])
@pytest.mark.parametrize(
    ("scope", "opening"),
    [
        ("openinference.instrumentation.openai", {}),
        ("litellm", {}),
        ("older OpenLLMetry", {"llm.request.type": "chat"}),
    ],
)
def test_usage_that_a_full_span_drops_is_counted_and_the_span_is_exported_as_it_was(
    scope, opening, usage_first
):
    """Before 1.46 a full span drops its oldest attribute, and since then its newest."""
    messages = {f"llm.input_messages.{n}.message.role": "user" for n in range(200)}

    def call(provider):
        with provider.get_tracer(scope).start_as_current_span("chat", attributes=opening) as span:
            for attributes in (messages, CALL | {"session.id": "s"})[:: -1 if usage_first else 1]:
                span.set_attributes(attributes)
            span.set_attribute("note", "last")
        return {key: value for key, value in span.attributes.items() if "spanbrake" not in key}

    with Application() as app:
        assert call(app.provider) == call(TracerProvider(shutdown_on_exit=False))
        assert app.brake.regulator.session("s")["cost_usd"] == "0.1"


UNANSWERED = {key: value for key, value in CALL.items() if "usage" not in key}


def start_call(app, attributes=None):
    """A model call that has been under way for a second."""
    return app.tracer.start_span(
        "chat", attributes=UNANSWERED | (attributes or {}), start_time=time.time_ns() - 10**9
    )


def spend(app):
    app.provider.force_flush()
    return [
        (s["id"], s["llm_calls"], s["cost_usd"], s["estimated_usd"]) for s in app.brake.regulator.sessions()
    ]


def test_call_whose_span_is_dropped_unended_is_charged_an_estimate():
    with Application() as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            start_call(app, {"gen_ai.request.max_tokens": 150})
            app.tracer.start_span("tool", attributes=FAILING_TOOL)
        # 8,000 tokens at $2.50 and 150 at $10 a million.
        assert spend(app) == [("s", 1, "0", "0.0215")]
        assert (app.brake.regulator.session("s")["tool_calls"], len(app.spans)) == (0, 1)


def test_dropped_span_that_holds_its_prompt_is_charged_an_answer_by_its_time():
    prompt = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])
    with Application() as app:
        start_call(
            app, {"session.id": "s", "gen_ai.input.messages": prompt, "gen_ai.request.max_tokens": 150}
        )
        # 4 tokens at $2.50 and 150 at $10 a million.
        assert spend(app) == [("s", 1, "0", "0.00151")]


@pytest.mark.usefixtures("steady_clock")
def test_call_whose_span_is_dropped_at_once_was_turned_down_and_is_free():
    with Application() as app:
        app.tracer.start_span("chat", attributes=UNANSWERED)
        assert spend(app) == []


def test_text_of_a_dropped_span_is_not_kept():
    text = "A long prompt. " * len(UNANSWERED)
    with Application() as app:
        before = sys.getrefcount(text)
        start_call(app, {"app.prompt": text})
        assert (len(spend(app)), sys.getrefcount(text)) == (1, before)


@pytest.mark.parametrize("slow", [False, True])
def test_span_that_a_finaliser_ends_after_it_was_dropped_is_charged_its_usage_once(slow):
    class Stream:
        def __del__(self):
            if slow:
                app.provider.force_flush()
            self.span.set_attributes(CALL)
            self.span.end()

    with Application() as app:
        stream = Stream()
        stream.cycle, stream.span = stream, start_call(app, {"session.id": "s"})
        del stream
        gc.collect()
        assert spend(app) == [("s", 1, "0.1", "0")]


FILLED_IN = {"gen_ai.client.operation.duration": 0.1, "gen_ai.usage.cache_creation.input_tokens": 0}


def start_openlit_call(app, library):
    tracer = app.provider.get_tracer(f"openlit.instrumentation.{library}")
    return tracer.start_span("chat gpt-4o", start_time=time.time_ns() - 60 * 10**9)


def test_openlit_span_that_is_dropped_with_only_its_name_is_charged_an_estimate():
    with Application() as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            start_openlit_call(app, "openai")
        [(session, calls, cost, estimate)] = spend(app)
        # 8,000 tokens at $2.50 a million, and an answer.
        assert (session, calls, cost, float(estimate) > 0.02) == ("s", 1, "0", True)


@pytest.mark.parametrize("ends_after_all", [False, True])
def test_span_that_openlit_fills_in_and_keeps_open_is_charged_its_usage_once(ends_after_all):
    with Application() as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            call = start_openlit_call(app, "langchain")
            assert spend(app) == []
            call.set_attributes(CALL | FILLED_IN)
        wait_for(lambda: app.brake.regulator.session("s"))
        if ends_after_all:
            call.end()
        assert spend(app) == [("s", 1, "0.1", "0")]


def test_every_call_of_a_large_async_batch_under_openlit_is_charged():
    with Application() as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            calls = [start_openlit_call(app, "langchain") for _ in range(1100)]
            for call in calls:
                call.set_attributes(CALL | FILLED_IN)
        # With no flush, the end of one span is enough to count them all.
        wait_for(lambda: (app.brake.regulator.session("s") or {}).get("llm_calls") == 1100)
        assert spend(app) == [("s", 1100, "110", "0")]


def test_work_for_a_span_does_not_grow_with_the_calls_that_are_open_under_openlit(monkeypatch):
    looked_at, count_if_over = [], UnendedCalls._count_if_over
    monkeypatch.setattr(
        UnendedCalls, "_count_if_over", lambda self, call: looked_at.append(1) or count_if_over(self, call)
    )
    with Application() as app:
        calls = [start_openlit_call(app, "langchain") for _ in range(1000)]
        app.emit({}, times=1000)
        assert 1000 < len(looked_at) <= 32 * 2 * len(calls)


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("place", [0, 150, 319])
def test_call_that_is_over_is_found_among_many_open_ones_under_openlit(place, flush):
    with Application() as app:
        calls = [start_openlit_call(app, "langchain") for _ in range(320)]
        calls[place].set_attributes(CALL | FILLED_IN | {"session.id": "s"})
        if not flush:
            app.emit({}, times=10)  # Each looks at 32 calls.
            wait_for(lambda: app.brake.regulator.session("s"))
        assert spend(app) == [("s", 1, "0.1", "0")]


@pytest.mark.parametrize("marked", [True, False])
@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "anthropic"])
def test_guarded_async_stream_whose_counts_openlit_guesses_is_charged_once(model, marked):
    guessed = {"gen_ai.usage.input_tokens": 5, "gen_ai.usage.output_tokens": 2}
    guessed |= {"gen_ai.request.stream": marked, "gen_ai.server.time_per_output_token": 0.001}
    guessed |= {"gen_ai.provider.name": "anthropic", "gen_ai.request.model": model}
    with ScriptedModel() as server, Application() as app, guard_all(app.brake):
        client = Anthropic(base_url=server.anthropic_url, api_key="test")
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            tracer = app.provider.get_tracer("openlit.instrumentation.langchain")
            call = copy_context().run(tracer.start_span, f"chat {model}", start_time=time.time_ns() - 10**8)
            asked = {"max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}], "stream": True}
            list(client.messages.create(model="claude-sonnet-4-5", **asked))
            took = {"gen_ai.client.operation.duration": (time.time_ns() - call.start_time) / 10**9}
            call.set_attributes(CALL | FILLED_IN | guessed | took)
        # 100 tokens at $3 and 20 at $15 a million.
        assert spend(app) == [("s", 1, "0.0006", "0")]


def test_hit_in_langchains_cache_beside_a_guarded_call_is_free_under_openlit():
    first = {"gen_ai.response.id": "chatcmpl-" + "x" * 29}
    with Application() as app:
        with app.tracer.start_as_current_span("request", attributes={"session.id": "s"}):
            calls = [start_openlit_call(app, "langchain") for _ in range(2)]
            app.brake.regulator.check(
                CallRequest(model="gpt-4o", input_tokens=1, session="other", reservation="a" * 32)
            )
            calls[0].set_attributes(CALL | FILLED_IN | first)
            calls[1].set_attributes(CALL | FILLED_IN | {"gen_ai.client.operation.duration": 0.0002})
        assert ("s", 1, "0.1", "0") in spend(app)
