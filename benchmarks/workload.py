"""Spans to measure on: labelled runs, a file of OTLP/JSON lines, or generated ones."""

import json
import random
import tempfile
import time
from itertools import chain, zip_longest
from pathlib import Path

import labelled
import labelled_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from spanbrake.collector.otlp import decode_json

BATCH = 512
GLOBAL = {"budgets": [{"name": "month", "per": "global", "usd": 10**6, "window": "month"}]}
PER_USER = {"budgets": [{"name": "month", "per": "user", "usd": 10**6, "window": "month"}]}
_CONTENT = (".messages", ".arguments", ".result")
_chance = random.Random(0)
_WORDS = ["".join(_chance.choices("etaoinshrdlcumwf", k=_chance.randint(2, 9))) for _ in range(3000)]
_WEIGHTS = [1 / rank for rank in range(1, len(_WORDS) + 1)]


def read(path):
    """The requests in a file of OTLP/JSON lines, or those of the labelled runs in a folder's runs/."""
    if path.is_dir():
        with tempfile.TemporaryDirectory() as folder:
            spans = Path(folder, "spans.jsonl")
            labelled_spans.write(labelled.read(path / "runs"), spans, int(time.time()) - 3600)
            return read(spans)
    with path.open("rb") as lines:
        return [decode_json("traces", line) for line in lines]


def prose(chance, size):
    """Sentences of made-up words, as unevenly frequent as real ones."""
    words = chance.choices(_WORDS, _WEIGHTS, k=size // 5 + 1)
    return ". ".join(" ".join(words[at : at + 14]) for at in range(0, len(words), 14))[:size]


def generated(sessions=2000, steps=20, size=400, first=1, *, content=True, history=False):
    """One request for each session, of `steps` spans: model calls and tools in turn, then an answer.

    A prompt holds the task and the last exchange, or with `history` every exchange so far.
    """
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
                    "gen_ai.response.id": f"chatcmpl-{number}-{step}",
                    "gen_ai.usage.input_tokens": chance.randint(500, 30_000),
                    "gen_ai.usage.output_tokens": chance.randint(20, 500),
                    "gen_ai.input.messages": json.dumps([task, *exchange]),
                    "gen_ai.output.messages": json.dumps([reply]),
                }
            else:
                result = f"{step} {chance.choice(texts)}"
                answer = {"type": "tool_call_response", "id": call["id"], "response": result}
                exchange = [*(exchange if history else ()), reply, {"role": "tool", "parts": [answer]}]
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
            kept = {key: value for key, value in attributes.items() if content or not key.endswith(_CONTENT)}
            _set(span, kept | {"gen_ai.conversation.id": f"s{number}"})
        yield request


def summaries(count, size):
    """Sessions of one model call, which is given a new document of `size` bytes and answers in 3 KB."""
    chance, request, now = random.Random(size), ExportTraceServiceRequest(), time.time_ns()
    spans = request.resource_spans.add().scope_spans.add().spans

    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    for number in range(count):
        span = spans.add(trace_id=chance.randbytes(16), span_id=chance.randbytes(8), name="chat")
        span.start_time_unix_nano, span.end_time_unix_nano = now - 10**9, now
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.conversation.id": f"summary-{number}",
            "gen_ai.usage.input_tokens": size // 4,
            "gen_ai.usage.output_tokens": 750,
            "gen_ai.input.messages": said("user", f"Summarise this: {prose(chance, size)}"),
            "gen_ai.output.messages": said("assistant", prose(chance, 3000)),
        }
        _set(span, attributes)
    return [request]


def interleaved(requests, at_once=BATCH):
    """The runs' spans as they come when `at_once` runs are under way: one of each in turn, and no root."""
    runs = [request.resource_spans[0].scope_spans[0].spans for request in requests]
    mixed = ExportTraceServiceRequest()
    spans = mixed.resource_spans.add().scope_spans.add().spans
    for first in range(0, len(runs), at_once):
        spans.extend(filter(None, chain.from_iterable(zip_longest(*runs[first : first + at_once]))))
    for span in spans:
        span.parent_span_id = b"\xff" * 8
    return [mixed]


def rebatch(requests):
    """The same spans in the same order, 512 to a request."""
    batches, room, heading = [], 0, None
    for group in (group for request in requests for group in request.resource_spans):
        for scoped in group.scope_spans:
            for span in scoped.spans:
                if not room:
                    batches.append(ExportTraceServiceRequest())
                    room, heading = BATCH, None
                if heading != (group.resource, scoped.scope):
                    heading = (group.resource, scoped.scope)
                    added = batches[-1].resource_spans.add(resource=group.resource)
                    target = added.scope_spans.add(scope=scoped.scope).spans
                target.append(span)
                room -= 1
    return batches


def plain_batches(count):
    """Traces of a web request and seven queries, as HTTP and database instrumentation writes them."""
    chance, now, request = random.Random(0), time.time_ns(), ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.add(key="service.name", value={"string_value": "shop"})
    spans = group.scope_spans.add().spans
    peer = {"server.address": "shop.internal", "server.port": 443, "network.peer.address": "10.1.2.3"}
    served = peer | {
        "http.request.method": "GET", "http.route": "/orders/{id}", "http.response.status_code": 200,
        "url.path": "/orders/1042", "url.scheme": "https", "network.protocol.version": "1.1",
        "user_agent.original": "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0",
    }  # fmt: skip
    queried = peer | {
        "db.system.name": "postgresql", "db.namespace": "shop", "db.operation.name": "SELECT",
        "db.collection.name": "orders", "db.query.text": "SELECT id, status, total FROM orders WHERE id = $1",
    }  # fmt: skip
    for _ in range(count * BATCH // 8):
        trace_id, root = chance.randbytes(16), chance.randbytes(8)
        for place in range(8):
            now += 10**6
            span = spans.add(
                trace_id=trace_id, name="work", start_time_unix_nano=now - 999, end_time_unix_nano=now
            )
            span.span_id, span.parent_span_id = (root, b"") if place == 7 else (chance.randbytes(8), root)
            _set(span, served if place == 7 else queried)
    return rebatch([request])


def _set(span, attributes):
    for key, value in attributes.items():
        span.attributes.add(key=key, value={"int_value" if type(value) is int else "string_value": value})
