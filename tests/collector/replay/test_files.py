import gzip
import json
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from rig.saved import chat, looping, request, save, spanbrake
from spanbrake.collector.otlp import decode_json
from spanbrake.collector.replay import Recording, json_stream
from spanbrake.regulator import Config

CAPTURE = Path(__file__).parents[2] / "data/captures/google-adk-2.17.1-openai"
REQUESTS = [request(looping("loop")), request([chat("好き", 40), chat("好き", 41)], "other")]
LINES = "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in REQUESTS).encode()
PRETTY = "".join(json.dumps(one, indent=2) for one in REQUESTS).encode()
PROTOBUF = [decode_json("traces", one).SerializeToString() for one in REQUESTS]


def framed(messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def metrics():
    gauge = {"name": "sixteen.bytes.ok", "description": "8 bytes.", "sum": {"data_points": [{"as_int": 1}]}}
    return ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [gauge]}]}])


def replayed(tmp_path, data):
    (path := tmp_path / "saved").write_bytes(data)
    return spanbrake("replay", path, "--json")


FORMS = {
    "windows line ends": LINES.replace(b"\n", b"\r\n"),
    "byte-order marks": b"".join(b"\xef\xbb\xbf" + line for line in LINES.splitlines(keepends=True)),
    "blank lines": b"\n \n" + LINES.replace(b"\n", b"\n\n"),
    "no last line end": LINES.rstrip(),
    "no line ends": LINES.replace(b"\n", b""),
    "pretty": PRETTY,
    "pretty after a blank line": b"\n" + PRETTY,
    "pretty with a byte-order mark": b"\xef\xbb\xbf" + PRETTY.replace(b"\n", b"\r\n"),
    "array": json.dumps(REQUESTS).encode(),
    "pretty array": json.dumps(REQUESTS, indent=1, sort_keys=True).encode(),
    "pretty documents in a bare array": b"[\n%s\n]" % PRETTY.replace(b"}{", b"},\n{"),
    "numbers as strings": LINES.replace(b": 1000}", b': "1000"}'),
    "metrics and empty requests": b'{}\n{"resourceMetrics": [{}]}\n' + LINES,
    "gzip": gzip.compress(LINES),
    "joined gzip": b"".join(map(gzip.compress, LINES.splitlines(keepends=True))),
    "protobuf": b"".join(PROTOBUF),
    "gzip protobuf": gzip.compress(b"".join(PROTOBUF)),
    "framed protobuf": framed(PROTOBUF),
    "framed protobuf with metrics": framed([metrics().SerializeToString(), b"", *PROTOBUF]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_gives_the_same_report(tmp_path, form):
    report = replayed(tmp_path, FORMS[form]).json
    assert (report["spans"], report["totals"]["llm_calls"], report["totals"]["input_tokens"]) == (
        22,
        12,
        12_000,
    )
    assert report == replayed(tmp_path, LINES).json


UNREADABLE = {
    "text": (b"time,model\n1,gpt-4o\n", "line 1: not JSON"),
    "other JSON": (b'{"rows": []}', "line 1: JSON in no known format"),
    "a list of numbers": (b"[\n7,\n8]", "line 2: JSON in no known format"),
    "zipkin v1": (b'[{"traceId": "1", "id": "2", "binaryAnnotations": []}]', "no known format"),
    "missing comma": (b'{\n"resourceSpans": []\n"x": 1}', "line 3: not valid JSON in the document"),
    "wrong shape": (b'\n{"resourceSpans": 3}', "line 2: malformed resourceSpans"),
    "bad ids": (LINES.replace(b'"spanId": "', b'"spanId": "z'), "16 hex digits"),
    "deep": (b'{"resourceSpans":\n' + b"[" * 5000, "nested deeper than the limit"),
    "utf-16": (LINES.decode().encode("utf-16"), "UTF-8"),
    "utf-16 with no mark": (LINES.decode().encode("utf-16-be"), "UTF-8"),
    "framed noise": (framed([b"\xff" * 9]), "byte 0: not an OTLP protobuf"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_file_with_no_readable_record_is_refused_with_the_cause_and_the_formats(tmp_path, kind):
    data, message = UNREADABLE[kind]
    status, out, err = replayed(tmp_path, data)
    assert (status, out) == (1, "")
    assert err.startswith(f"{tmp_path / 'saved'}: ")
    assert all(part in err for part in (message, "OTLP", "Jaeger", "Zipkin", "Tempo", "ConsoleSpanExporter"))


FIRST, SECOND = LINES.splitlines(keepends=True)
DAMAGED = {
    # The first request has 20 spans and the second has 2.
    "cut last line": (LINES[:-30], 21, "line 2: the JSON that begins here never ends"),
    "cut first line": (FIRST[:150] + b"\n" + SECOND, 2, "line 1: "),
    "cut where a value is due": (b'{"resourceSpans": [\n' + LINES, 22, "line 1: the JSON that begins"),
    "cut and appended to": (FIRST[:150] + SECOND, 2, "line 1: not valid JSON"),
    "cut pretty document": (PRETTY[:200] + b"\n" + PRETTY, 22, "line "),
    "stray text": (FIRST + b"[INFO] exporter started\n" + SECOND, 22, "line 2: not valid JSON"),
    "other JSON": (LINES + b'{"level": "info"}', 22, "line 3: JSON in no known format"),
    "bad id": (LINES.replace(b'"spanId": "', b'"spanId": "z', 1), 21, "16 hex digits"),
    "bad field": (LINES.replace(b'"name": "step"', b'"name": []', 1), 21, "line 1: not OTLP/JSON traces"),
    "span that is no object": (LINES.replace(b'"spans": [', b'"spans": [7, ', 1), 22, "malformed record"),
    "cut gzip": (gzip.compress(FIRST) + gzip.compress(SECOND)[:12], 20, "gzip data is damaged or cut short"),
    "cut protobuf": (framed(PROTOBUF)[:-5], 20, f"byte {len(PROTOBUF[0]) + 4}: the protobuf message"),
    "bad frame": (framed([PROTOBUF[0], b"\xff" * 9, PROTOBUF[1]]), 22, "not an OTLP protobuf"),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_record_costs_only_itself_and_is_counted(tmp_path, kind):
    data, spans, message = DAMAGED[kind]
    ran = replayed(tmp_path, data)
    assert (ran.json["spans"], ran.json["faults"]) == (spans, {"record": 1})
    assert ran.err.startswith(f"Skipped {tmp_path / 'saved'}: ")
    assert message in ran.err


def test_only_the_first_few_damaged_records_are_listed(tmp_path):
    ran = replayed(tmp_path, b"noise\n" * 100 + LINES)
    assert ran.json["faults"] == {"record": 100}
    assert ran.err.splitlines()[5:] == ["Skipped 95 more damaged records"]


def test_a_record_past_the_size_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "MAX_HELD_BYTES", 1000)
    status, _, err = replayed(tmp_path, PRETTY)
    assert status == 1
    assert "the limit for one record" in err


def test_a_missing_file_or_a_folder_is_refused_before_any_other_is_read(tmp_path):
    (bad := tmp_path / "bad").write_text("?")
    assert (
        spanbrake("replay", bad, tmp_path / "gone").err == f"{tmp_path / 'gone'}: No such file or directory"
    )
    assert "is a folder" in spanbrake("replay", bad, tmp_path).err


def test_a_value_that_json_forbids_costs_only_itself(tmp_path):
    odd = b'"attributes": [{"key": "a", "value": {"doubleValue": NaN}}, '
    odd += b'{"key": "b", "value": {"stringValue": "\\ud83d\xff"}}, '
    assert replayed(tmp_path, LINES.replace(b'"attributes": [', odd)).json == replayed(tmp_path, LINES).json


@pytest.mark.parametrize("data", [LINES, PRETTY, framed(PROTOBUF), gzip.compress(LINES)], ids=range(4))
def test_damaged_files_never_give_a_traceback(tmp_path, data):
    chance = random.Random(1)
    for _ in range(25):
        place = chance.randrange(len(data))
        damaged = data[:place] + chance.randbytes(chance.randrange(3)) + data[place + chance.randrange(9) :]
        status, out, err = replayed(tmp_path, damaged)
        assert err.startswith(str(tmp_path)) if status else json.loads(out)["totals"]["llm_calls"] <= 12


def test_protobuf_logs_are_told_from_traces(tmp_path):
    for signal in ("logs", "traces"):
        lines = (CAPTURE / f"{signal}.jsonl").read_bytes().splitlines()
        (tmp_path / signal).write_bytes(
            framed(decode_json(signal, line).SerializeToString() for line in lines)
        )
    report = spanbrake("replay", tmp_path / "logs", tmp_path / "traces", "--json").json
    assert report == spanbrake("replay", CAPTURE / "logs.jsonl", CAPTURE / "traces.jsonl", "--json").json
    assert report != spanbrake("replay", tmp_path / "traces", "--json").json


def test_standard_input_gives_what_the_file_gives(tmp_path):
    command = [
        sys.executable,
        "-c",
        "from spanbrake.collector.cli import main; main()",
        "replay",
        "-",
        "--json",
    ]
    done = subprocess.run(command, input=gzip.compress(LINES), capture_output=True, check=True)
    assert (json.loads(done.stdout), done.stderr) == (replayed(tmp_path, LINES).json, b"")


def test_files_are_merged_by_time(tmp_path):
    odd = save(tmp_path / "odd", [chat("s", 3), chat("s", 1)], [chat("s", 5)])
    even = save(tmp_path / "even", [chat("s", 0), chat("s", 2), chat("s", 4)])
    assert [seen.start // 10**9 % 10 for seen in Recording([odd, even]).observations(Config())] == [
        0,
        1,
        2,
        3,
        4,
        5,
    ]


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize("per_resource", [1, 7, 50])
def test_a_large_document_is_read_in_parts_that_keep_their_resource(
    tmp_path, monkeypatch, sort_keys, per_resource
):
    monkeypatch.setattr(json_stream, "RECORDS", 5)
    monkeypatch.setattr(json_stream, "LINE_BYTES", 999)
    entries = [
        request([chat("s", second) for second in range(first, first + per_resource)], f"from-{first}")
        for first in range(0, 350, per_resource)
    ]
    whole = {"resourceSpans": [entry["resourceSpans"][0] for entry in entries]}
    (path := tmp_path / "large.json").write_text(json.dumps(whole, sort_keys=sort_keys))
    found = [(seen.service, seen.scope) for seen in Recording([path]).observations(Config())]
    assert found == [(f"from-{second - second % per_resource}", "test") for second in range(350)]


def test_one_large_document_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "RECORDS", 16)
    monkeypatch.setattr(json_stream, "LINE_BYTES", 2**16)
    path = save(
        tmp_path / "large.json", [chat("s", second) | {"name": "n" * 10_000} for second in range(1000)]
    )
    stream = Recording([path]).observations(Config())
    next(stream)
    tracemalloc.start()
    rest, (_, peak) = sum(1 for _ in stream), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert rest == 999
    assert peak < path.stat().st_size / 4
