"""The guard together with real instrumentation, in process and through the sidecar."""

import asyncio
import json
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal

import pytest
from anthropic import APIConnectionError
from opentelemetry import baggage, context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.botocore import BotocoreInstrumentor
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rig.clients import LIBRARIES
from rig.guarded import CONFIG, PRICES, Bench, ask, heard, plain_client, usd
from rig.model import Reply, always_call
from rig.programs import wait_for
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.sidecar import Sidecar
from spanbrake.guard import BrakeError, guard
from spanbrake.regulator import Regulator

pytestmark = pytest.mark.usefixtures("steady_clock")

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


class Traced(Bench):
    def __init__(self, model, regulator, brake, processor):
        super().__init__(model, regulator, brake)
        self.provider = TracerProvider(resource=Resource({"service.name": "shop"}), shutdown_on_exit=False)
        self.exported = InMemorySpanExporter()
        self.provider.add_span_processor(processor)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exported))

    def request(self, **attributes):
        attributes = attributes or {"session.id": "s", "user.id": "u"}
        return self.provider.get_tracer("shop").start_as_current_span("request", attributes=attributes)

    def assert_each_call_was_charged_once(self):
        assert self.provider.force_flush()
        calls = len(self.model.requests)
        spans = [span.attributes for span in self.exported.get_finished_spans()]
        assert sum(span.get("gen_ai.operation.name") in ("chat", "embeddings") for span in spans) >= calls > 0
        sessions = [session for session in self.regulator.sessions() if session["llm_calls"]]
        assert [(s["id"], s["llm_calls"], s["unmetered_calls"]) for s in sessions] == [("s", calls, 0)]
        assert self.money == usd(calls * Decimal("0.003"))


@pytest.fixture(params=["processor", "sidecar, spans at once", "sidecar, spans late"])
def traced(request, model):
    if request.param == "processor":
        processor = RegulatorSpanProcessor(CONFIG, "memory")
        yield Traced(model, processor.regulator, processor, processor)
        processor.shutdown()
        return
    with Sidecar(CONFIG, "memory", environment={}) as sidecar:
        exporter = OTLPSpanExporter(f"{sidecar.http_url}/v1/traces")
        late = request.param.endswith("late")
        processor = (
            BatchSpanProcessor(exporter, schedule_delay_millis=600_000)
            if late
            else SimpleSpanProcessor(exporter)
        )
        yield Traced(model, sidecar.regulator, sidecar.http_url, processor)
        processor.shutdown()


@contextmanager
def openai_instrumented(traced, monkeypatch, content="span_only"):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", content)
    OpenAIInstrumentor().instrument(tracer_provider=traced.provider)
    try:
        yield
    finally:
        OpenAIInstrumentor().uninstrument()


@pytest.mark.parametrize("content", ["span_only", "no_content"])
def test_openai_instrumentor(traced, monkeypatch, content):
    with openai_instrumented(traced, monkeypatch, content), traced.request():
        for api in ("chat", "responses"):
            for is_async in (False, True):
                for stream in (False, True):
                    heard(traced.client(api, is_async), api, stream=stream)
    traced.assert_each_call_was_charged_once()


def test_attempts_that_the_client_retried_under_one_span(traced, monkeypatch):
    traced.model.script(Reply("Hi", hang_up=True), Reply(status=500), "Hi")
    with openai_instrumented(traced, monkeypatch), traced.request():
        ask(traced.client("chat"), "chat")
    traced.provider.force_flush()
    assert traced.session["cost_usd"] == "0.003"
    assert traced.cap.estimated >= Decimal("0.01")  # The first attempt may have been billed.
    assert (traced.cap.spent - traced.cap.estimated, traced.cap.reserved) == usd("0.003")


@pytest.mark.usefixtures("provider_env")
def test_attempts_that_botocore_retried_under_one_span(traced):
    traced.model.script(Reply("Hi", hang_up=True), "Hi")
    BotocoreInstrumentor().instrument(tracer_provider=traced.provider)
    try:
        with traced.request():
            LIBRARIES["Converse"].ask(guard(LIBRARIES["Converse"].client(), traced.brake))
    finally:
        BotocoreInstrumentor().uninstrument()
    traced.provider.force_flush()
    wait_for(lambda: traced.cap.estimated >= Decimal("0.01"), 10)
    assert (traced.session["cost_usd"], traced.session["llm_calls"]) == ("0.003", 2)


