"""The receiver against the OTLP specification, and what reaches the backend."""

import gzip
import json
import subprocess
import zlib
from pathlib import Path

import grpc
import pytest
from google.rpc.error_details_pb2 import BadRequest
from google.rpc.status_pb2 import Status
from openai import AsyncOpenAI
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rig.backend import Backend
from rig.batches import PRICES, call, gauge, logs, record, span, traces
from rig.compression import zstd
from rig.model import ScriptedModel, always_call
from rig.programs import need, wait_for
from rig.sidecar import SidecarProcess
from spanbrake.collector import RegulatorSpanProcessor
from spanbrake.collector.otlp import attributes, decode_json

ROOT = Path(__file__).parents[3]
UNKNOWN_FIELD = b"\xf8\x06\x01"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sidecar")
    with Backend() as backend, SidecarProcess(folder, PRICES, forward=backend.http_url) as sidecar:
        yield sidecar, backend


@pytest.fixture
def backend(running):
    sidecar, backend = running
    wait_for(lambda: sidecar.metric("spanbrake_queue_size_bytes") == 0)
    backend.attempts.clear()
    return backend


@pytest.fixture
def sidecar(running, backend):
    return running[0]


def run_looping_agent(exporter, session, brake=None):
    from pydantic_ai import Agent, UsageLimitExceeded, UsageLimits
    from pydantic_ai.capabilities import Instrumentation
    from pydantic_ai.models.instrumented import InstrumentationSettings
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider, sent = TracerProvider(), InMemorySpanExporter()
    if brake:
        provider.add_span_processor(brake)
    provider.add_span_processor(SimpleSpanProcessor(sent))
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=5))

    def lookup_order(order_id: str) -> str:
        return "No such order."

    with ScriptedModel(always_call) as model:
        client = AsyncOpenAI(base_url=model.openai_url, api_key="test")
        agent = Agent(
            OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client)),
            tools=[lookup_order],
            capabilities=[Instrumentation(InstrumentationSettings(tracer_provider=provider))],
        )
        with pytest.raises(UsageLimitExceeded):
            agent.run_sync(
                "Where is my order?", conversation_id=session, usage_limits=UsageLimits(request_limit=12)
            )
    provider.shutdown()
    return sorted(each.context.span_id for each in sent.get_finished_spans())


@pytest.mark.parametrize("protocol", ["grpc", "http"])
def test_real_agent_that_loops_gives_the_backend_every_span_and_one_break(sidecar, backend, protocol):
    exporter = (
        GrpcExporter(sidecar.grpc_address, insecure=True, compression=grpc.Compression.Gzip)
        if protocol == "grpc"
        else HttpExporter(f"{sidecar.http_url}/v1/traces", compression=Compression.Gzip)
    )
    sent = run_looping_agent(exporter, protocol)
    wait_for(lambda: sidecar.metric("spanbrake_queue_size_bytes") == 0)
    assert sorted(int.from_bytes(each.span_id) for each in backend.spans()) == sent
    assert [event["reason"] for _, event in backend.decisions("circuit_break")] == ["repeated_tool_call_loop"]
    # Twelve calls of 100 tokens in and 20 out, at $0.15 and $0.60 a million.
    found = sidecar.session(protocol)
    assert (found["state"], found["llm_calls"], found["cost_usd"]) == ("circuit_break", 12, "0.000324")
    costs = [attributes(each.attributes).get("spanbrake.cost.usd") for each in backend.spans()]
    assert [cost for cost in costs if cost is not None] == [0.000027] * 12
    assert sidecar.metric("spanbrake_sessions_stopped", reason="repeated_tool_call_loop") >= 1


def test_sidecar_behind_our_processor_repeats_neither_its_events_nor_its_costs(sidecar, backend):
    exporter, brake = HttpExporter(f"{sidecar.http_url}/v1/traces"), RegulatorSpanProcessor(store="memory")
    run_looping_agent(exporter, "behind", brake)
    wait_for(lambda: sidecar.metric("spanbrake_queue_size_bytes") == 0)
    assert sorted(event["kind"] for _, event in backend.decisions()) == ["circuit_break", "loop_warn"]
    assert sum(pair.key == "spanbrake.cost.usd" for each in backend.spans() for pair in each.attributes) == 12
    assert sidecar.session("behind")["state"] == "circuit_break"


