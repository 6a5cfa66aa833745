"""A coding agent's spans that hold no usage are a gap, unless its log records come."""

import json
import time

import httpx
import pytest
from google.protobuf.json_format import MessageToJson
from rig.batches import logs, record, span, traces
from spanbrake.collector import missing_usage_logs
from spanbrake.collector.cli import app as cli
from spanbrake.collector.otlp import observations
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Regulator
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.runtime.log import last_seen
from spanbrake.semconv import Reader
from typer.testing import CliRunner

COUNTS = {"conversation.id": "s", "model": "gpt-5", "input_token_count": 9, "output_token_count": 5}
AGENTS = {
    "gemini-cli": ({"gen_ai.operation.name": "llm_call", "session.id": "s"}, "gemini_cli.api_response"),
    "codex": ({"codex.turn.token_usage.input_tokens": 9, "thread.id": "s"}, "codex.sse_event"),
}


def telemetry(agent):
    attributes, event = AGENTS[agent]
    spans = traces(span(attributes))
    spans.resource_spans[0].scope_spans[0].scope.name = agent
    return spans, logs(record("", COUNTS | {"event.name": event}))


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize(("signals", "count"), [((0,), 1), ((0, 1), None), ((1, 0), None)])
def test_replay_shows_the_gap_only_without_the_records(agent, signals, count, tmp_path):
    file, requests = tmp_path / "agent.jsonl", telemetry(agent)
    file.write_text("\n".join(MessageToJson(requests[signal], indent=None) for signal in signals))
    report = json.loads(CliRunner().invoke(cli, ["replay", str(file), "--json"]).stdout)
    assert {gap["gap"]: gap["count"] for gap in report["gaps"]}.get("no_logs") == count
    assert report["totals"]["llm_calls"] == len(signals) - 1


@pytest.mark.parametrize(("records_come", "missing"), [(True, 0), (False, 1)])
def test_the_records_have_a_minute_to_come(records_come, missing):
    now = time.time_ns()
    regulator, (spans, records) = Regulator(clock=lambda: now), telemetry("codex")
    awaited = missing_usage_logs.AwaitedLogs(regulator)
    awaited.add(*observations(spans, Reader()))
    now += 59 * SECOND
    assert awaited.missing() == 0
    regulator.ingest(observations(records, Reader()) if records_come else [])
    now += SECOND
    assert [awaited.missing(), awaited.missing()] == [missing, 0]


def test_sidecar_logs_and_counts_the_gap(caplog, monkeypatch):
    last_seen.clear()
    monkeypatch.setattr(missing_usage_logs, "_WAIT", 0)
    with Sidecar(store="memory") as sidecar:
        body = telemetry("gemini-cli")[0].SerializeToString()
        httpx.post(
            f"{sidecar.http_url}/v1/traces", content=body, headers={"content-type": "application/x-protobuf"}
        )
        deadline = time.monotonic() + 20
        while 'spanbrake_gaps_total{gap="no_logs"} 1' not in httpx.get(sidecar.metrics_url).text:
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert caplog.text.count("without the log records") == 1
