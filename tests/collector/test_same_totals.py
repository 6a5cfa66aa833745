"""The processor, the sidecar and `replay` give each recording its right totals."""

import json
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from rig.application import CALL, Application
from rig.telemetry import START
from spanbrake.collector import RegulatorLogProcessor
from spanbrake.collector.cli import app as cli
from spanbrake.collector.otlp import attributes, decode_json, observations
from spanbrake.collector.sidecar import Sidecar
from spanbrake.regulator import Regulator, totals
from spanbrake.semconv import Reader
from typer.testing import CliRunner

LEVELS = {
    "traces": ("resourceSpans", "scopeSpans", "spans"),
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
}
RECORDINGS = sorted(path.parent for path in (Path(__file__).parents[1] / "data").glob("*/*/expected.json"))


def lines(folder):
    return [
        (file.stem, line)
        for file in sorted(folder.glob("*.jsonl"))
        for line in file.read_bytes().splitlines()
    ]


def through_replay(*files):
    result = CliRunner().invoke(cli, ["replay", *map(str, files), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["sessions"]


def through_sidecar(folder):
    with Sidecar(store="memory") as sidecar, httpx.Client(base_url=sidecar.http_url, verify=False) as client:
        for signal, line in lines(folder):
            client.post(
                f"/v1/{signal}", content=line, headers={"content-type": "application/json"}
            ).raise_for_status()
        return client.get("/v1/sessions").json()["sessions"]


class RecordedIds(RandomIdGenerator):
    span = None

    def generate_span_id(self):
        return int.from_bytes(self.span.span_id)

    def generate_trace_id(self):
        return int.from_bytes(self.span.trace_id)


def context_of(trace_id, span_id):
    ids = trace.SpanContext(int.from_bytes(trace_id), int.from_bytes(span_id), False, trace.TraceFlags(1))
    return trace.set_span_in_context(trace.NonRecordingSpan(ids))


def through_processor(folder):
    """Starts and ends each span, and emits each record, through the real SDK in the order of their times."""
    ids, live, actions = RecordedIds(), {}, []

    def start(scope, span):
        ids.span = span
        parent = context_of(span.trace_id, span.parent_span_id)
        tracer = app.provider.get_tracer(scope or "none")
        live[id(span)] = tracer.start_span(span.name, parent, start_time=span.start_time_unix_nano)

    def end(scope, span):
        live[id(span)].set_attributes(attributes(span.attributes))
        for event in span.events:
            live[id(span)].add_event(event.name, attributes(event.attributes))
        if span.status.code == 2:
            live[id(span)].set_status(trace.StatusCode.ERROR, span.status.message)
        live[id(span)].end(span.end_time_unix_nano)

    def emit(scope, record):
        logs.get_logger(scope).emit(
            timestamp=record.time_unix_nano or record.observed_time_unix_nano,
            context=context_of(record.trace_id, record.span_id),
            event_name=record.event_name,
            attributes=attributes(record.attributes),
            body=attributes(record.body.kvlist_value.values),
        )

    for signal, line in lines(folder):
        request = decode_json(signal, line)
        for scope in (s for r in getattr(request, "resource_spans", ()) for s in r.scope_spans):
            for span in scope.spans:
                actions.append((span.start_time_unix_nano, start, scope.scope.name, span))
                actions.append((span.end_time_unix_nano, end, scope.scope.name, span))
        for scope in (s for r in getattr(request, "resource_logs", ()) for s in r.scope_logs):
            for record in scope.log_records:
                actions.append(
                    (record.time_unix_nano or record.observed_time_unix_nano, emit, scope.scope.name, record)
                )
    with Application(id_generator=ids) as app:
        logs = LoggerProvider(shutdown_on_exit=False)
        logs.add_log_record_processor(RegulatorLogProcessor(app.brake))
        for _, act, scope, item in sorted(actions, key=lambda action: action[0]):
            act(scope, item)
        return app.brake.regulator.sessions()


def check(folder, sessions, *, ordered=True):
    expected = json.loads((folder / "expected.json").read_text())
    found = totals(sessions)
    assert {key: Decimal(found[key]) for key in expected["totals"]} == {
        key: Decimal(value) for key, value in expected["totals"].items()
    }
    if wanted := {
        key: value for key, value in expected.get("session", {}).items() if ordered or key != "turns"
    }:
        [session] = [session for session in sessions if session["id"] == wanted["id"]]
        assert {key: session[key] for key in wanted} == wanted
    breaks = [d for session in sessions for d in session["decisions"] if d["kind"] == "circuit_break"]
    if ordered or not expected["breaks"]:
        assert len(breaks) == expected["breaks"]
    return found


@pytest.mark.parametrize("folder", RECORDINGS, ids=lambda folder: folder.name)
def test_replay_sidecar_and_processor_give_the_same_right_totals(folder):
    replayed = check(folder, through_replay(*sorted(folder.glob("*.jsonl"))))
    assert check(folder, through_sidecar(folder)) == replayed
    assert check(folder, through_processor(folder)) == replayed


@pytest.mark.parametrize("folder", RECORDINGS, ids=lambda folder: folder.name)
def test_records_sent_singly_backwards_and_twice_give_the_same_totals(folder):
    singles = []
    for signal, line in lines(folder):
        request = json.loads(line)
        groups, scopes, items = LEVELS[signal]
        for group in request[groups]:
            for scope in group[scopes]:
                singles += [
                    (signal, {groups: [group | {scopes: [scope | {items: [one]}]}]}) for one in scope[items]
                ]
    regulator, reader = Regulator(), Reader()
    for signal, request in singles[::-1] * 2:
        regulator.ingest(observations(decode_json(signal, json.dumps(request).encode()), reader))
    check(folder, regulator.sessions(), ordered=False)


def test_replay_sidecar_and_processor_charge_nothing_for_a_slow_hit_in_langchains_cache(tmp_path):
    def attributes(id):
        return [
            {"key": key, "value": {"intValue" if type(value) is int else "stringValue": str(value)}}
            for key, value in (CALL | {"gen_ai.response.id": "chatcmpl-" + id * 29}).items()
        ]

    spans = [
        {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "name": "chat",
            "attributes": attributes(id),
        }
        | {"startTimeUnixNano": str(start := START + number * 10**10), "endTimeUnixNano": str(start + took)}
        for number, took, id in ((1, 10**9, "x"), (2, 10**7, "x"), (3, 10**9, "y"))
    ]
    scope = {"scope": {"name": "opentelemetry.instrumentation.genai.langchain"}, "spans": spans}
    (file := tmp_path / "traces.jsonl").write_text(json.dumps({"resourceSpans": [{"scopeSpans": [scope]}]}))
    for sessions in (through_replay(file), through_sidecar(tmp_path), through_processor(tmp_path)):
        assert (totals(sessions)["llm_calls"], totals(sessions)["cost_usd"]) == (2, "0.2")