def test_looping_agent_sent_as_chunked_json_gives_every_span_and_one_break(sidecar, backend):
    lines = (
        (ROOT / "tests/data/captures/pydantic-ai-2.85.0-openai-loop/traces.jsonl").read_bytes().splitlines()
    )
    for line in lines:
        chunks = (line[at : at + 999] for at in range(0, len(line), 999))
        headers = {"content-type": "application/json; charset=utf-8"}
        reply = sidecar.http.post("/v1/traces", content=chunks, headers=headers)
        assert (reply.status_code, reply.json(), reply.headers["content-type"]) == (
            200,
            {},
            "application/json",
        )
    wait_for(lambda: len(backend.requests()) == len(lines))
    scopes = [s for line in lines for group in json.loads(line)["resourceSpans"] for s in group["scopeSpans"]]
    sent = sorted(each["spanId"] for scope in scopes for each in scope["spans"])
    assert sorted(each.span_id.hex() for each in backend.spans()) == sent
    assert len(backend.decisions("circuit_break")) == 1


IDS = {"traceId": "0AF7651916CD43DD8448EB211C80319C", "spanId": "b7ad6b7169203331"}
PARENT = {"traceId": IDS["traceId"].lower(), "spanId": "00F067AA0BA902B7"}
SPAN = IDS | {"parentSpanId": PARENT["spanId"], "kind": 2, "endTimeUnixNano": "9", "links": [PARENT]}
LOG = IDS | {
    "eventName": "paid",
    "body": {"kvlistValue": {"values": [{"key": "n", "value": {"intValue": 3}}]}},
}
METRIC = {"name": "wait", "histogram": {"dataPoints": [{"count": "2", "exemplars": [IDS | {"asDouble": 1}]}]}}


@pytest.mark.parametrize(
    ("signal", "document"),
    [
        ("traces", {"resourceSpans": [{"scopeSpans": [{"spans": [SPAN]}]}]}),
        ("logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": [LOG]}]}]}),
        ("metrics", {"resourceMetrics": [{"scopeMetrics": [{"metrics": [METRIC]}]}]}),
    ],
)
def test_json_passes_with_its_hex_ids_intact_in_either_case(sidecar, backend, signal, document):
    text, ids = json.dumps(document), []
    json.loads(text, object_hook=lambda fields: ids.extend(v for k, v in fields.items() if k.endswith("Id")))
    assert sidecar.post(text, signal).status_code == 200
    assert wait_for(lambda: backend.requests(signal)) == [decode_json(signal, text.encode())]
    assert all(bytes.fromhex(each) in backend.attempts[0].data for each in ids)


@pytest.mark.parametrize(
    ("signal", "sent"), [("traces", traces(span())), ("logs", logs(record("hello"))), ("metrics", gauge(3))]
)
def test_request_that_gains_nothing_is_forwarded_byte_for_byte(sidecar, backend, signal, sent):
    data = UNKNOWN_FIELD + sent.SerializeToString()
    reply = sidecar.post(data, signal)
    assert (reply.status_code, reply.content, reply.headers["content-type"]) == (
        200,
        b"",
        "application/x-protobuf",
    )
    assert not sidecar.export(data, signal).HasField("partial_success")
    wait_for(lambda: len(backend.attempts) == 2)
    assert [(each.path, each.data) for each in backend.attempts] == [(f"/v1/{signal}", data)] * 2


def test_charged_span_gains_its_cost_and_keeps_all_else_even_unknown_fields(sidecar, backend):
    chat = call("unknown fields")
    chat.MergeFromString(UNKNOWN_FIELD)
    sent = traces(chat, span())
    sidecar.export(sent)
    (got,) = wait_for(backend.requests)
    added = got.resource_spans[0].scope_spans[0].spans[0].attributes.pop()
    assert (added.key, added.value.double_value) == ("spanbrake.cost.usd", 0.1)
    assert got.SerializeToString() == sent.SerializeToString()


def test_empty_request_succeeds_and_is_not_forwarded(sidecar, backend):
    assert [sidecar.post(body).status_code for body in (b"", "{}", traces())] == [200, 200, 200]
    assert not sidecar.export(b"").HasField("partial_success")
    assert sidecar.metric("spanbrake_queue_size_bytes") == 0
    assert backend.attempts == []


def test_zstd_of_several_frames_is_decompressed(sidecar, backend):
    data = traces(sent := span()).SerializeToString()
    sidecar.post(
        zstd.compress(data[:50]) + zstd.compress(data[50:]), content_encoding="zstd"
    ).raise_for_status()
    wait_for(lambda: sent in backend.spans())


@pytest.mark.heavy
def test_jdks_http_client_is_counted_though_it_asks_for_an_upgrade(sidecar, backend, tmp_path):
    calls = [call("java"), call("java", name="x" * 300_000)]
    files = [tmp_path / "small", tmp_path / "large"]
    for file, each in zip(files, calls, strict=True):
        file.write_bytes(traces(each).SerializeToString())
    program = Path(__file__).with_name("PostFile.java")
    command = [need("java"), "-XX:TieredStopAtLevel=1", program, f"{sidecar.http_url}/v1/traces", *files]
    assert subprocess.check_output(command, text=True).split() == ["200", "200"]
    assert sidecar.session("java")["llm_calls"] == 2
    wait_for(lambda: {each.span_id for each in calls} <= {each.span_id for each in backend.spans()})


