"""A tool loop written by hand on the OpenAI client, stopped by the guard."""

import json
import os
import uuid

from openai import OpenAI
from opentelemetry import trace
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.guard import BrakeError, guard

brake = RegulatorSpanProcessor()
provider = TracerProvider()
provider.add_span_processor(brake)  # Beside your own exporter, in either order.
trace.set_tracer_provider(provider)

# A loop shows in arguments and results, which the instrumentor leaves out by default.
os.environ.setdefault("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
OpenAIInstrumentor().instrument()

client = guard(OpenAI(), brake)


def lookup_order(order_id: str) -> str:
    return f"Order {order_id} is being indexed. Call this tool again."


order = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
tools = [{"type": "function", "function": {"name": "lookup_order", "parameters": order}}]


def answer(question: str) -> str:
    messages = [{"role": "user", "content": question}]
    while True:
        response = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
        reply = response.choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply)
        for call in reply.tool_calls:
            result = lookup_order(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


session = str(uuid.uuid4())
with trace.get_tracer("shop").start_as_current_span("support", attributes={"session.id": session}):
    try:
        print(answer("Where is my order A-1042?"))
    except BrakeError as stop:
        print(f"Stopped: {stop.decision.reason}. {stop.decision.suggestion}")

record = brake.regulator.session(session)
print(f"{record['llm_calls']} model calls cost ${record['cost_usd']}")
