"""A real agent library and the real OpenAI client, against a scripted model and a real OTLP backend."""

import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rig.application import Application
from rig.backend import Backend
from rig.model import Reply, ScriptedModel, Tool


@pytest.mark.parametrize("brake_first", [True, False])
@pytest.mark.parametrize(("orders", "breaks"), [([7] * 9, 1), (range(9), 0)], ids=["looping", "healthy"])
@pytest.mark.usefixtures("steady_clock")
def test_backend_gets_every_span_and_one_break_for_a_loop(orders, breaks, brake_first):
    script = [Reply(tools=[Tool("lookup", {"order": order})]) for order in orders]
    with ScriptedModel(*script, "No order was found.") as model, Backend() as backend:
        with Application(store=None, brake_first=brake_first) as app:
            app.provider.add_span_processor(
                BatchSpanProcessor(OTLPSpanExporter(f"{backend.http_url}/v1/traces"))
            )
            agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(model.openai_url, "test")))
            agent.instrument = InstrumentationSettings(tracer_provider=app.provider)

            @agent.tool_plain
            def lookup(order: int) -> str:
                return "not found"

            agent.run_sync("Where is my order?", conversation_id="s")
            assert app.brake.decide("s").stops == breaks
            assert app.metric("spanbrake.sessions.stopped") == breaks
            # Ten calls of 100 tokens in at $0.15 a million and 20 out at $0.60.
            assert app.brake.regulator.session("s")["cost_usd"] == "0.00027"
        assert len(backend.spans()) == 1 + 10 + 9
        assert [span.name for span, _ in backend.decisions("circuit_break")] == [
            "execute_tool lookup"
        ] * breaks