def test_degraded_call_is_one_call_though_its_span_names_the_dear_model(traced, monkeypatch):
    budget = {"name": "cap", "per": "user", "usd": "0.005", "on_exceed": "degrade_model"}
    traced.regulator.reconfigure({"prices": PRICES, "budgets": [budget | {"degrade_to": {"big": "small"}}]})
    with openai_instrumented(traced, monkeypatch), traced.request():
        heard(traced.client("chat"), "chat")
        heard(traced.client("chat"), "chat", stream=True)
    traced.provider.force_flush()
    assert (traced.session["llm_calls"], traced.money) == (2, usd("0.0006"))


@pytest.mark.parametrize("under_a_request", [False, True])
def test_anthropics_own_tracing(traced, under_a_request):
    def calls():
        for is_async in (False, True):
            for stream in (False, True):
                client = traced.client(
                    "messages", is_async, open_telemetry={"tracer_provider": traced.provider}
                )
                heard(client, "messages", stream=stream)

    (traced.request()(calls) if under_a_request else calls)()
    traced.assert_each_call_was_charged_once()


@pytest.mark.parametrize("ending", ["left", "broken"])
def test_claudes_stream_that_ends_early_is_charged_its_output_though_its_span_has_none(traced, ending):
    hold = threading.Event()
    pieces = [("word " * 300, 0.0)] * 2
    traced.model.script(Reply(logprobs=pieces, **({"hold": hold} if ending == "left" else {"hang_up": True})))
    client = traced.client("messages", open_telemetry={"tracer_provider": traced.provider})
    with traced.request(), suppress(APIConnectionError), ask(client, "messages", stream=True) as stream:
        next(event for event in stream if event.type == "content_block_delta" and ending == "left")
    hold.set()
    traced.provider.force_flush()
    # 100 tokens in and one out were reported. The first piece holds 300 words, at $100 a million.
    assert (traced.session["llm_calls"], traced.session["cost_usd"]) == (1, "0.0011")
    assert (traced.cap.estimated > Decimal("0.02"), traced.cap.reserved) == (True, 0)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_refused_call_is_no_model_call_though_it_has_a_span(traced, monkeypatch, api):
    traced.regulator.reconfigure({**CONFIG, "budgets": [{"name": "cap", "per": "user", "calls": 1}]})
    options = {"open_telemetry": {"tracer_provider": traced.provider}} if api == "messages" else {}
    with openai_instrumented(traced, monkeypatch), traced.request():
        ask(traced.client(api, **options), api)
        with pytest.raises(BrakeError):
            ask(traced.client(api, **options), api)
    traced.provider.force_flush()
    assert (traced.session["llm_calls"], traced.session["error_steps"]) == (1, 0)


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return f"Order {order_id} is being indexed."


def pydantic_ai_agent(traced, monkeypatch):
    from pydantic_ai import Agent, capture_run_messages
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    monkeypatch.setattr(
        Agent, "_instrument_default", InstrumentationSettings(tracer_provider=traced.provider)
    )
    provider = OpenAIProvider(openai_client=traced.client("chat", True))
    agent = Agent(
        OpenAIChatModel("big", provider=provider), tools=[lookup_order], model_settings={"max_tokens": 100}
    )
    history = []

    async def say(text):
        with capture_run_messages() as messages:
            try:
                return (await agent.run(text, message_history=history[:], conversation_id="s")).output
            finally:
                history[:] = messages

    return say


def strands_agent(traced, monkeypatch):
    from strands import Agent, tool
    from strands.models.openai import OpenAIModel
    from strands.telemetry.tracer import get_tracer
    from strands.types.exceptions import EventLoopException

    monkeypatch.setattr(get_tracer(), "tracer", traced.provider.get_tracer(get_tracer().service_name))
    model = OpenAIModel(client=traced.client("chat", True), model_id="big", params={"max_tokens": 100})
    agent = Agent(
        model, tools=[tool(lookup_order)], callback_handler=None, trace_attributes={"session.id": "s"}
    )

    async def say(text):
        try:
            return str(await agent.invoke_async(text)).strip()
        except EventLoopException as wrapped:
            raise wrapped.original_exception from None

    return say


def handwritten_agent(traced, monkeypatch):
    client, messages = traced.client("chat", True), []
    tools = [{"type": "function", "function": {"name": "lookup_order", "parameters": ORDER}}]

    async def say(text):
        messages.append({"role": "user", "content": text})
        with openai_instrumented(traced, monkeypatch), traced.request():
            while (reply := (await ask(client, "chat", messages, tools=tools)).choices[0].message).tool_calls:
                (call,) = reply.tool_calls
                result = lookup_order(**json.loads(call.function.arguments))
                messages.extend([reply, {"role": "tool", "tool_call_id": call.id, "content": result}])
        messages.append(reply)
        return reply.content

    return say


