"""The same spans, made by the real SDK, in each format that other tools save."""

import copy
import io
import json
import random
import tracemalloc

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common._log_encoder import encode_logs
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import (
    ConsoleLogRecordExporter,
    InMemoryLogRecordExporter,
    SimpleLogRecordProcessor,
)
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.trace import Status, StatusCode, set_span_in_context
from rig.saved import NEW_YEAR, spanbrake
from spanbrake.collector.replay import Recording, json_requests, json_stream
from spanbrake.regulator import Config

CHAT = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
    "gen_ai.response.finish_reasons": ["length"],
}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
RESOURCE = Resource({"service.name": "shop"})


class LeadingZeros(RandomIdGenerator):
    def generate_trace_id(self):
        return super().generate_trace_id() >> 20

    def generate_span_id(self):
        return super().generate_span_id() >> 8


def make_spans():
    exporter, provider = (
        InMemorySpanExporter(),
        TracerProvider(resource=RESOURCE, id_generator=LeadingZeros()),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, start = provider.get_tracer("test"), NEW_YEAR * 10**9
    agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s"}
    root = tracer.start_span("agent", attributes=agent, start_time=start)
    for second, attributes in enumerate([CHAT, TOOL, CHAT]):
        begins = start + second * 10**9
        span = tracer.start_span("step", set_span_in_context(root), attributes=attributes, start_time=begins)
        if attributes is TOOL:
            span.set_status(Status(StatusCode.ERROR, "no such index"))
        else:
            span.add_event("gen_ai.user.message", {"content": f"Question {second}?"})
        span.end(begins + 5 * 10**8)
    root.end(start + 9 * 10**9)
    return exporter.get_finished_spans()


SPANS = make_spans()


def protobuf_json(**options):
    return MessageToDict(encode_spans(SPANS), **options)


def grafana():
    batches = protobuf_json()["resourceSpans"]
    for batch in batches:
        batch["instrumentationLibrarySpans"] = [
            {"spans": scoped["spans"], "instrumentationLibrary": scoped["scope"]}
            for scoped in batch.pop("scopeSpans")
        ]
    return batches


def tags_of(span):
    tags = {
        key: json.dumps(value) if isinstance(value, tuple) else value
        for key, value in span.attributes.items()
    }
    return tags | {"otel.scope.name": "test"}


def jaeger():
    def pairs(values):
        return [{"key": key, "value": value} for key, value in values.items()]

    def convert(span):
        trace, failed = f"{span.context.trace_id:x}", span.status.status_code is StatusCode.ERROR
        error = {"error": True, "otel.status_description": span.status.description} if failed else {}
        parents = (
            [{"refType": "CHILD_OF", "traceID": trace, "spanID": f"{span.parent.span_id:x}"}]
            if span.parent
            else []
        )
        return {
            "traceID": trace,
            "spanID": f"{span.context.span_id:x}",
            "operationName": span.name,
            "references": [{"refType": "FOLLOWS_FROM", "traceID": "f", "spanID": "f"}, *parents],
            "startTime": span.start_time // 1000,
            "duration": (span.end_time - span.start_time) // 1000,
            "tags": pairs(tags_of(span) | error),
            "logs": [{"fields": pairs({"event": event.name, **event.attributes})} for event in span.events],
            "processID": "p1",
        }

    spans = [convert(span) for span in reversed(SPANS)]
    return {"traceID": spans[0]["traceID"], "spans": spans, "processes": {"p1": {"serviceName": "shop"}}}


def zipkin(annotation='{{"{}": {}}}'):
    return [
        {
            "traceId": f"{span.context.trace_id:032x}",
            "id": f"{span.context.span_id:016x}",
            **({"parentId": f"{span.parent.span_id:016x}"} if span.parent else {}),
            "name": span.name,
            "timestamp": span.start_time // 1000,
            "duration": (span.end_time - span.start_time) // 1000,
            "localEndpoint": {"serviceName": "shop"},
            "tags": {key: str(value) for key, value in tags_of(span).items()}
            | ({"error": span.status.description} if span.status.description else {}),
            "annotations": [
                {"value": annotation.format(event.name, json.dumps(dict(event.attributes)))}
                for event in span.events
            ],
        }
        for span in reversed(SPANS)
    ]


def console(spans=SPANS):
    ConsoleSpanExporter(out=(out := io.StringIO())).export(spans)
    return out.getvalue()


FORMATS = {
    "base64 ids": protobuf_json(),
    "protobuf's field names": protobuf_json(preserving_proto_field_name=True),
    "otlp before 0.15": {"resourceSpans": grafana()},
    "tempo v1": {"batches": protobuf_json()["resourceSpans"]},
    "tempo v2": {"trace": protobuf_json(), "metrics": {"inspectedBytes": "1"}},
    "grafana": {"batches": grafana()},
    "jaeger": {"data": [jaeger()], "total": 0, "errors": None},
    "jaeger's bare trace": jaeger(),
    "jaeger v3": {"result": protobuf_json()},
    "zipkin": zipkin(),
    "zipkin's traces": [zipkin()],
    "zipkin from java": zipkin('"{}":{}'),
    "zipkin from the collector": zipkin("{}|{}|0"),
}


def read(tmp_path, data):
    (path := tmp_path / "saved").write_bytes(data if isinstance(data, bytes) else data.encode())
    recording = Recording([path])
    return list(recording.observations(Config())), recording.damaged


@pytest.fixture
def expected(tmp_path):
    found, _ = read(tmp_path, encode_spans(SPANS).SerializeToString())
    assert [each.cost and each.cost.finish_reason for each in found[:3]] == ["length", None, "length"]
    assert (found[0].events[0].text, found[1].events[0].failed) == ("Question 0?", True)
    return found


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_says_what_otlp_says(tmp_path, expected, name, indent):
    assert read(tmp_path, json.dumps(FORMATS[name], indent=indent)) == (expected, 0)


def test_console_output_says_the_same_but_for_the_scope(tmp_path, expected):
    for each in expected:
        each.scope = ""
    assert read(tmp_path, console()) == (expected, 0)
    printed = "Starting\n" + console(SPANS[:1]) + "{'a': 1}\n" + console(SPANS[1:])
    assert read(tmp_path, printed.replace('"kind"', '"score": NaN,\n    "kind"')) == (expected, 2)


def test_console_logs_say_what_otlp_logs_say(tmp_path):
    out, memory, provider = io.StringIO(), InMemoryLogRecordExporter(), LoggerProvider(resource=RESOURCE)
    for exporter in (ConsoleLogRecordExporter(out), memory):
        provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    provider.get_logger("test").emit(
        timestamp=NEW_YEAR * 10**9,
        event_name="gen_ai.client.inference.operation.details",
        attributes=CHAT,
        context=set_span_in_context(TracerProvider().get_tracer("test").start_span("chat")),
    )
    [wanted], _ = read(tmp_path, encode_logs(memory.get_finished_logs()).SerializeToString())
    wanted.scope = ""
    assert wanted.cost.usage.input_tokens == 1000
    assert read(tmp_path, out.getvalue()) == ([wanted], 0)


def test_a_damaged_span_in_any_format_costs_only_itself(tmp_path):
    trace, spans, printed = jaeger(), zipkin(), console()
    trace["spans"][1]["startTime"] = "soon"
    del spans[1]["annotations"][0]["value"]
    for text in (json.dumps({"data": [trace]}), json.dumps(spans), printed[:300] + "\n" + console(SPANS[1:])):
        found, damaged = read(tmp_path, text)
        assert (len(found), damaged) == (3, 1)


@pytest.mark.parametrize("name", ["jaeger", "zipkin", "tempo v2"])
def test_a_cut_file_keeps_its_whole_spans_and_never_half_of_one(tmp_path, expected, name):
    text, costs, counts = json.dumps(FORMATS[name], indent=1), [each.cost for each in expected], set()
    for end in range(len(text) // 2, len(text) - 1, 97):
        found, damaged = read(tmp_path, text[:end])
        assert damaged
        assert all(each.cost in costs for each in found)
        counts.add(len(found))
    assert len(counts) > 1


def test_no_value_anywhere_in_a_file_gives_a_traceback(tmp_path):
    draw, odd = random.Random(2), [None, -1, 10**30, 1e308, "x", "", [], {}, [None], [{}], {"a": []}, True]
    documents, outcomes = [*FORMATS.values(), json.loads(console(SPANS[:1]))], set()
    for _ in range(200):
        document = node = copy.deepcopy(draw.choice(documents))
        while True:
            key = draw.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or not node[key] or draw.random() < 0.15:
                break
            node = node[key]
        node[key] = draw.choice(odd)
        text = json.dumps(FORMATS["zipkin"]) + "\n" + json.dumps(document, indent=draw.choice([None, 1]))
        found, damaged = read(tmp_path, text)
        assert 4 <= len(found) <= 8
        outcomes.add(damaged > 0)
    assert outcomes == {True, False}


@pytest.mark.parametrize("name", ["jaeger", "zipkin", "jaeger v3"])
def test_a_large_file_is_never_held_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(json_stream, "LINE_BYTES", 2**16)
    monkeypatch.setattr(json_requests, "BATCH_BYTES", 2**16)
    many = {
        "jaeger": {"data": [jaeger()] * 200},
        "zipkin": zipkin() * 200,
        "jaeger v3": {"result": {"resourceSpans": protobuf_json()["resourceSpans"] * 200}},
    }
    (path := tmp_path / "large").write_text(json.dumps(many[name]).replace('"step"', f'"{"n" * 10_000}"'))
    stream = Recording([path]).observations(Config())
    next(stream)
    tracemalloc.start()
    rest, (_, peak) = sum(1 for _ in stream), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rest == 799
    assert peak < path.stat().st_size / 4


def test_replay_and_tune_read_the_same_files(tmp_path):
    (path := tmp_path / "saved").write_text("Starting\n" + json.dumps(FORMATS["jaeger"]))
    assert spanbrake("replay", path, "--json").json["totals"]["cost_usd"] == "0.007"
    tuned = spanbrake("tune", path, "--json").json
    assert (tuned["spent"]["usd"], tuned["damaged_records"]) == ("0.007", 1)
