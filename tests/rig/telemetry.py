"""Telemetry for the tests of the reader: made by hand, taken from the captures, or recorded live."""

import json
from pathlib import Path

from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from spanbrake.collector.otlp import decode_json, observations
from spanbrake.semconv import RawLog, RawSpan, Reader

CAPTURES = Path(__file__).parents[1] / "data" / "captures"
START = 1_767_225_600 * 10**9
TRACE, SPAN = "a" * 32, "b" * 16
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o"}


def span(attributes, name="span", start=START, end=START + 10**9, resource=None, **more):
    return RawSpan(TRACE, SPAN, "", name, start, end, attributes, resource or {}, **more)


def read(attributes, **more):
    return Reader().span(span(attributes, **more))


def record(name, body=None, attributes=None, tick=0, span_id=SPAN, **more):
    return RawLog(TRACE if span_id else "", span_id, name, START + tick, attributes or {}, {}, body, **more)


def said(role, *parts):
    """A message of the conventions. A string is a text part."""
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
    }


def asks(call_id, name, **arguments):
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def answers(call_id, response):
    return {"type": "tool_call_response", "id": call_id, "response": response}


def chat(prompt=None, reply=None):
    given = {"gen_ai.input.messages": prompt, "gen_ai.output.messages": reply}
    return CHAT | {key: json.dumps(messages) for key, messages in given.items() if messages}


def events(seen, kind):
    """The events of one kind, in one observation or several."""
    return [e for one in (seen if isinstance(seen, list) else [seen]) for e in one.events if type(e) is kind]


def captured(folder):
    """The OTLP requests of one capture."""
    files = sorted(folder.glob("*.jsonl"), reverse=True)
    return [decode_json(file.stem, line) for file in files for line in file.read_bytes().splitlines()]


class Recorder:
    """Real SDK providers, whose spans and logs are read as the sidecar would read them."""

    def __init__(self):
        self._spans, self._logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
        self.tracer_provider = TracerProvider(shutdown_on_exit=False)
        self.tracer_provider.add_span_processor(SimpleSpanProcessor(self._spans))
        self.logger_provider = LoggerProvider(shutdown_on_exit=False)
        self.logger_provider.add_log_record_processor(SimpleLogRecordProcessor(self._logs))

    def read(self):
        reader = Reader()
        requests = encode_spans(self._spans.get_finished_spans()), encode_logs(self._logs.get_finished_logs())
        return [seen for request in requests for seen in observations(request, reader)]