each_agent = pytest.mark.parametrize("agent", [handwritten_agent, pydantic_ai_agent, strands_agent])


@each_agent
def test_agents_calls_tools_and_turns_are_counted_once(traced, monkeypatch, agent):
    say = agent(traced, monkeypatch)

    async def talk():
        return [await say(text) for text in ("Where is my order?", "And the one from March?")]

    assert asyncio.run(talk()) == ["Done.", "Done."]
    traced.assert_each_call_was_charged_once()
    counts = [
        traced.session[name] for name in ("turns", "llm_calls", "tool_calls", "tool_errors", "decisions")
    ]
    assert counts == [2, 4, 2, 0, []]


@each_agent
def test_agent_stopped_for_a_loop_goes_on_when_the_user_speaks_again(traced, monkeypatch, agent):
    say = agent(traced, monkeypatch)

    async def talk():
        traced.model.script(*[always_call] * 20, "Never stopped.")
        with pytest.raises(BrakeError, match="repeated_tool_call_loop"):
            await say("Where is my order?")
        assert 11 <= len(traced.model.requests) <= 12  # Ten repeats make a loop, and none is counted twice.
        traced.model.script("Sorry about that.")
        return await say("Leave it, and just tell me the shipping policy.")

    assert asyncio.run(talk()) == "Sorry about that."
    traced.assert_each_call_was_charged_once()
    breaks = [found["reason"] for found in traced.session["decisions"] if found["kind"] == "circuit_break"]
    assert breaks == ["repeated_tool_call_loop"]
    assert (traced.session["turns"], traced.session["error_steps"]) == (2, 0)
    assert not traced.regulator.decide("s").stops


@pytest.mark.parametrize("where", ["span", "baggage"])
def test_session_user_and_tenant_come_from_the_context(traced, where):
    budgets = [
        {"name": "tenants", "per": "tenant.id", "calls": 1},
        {"name": "apps", "per": "service", "calls": 9},
    ]
    traced.regulator.reconfigure({**CONFIG, "budgets": CONFIG["budgets"] + budgets})
    names = {"session.id": "s", "user.id": "u", "tenant.id": 7}
    client, carried = guard(plain_client(traced.model, "chat"), traced.brake), context.get_current()
    for key, value in names.items() if where == "baggage" else ():
        carried = baggage.set_baggage(key, value, carried)
    token = context.attach(carried)
    try:
        with traced.request(**names if where == "span" else {"http.route": "/"}):
            ask(client, "chat")
            with pytest.raises(BrakeError) as refusal:
                ask(client, "chat")
    finally:
        context.detach(token)
    assert (refusal.value.decision.evidence["key"], refusal.value.decision.session) == ("7", "s")
    assert (traced.money, traced.regulator.budgets("apps", "shop")[0].spent) == (usd("0.003"), 1)


def test_configured_session_attribute_goes_before_the_usual_one(traced):
    traced.regulator.reconfigure({**CONFIG, "identity": {"session": ["app.thread"]}})
    with traced.request(**{"session.id": "browser-tab", "app.thread": "s"}):
        ask(guard(plain_client(traced.model, "chat"), traced.brake), "chat")
        assert traced.session["llm_calls"] == 1


def test_processor_knows_the_session_and_user_of_an_open_ancestor(model, monkeypatch):
    processor = RegulatorSpanProcessor(
        {**CONFIG, "budgets": [{"name": "cap", "per": "user", "calls": 1}]}, "memory"
    )
    traced = Traced(model, processor.regulator, processor, processor)
    with openai_instrumented(traced, monkeypatch), traced.request(), traced.request(step=1):
        heard(guard(plain_client(model, "chat", True), processor), "chat")
        with pytest.raises(BrakeError) as refusal:
            heard(guard(plain_client(model, "chat", True), processor), "chat")
    assert (refusal.value.decision.evidence["key"], refusal.value.decision.session) == ("u", "s")
    processor.shutdown()


def test_prompt_text_on_the_span_is_not_passed_on_as_an_attribute(model):
    regulator, requests = Regulator(), []
    check = regulator.check
    regulator.check = lambda request: requests.append(request) or check(request)
    traced = Traced(model, regulator, regulator, SimpleSpanProcessor(InMemorySpanExporter()))
    with traced.request(
        **{"gen_ai.input.messages": "[]", "input.value": "Hi", "note": "x" * 2000, "plan": "pro"}
    ):
        ask(traced.client("chat"), "chat")
    assert requests[0].attributes == {"plan": "pro", "service.name": "shop"}