def test_gzip_of_several_members_and_deflate_are_inflated(sidecar, backend):
    data = traces(span(name="x" * 100_000)).SerializeToString()
    sidecar.post(
        gzip.compress(data[:50]) + gzip.compress(data[50:]), content_encoding="gzip"
    ).raise_for_status()
    sidecar.post(zlib.compress(data), content_encoding="deflate").raise_for_status()
    wait_for(lambda: len(backend.attempts) == 2)
    assert [each.data for each in backend.attempts] == [data, data]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"\x0a\x7fcut", {}, 400, "not OTLP protobuf"),
        (b"plain", {"content_encoding": "gzip"}, 400, "not compressed"),
        (gzip.compress(b"", mtime=0)[:-4], {"content_encoding": "gzip"}, 400, "cut short"),
        (b"plain", {"content_encoding": "zstd"}, 400, "not compressed"),
        (zstd.compress(b"request")[:-2], {"content_encoding": "zstd"}, 400, "cut short"),
        (b"", {"content_encoding": "br"}, 415, "gzip"),
    ],
)
def test_bad_protobuf_request_gets_a_protobuf_status(sidecar, body, headers, status, cause):
    reply = sidecar.post(body, **headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/x-protobuf")
    assert cause in Status.FromString(reply.content).message
    assert "retry-after" not in reply.headers


def test_bad_json_request_gets_a_json_status_that_names_the_place(sidecar):
    reply = sidecar.post({"resourceSpans": [{"scopeSpans": 3}]})
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert "resourceSpans[0].scopeSpans" in reply.json()["message"]
    assert reply.json()["details"][0]["@type"].endswith("google.rpc.BadRequest")


def test_bad_grpc_request_is_an_invalid_argument(sidecar):
    with pytest.raises(grpc.RpcError) as caught:
        sidecar.export(b"\x0a\x7fcut")
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    status = Status.FromString(dict(caught.value.trailing_metadata())["grpc-status-details-bin"])
    assert status.details[0].Is(BadRequest.DESCRIPTOR)


def test_wrong_type_method_and_path_are_each_explained(sidecar):
    assert sidecar.post(b"", content_type="text/plain").status_code == 415
    reply = sidecar.http.get("/v1/traces")
    assert (reply.status_code, reply.headers["allow"]) == (405, "POST")
    reply = sidecar.post(b"", "traces/v1/traces")
    assert reply.status_code == 404
    assert "/v1/traces" in Status.FromString(reply.content).message


def test_repeated_fault_is_counted_each_time_and_logged_once(sidecar):
    before = sidecar.metric("spanbrake_requests_refused_total", reason="malformed")
    for _ in range(5):
        sidecar.post(b"\xff")
    assert sidecar.metric("spanbrake_requests_refused_total", reason="malformed") == before + 5
    assert sidecar.log.count("not OTLP") + sidecar.log.count("compressed") == 1


def test_malformed_field_costs_only_that_field(sidecar, backend):
    before = sidecar.metric("spanbrake_malformed_total")
    absurd = call(
        "bad",
        {"gen_ai.usage.input_tokens": 2**62},
        start_time_unix_nano=2**64 - 1,
        end_time_unix_nano=2**64 - 1,
    )
    sidecar.export(
        traces(
            call("bad", {"gen_ai.input.messages": '[{"role": '}), absurd, call("bad", end_time_unix_nano=0)
        )
    )
    assert len(wait_for(backend.spans)) == 3
    assert sidecar.session("bad")["input_tokens"] == 120_000
    assert sidecar.metric("spanbrake_malformed_total") >= before + 2
    assert sidecar.metric("spanbrake_internal_errors_total") == 0


def test_value_that_had_to_be_repaired_is_forwarded_repaired_and_counted(sidecar, backend):
    sidecar.export(traces(span(name="caf__")).SerializeToString().replace(b"caf__", b"caf\xe2\x82"))
    assert [each.name for each in wait_for(backend.spans)] == ["caf\ufffd"]
    assert sidecar.metric("spanbrake_malformed_total", field="otlp_value") == 1


def test_probes_and_metrics_are_on_both_ports_but_the_api_is_on_one(sidecar):
    other = sidecar.metrics_url.removesuffix("/metrics")
    for base in (sidecar.http_url, other):
        assert [
            sidecar.http.get(base + path).status_code for path in ("/healthz", "/readyz", "/metrics")
        ] == [200] * 3
    assert "<html" in sidecar.http.get("/").text
    assert sidecar.http.get(f"{other}/v1/sessions").status_code == 404
