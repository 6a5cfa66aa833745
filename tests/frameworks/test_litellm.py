"""LiteLLM, whose requests go by several ways."""

import asyncio
from contextlib import nullcontext

import pytest
from opentelemetry.sdk.trace import TracerProvider
from rig.application import Application
from rig.guarded import CONFIG, HELLO, Bench, capped, usd
from rig.model import Reply
from rig.programs import wait_for
from rig.steady_clock import SteadyClock
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, guard, guard_all
from spanbrake.regulator import Regulator

ROUTES = {
    "openai": "gpt-4o",
    "anthropic": "claude-haiku-4-5",
    "gemini": "gemini-2.5-flash",
    "bedrock": "amazon.nova-pro-v1:0",
}
PRICED = {**CONFIG, "prices": dict.fromkeys(ROUTES.values(), CONFIG["prices"]["big"])}
every_form = pytest.mark.parametrize(
    ("route", "is_async", "stream"), [(r, a, s) for r in ROUTES for a in (False, True) for s in (False, True)]
)


def complete(model, route, is_async=False, stream=False, **more):
    from litellm import acompletion, completion

    base = model.openai_url if route == "openai" else model.anthropic_url
    request = {"model": f"{route}/{ROUTES[route]}", "messages": HELLO, "max_tokens": 100, "api_base": base}
    request |= {"stream": stream, **more} | ({} if route == "bedrock" else {"api_key": "test"})

    async def wait():
        reply = await acompletion(**request)
        return [chunk async for chunk in reply] if stream else reply

    return (
        asyncio.run(wait()) if is_async else list(completion(**request)) if stream else completion(**request)
    )


@every_form
def test_call_is_charged_once(model, route, is_async, stream):
    bench = Bench(model, Regulator(PRICED))
    with guard_all(bench.regulator, session="s", user="u"):
        assert "Done." in str(complete(model, route, is_async, stream))
    assert (bench.money, bench.session["llm_calls"], bench.session["turns"]) == (usd("0.003"), 1, 1)


@every_form
def test_refusal_is_a_brake_error_and_is_not_retried(model, route, is_async, stream):
    regulator, checks = Regulator(capped(usd=0)), []
    check = regulator.check
    regulator.check = lambda request: checks.append(request) or check(request)
    with guard_all(regulator), pytest.raises(BrakeError):
        complete(model, route, is_async, stream, num_retries=2)
    assert (len(checks), model.requests) == (1, [])


def test_router_does_not_retry_a_refusal(model):
    from litellm import Router

    regulator, checks = Regulator(capped(usd=0)), []
    check = regulator.check
    regulator.check = lambda request: checks.append(request) or check(request)
    router = Router(
        [{"model_name": "main", "litellm_params": {"model": "anthropic/claude-haiku-4-5"}}], num_retries=2
    )
    with guard_all(regulator), pytest.raises(BrakeError):
        asyncio.run(router.acompletion("main", HELLO))
    assert (len(checks), model.requests) == (1, [])


def test_each_attempt_and_fallback_is_guarded(model):
    bench = Bench(model, Regulator(PRICED))
    model.script(Reply(status=401), "Hi")
    with guard_all(bench.regulator, session="s", user="u"):
        complete(model, "anthropic", fallbacks=["gpt-4o"])
    assert ([request.api for request in model.requests], bench.money) == (["messages", "chat"], usd("0.003"))


@pytest.mark.parametrize("stream", [False, True])
def test_anthropics_own_form_is_guarded(model, stream):
    from litellm.anthropic_interface import messages

    async def ask():
        reply = await messages.acreate(100, HELLO, "anthropic/claude-haiku-4-5", stream=stream)
        return [chunk async for chunk in reply] if stream else reply

    bench = Bench(model, Regulator(PRICED))
    with guard_all(bench.regulator, session="s", user="u"):
        assert "Done." in str(asyncio.run(ask()))
    assert bench.money == usd("0.003")


def traced_by_its_own_callback(monkeypatch, call, in_a_span=True):
    """The sessions that a guarded call leaves."""
    import litellm
    from litellm.integrations.opentelemetry import OpenTelemetry

    SteadyClock(monkeypatch).convert(OpenTelemetry, "_to_ns")
    with Application(PRICED) as app:
        for callbacks in list(vars(litellm)):
            if callbacks.endswith(("success_callback", "failure_callback", "input_callback")):
                monkeypatch.setattr(litellm, callbacks, [])
        monkeypatch.setattr(litellm, "callbacks", [OpenTelemetry(tracer_provider=app.provider)])
        run = app.tracer.start_as_current_span("run", attributes={"session.id": "s"})
        with guard_all(app.brake), run if in_a_span else nullcontext():
            call()
            wait_for(lambda: app.spans)
        return [session for session in app.brake.regulator.sessions() if session["llm_calls"]]


def test_call_that_its_own_callback_traces_is_charged_once(model, monkeypatch):
    sessions = traced_by_its_own_callback(monkeypatch, lambda: complete(model, "anthropic"))
    assert [(session["id"], session["cost_usd"]) for session in sessions] == [("s", "0.003")]


@pytest.mark.parametrize("route", ["openai", "anthropic"])
@pytest.mark.parametrize("in_a_span", [False, True])
def test_broken_stream_that_its_own_callback_traces_is_one_call(model, monkeypatch, route, in_a_span):
    def call():
        with pytest.raises(Exception, match="litellm"):
            complete(model, route, is_async=True, stream=True)

    model.script(Reply("A long answer that is cut.", hang_up=True))
    (session,) = traced_by_its_own_callback(monkeypatch, call, in_a_span)
    assert (session["llm_calls"], {session["cost_usd"], session["estimated_usd"]} != {"0"}) == (1, True)


def test_one_handler_can_be_guarded(model):
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    bench = Bench(model, Regulator(PRICED))
    complete(model, "anthropic", client=guard(HTTPHandler(), bench.regulator, session="s", user="u"))
    complete(model, "anthropic")
    assert bench.money == usd("0.003")


def test_otel_callback_inside_the_applications_span_loses_no_call(model, monkeypatch):
    import litellm
    from litellm.integrations.opentelemetry import OpenTelemetry

    monkeypatch.delenv("USE_OTEL_LITELLM_REQUEST_SPAN", raising=False)
    provider, brake = TracerProvider(), RegulatorSpanProcessor(PRICED, "memory")
    provider.add_span_processor(brake)
    for kind in ("callbacks", "success_callback", "_async_success_callback", "failure_callback"):
        monkeypatch.setattr(litellm, kind, [])
    litellm.callbacks.append(OpenTelemetry(tracer_provider=provider))
    with provider.get_tracer("shop").start_as_current_span("request", attributes={"session.id": "s"}):
        for _ in range(3):
            complete(model, "openai")
    wait_for(lambda: (brake.regulator.session("s") or {}).get("cost_usd") == "0.009")
