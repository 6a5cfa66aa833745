from pathlib import Path

import pytest
from rig.batches import PRICES, call, logs, pairs, record, said, span, traces
from rig.sidecar import SidecarProcess
from spanbrake.collector.otlp import SIGNALS, attributes, decode_json, observations
from spanbrake.collector.sidecar.redact import redact
from spanbrake.semconv import Reader

CAPTURES = sorted((Path(__file__).parents[2] / "data/captures").iterdir())
RECORDINGS = sorted((Path(__file__).parents[2] / "data/recordings").iterdir())
PHRASES = [b"A-1042", b"support agent", b"shipped", b"Look up an order"]
KEY = "sk-" + "Ab1" * 12


def redacted(request, strip):
    signal = next(signal for signal, shape in SIGNALS.items() if isinstance(request, shape.request))
    redact(signal, request, strip=strip, pause=lambda: None)
    return request


def first_span(request):
    return request.resource_spans[0].scope_spans[0].spans[0]


def accounts(request):
    found = observations(request, Reader())
    return [(each.names, each.cost and each.cost.metered and each.cost.model) for each in found]


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.name)
def test_strip_leaves_no_prompt_answer_or_tool_text_of_any_library(capture):
    sent = [(file.stem, line) for file in capture.glob("*.jsonl") for line in file.read_bytes().splitlines()]
    assert any(b"A-1042" in line for _, line in sent)
    for signal, line in sent:
        data = redacted(decode_json(signal, line), strip=True).SerializeToString()
        assert [phrase for phrase in PHRASES if phrase in data] == []


@pytest.mark.parametrize(
    "name", ["pydantic-ai-2.85.0-openai", "openllmetry-0.62.4-openai", "vercel-ai-6.0.347-openai"]
)
def test_strip_keeps_models_usage_sessions_and_users(name):
    for line in (CAPTURES[0].parent / name / "traces.jsonl").read_bytes().splitlines():
        assert accounts(redacted(decode_json("traces", line), strip=True)) == accounts(
            decode_json("traces", line)
        )


@pytest.mark.parametrize("recording", RECORDINGS, ids=lambda path: path.name)
def test_strip_leaves_no_text_or_command_of_a_framework_or_coding_agent(recording):
    for file in recording.glob("*.jsonl"):
        for line in file.read_bytes().splitlines():
            data = redacted(decode_json(file.stem, line), strip=True).SerializeToString()
            assert [phrase for phrase in (*PHRASES, b"order.txt", b"missing.txt") if phrase in data] == []


def test_strip_takes_text_under_keys_that_no_library_has_used_yet():
    more = {
        "gen_ai.future.notes": "private",
        "gen_ai.tool.call.arguments.name": "private",
        "gen_ai.tool.call.arguments.pin": 1234,
        "embedding.embeddings.0.embedding.vector": [0.5],
        "llm.user": {"said": "private"},
        "app.question": "private",
        "tenant": "acme",
    }
    assert set(attributes(first_span(redacted(traces(call(more=more)), True)).attributes)) & set(more) == {
        "tenant"
    }


def test_strip_leaves_ordinary_telemetry_all_but_the_text_of_its_errors():
    thrown = {
        "name": "exception",
        "attributes": pairs({"exception.type": "E", "exception.message": "private"}),
    }
    plain = span({"db.query.text": "SELECT 1"}, events=[thrown], status={"code": 2, "message": "private"})
    got = first_span(redacted(traces(plain), True))
    assert attributes(got.attributes) == {"db.query.text": "SELECT 1"}
    assert (attributes(got.events[0].attributes), got.status.code, got.status.message) == (
        {"exception.type": "E"},
        2,
        "",
    )
    line = logs(record("GET / 200"))
    assert b"GET / 200" in redacted(line, True).SerializeToString()


def test_mask_reaches_every_place_that_holds_text():
    secret = f"use {KEY} now"
    held = {"text": secret, "list": [secret], "map": {"inner": secret}, "db.password": "letmein", "n": 3}
    request = traces(
        span(held, name=secret, status={"message": secret}, links=[{"attributes": pairs(held)}],
             events=[{"name": secret, "attributes": pairs(held)}])
    )  # fmt: skip
    request.resource_spans[0].resource.attributes.add(**pairs(held)[0])
    for each in (request, logs(record({"content": [secret]}, held))):
        data = redacted(each, strip=False).SerializeToString()
        assert KEY.encode() not in data
        assert b"letmein" not in data
    masked = "use [masked] now"
    assert attributes(first_span(request).attributes) == {
        "text": masked, "list": (masked,), "map": {"inner": masked}, "db.password": "[masked]", "n": 3
    }  # fmt: skip


def test_prompts_are_judged_locally_and_never_reach_the_disk_or_the_backend(tmp_path, backend):
    config = PRICES | {"guardrail": {"input": ["plutonium"]}, "sidecar": {"forward": {"content": "strip"}}}
    backend.awake.clear()
    with SidecarProcess(tmp_path, config, forward=backend.grpc_url) as sidecar:
        sidecar.export(traces(call(more={"gen_ai.input.messages": said("user", "Zanzibar sells plutonium")})))
        sidecar.export(logs(record({"content": "Zanzibar"}, event_name="gen_ai.user.message")), "logs")
        assert not any(b"Zanzibar" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
        backend.awake.set()
        assert sidecar.stop() == 0
    assert len(backend.decisions("guardrail_block")) == len(backend.items("logs")) == 1
    assert not any(b"Zanzibar" in attempt.data for attempt in backend.attempts)
