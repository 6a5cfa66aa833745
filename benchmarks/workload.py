"""Spans to measure on: a file of OTLP/JSON lines, or generated agent runs of about the same size."""

import json
import random
import time
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from spanbrake.collector.otlp import decode_json

_chance = random.Random(0)
_WORDS = ["".join(_chance.choices("etaoinshrdlcumwf", k=_chance.randint(2, 9))) for _ in range(3000)]
_WEIGHTS = [1 / rank for rank in range(1, len(_WORDS) + 1)]


def read(path):
    with Path(path).open("rb") as lines:
        return [decode_json("traces", line) for line in lines]


def prose(chance, size):
    """Sentences of made-up words, as unevenly frequent as real ones."""
    words = chance.choices(_WORDS, _WEIGHTS, k=size // 5 + 1)
    return ". ".join(" ".join(words[at : at + 14]) for at in range(0, len(words), 14))[:size]


def generated(sessions=2000, steps=20, size=400, first=1):
    """One request for each session, of `steps` spans: model calls and tools in turn, then an answer."""
    chance, now = random.Random(first), time.time_ns() - 3600 * 10**9
    texts = [prose(chance, size) for _ in range(200)]
    for number in range(first, first + sessions):
        request = ExportTraceServiceRequest()
        spans = request.resource_spans.add().scope_spans.add().spans
        task = {"role": "user", "parts": [{"type": "text", "content": f"{number} {chance.choice(texts)}"}]}
        exchange = []
        for step in range(steps):
            if step % 2 == 0:
                call = {"id": f"call_{step}", "name": f"tool_{step % 7}", "arguments": f'{{"line": {step}}}'}
                parts = [{"type": "text", "content": chance.choice(texts)}]
                parts += [{"type": "tool_call", **call}] * (step + 2 < steps)
                reply = {"role": "assistant", "parts": parts}
                attributes = {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": "openai",
                    "gen_ai.request.model": "gpt-4o-mini",
                    "gen_ai.usage.input_tokens": chance.randint(500, 30_000),
                    "gen_ai.usage.output_tokens": chance.randint(20, 500),
                    "gen_ai.input.messages": json.dumps([task, *exchange]),
                    "gen_ai.output.messages": json.dumps([reply]),
                }
            else:
                result = f"{step} {chance.choice(texts)}"
                answer = {"type": "tool_call_response", "id": call["id"], "response": result}
                exchange = [reply, {"role": "tool", "parts": [answer]}]
                attributes = {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": call["name"],
                    "gen_ai.tool.call.id": call["id"],
                    "gen_ai.tool.call.arguments": call["arguments"],
                    "gen_ai.tool.call.result": result,
                }
            start = now + step * 10**7
            span = spans.add(trace_id=number.to_bytes(16), span_id=(step + 1).to_bytes(8), name="step")
            span.start_time_unix_nano, span.end_time_unix_nano = start, start + 5 * 10**6
            for key, value in (attributes | {"gen_ai.conversation.id": f"s{number}"}).items():
                span.attributes.add(
                    key=key, value={"int_value" if type(value) is int else "string_value": value}
                )
        yield request
