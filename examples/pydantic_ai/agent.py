"""A Pydantic AI agent whose OpenAI client is guarded."""

import uuid

from openai import AsyncOpenAI
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, guard

brake = RegulatorSpanProcessor()
provider = TracerProvider()
provider.add_span_processor(brake)  # Beside your own exporter, in either order.
trace.set_tracer_provider(provider)
Agent.instrument_all()

client = guard(AsyncOpenAI(), brake)
agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client)))


@agent.tool_plain
def lookup_order(order_id: str) -> str:
    """Look up an order by its id."""
    return f"Order {order_id} is being indexed. Call this tool again."


session = str(uuid.uuid4())
try:
    print(agent.run_sync("Where is my order A-1042?", conversation_id=session).output)
except BrakeError as stop:
    print(f"Stopped: {stop.decision.reason}. {stop.decision.suggestion}")

record = brake.regulator.session(session)
print(f"{record['llm_calls']} model calls cost ${record['cost_usd']}")
