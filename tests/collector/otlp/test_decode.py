import base64
import json
import math
import random
from pathlib import Path

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st
from rig.batches import span, traces
from spanbrake.collector.otlp import (
    SIGNALS,
    OtlpError,
    attributes,
    decode_json,
    decode_protobuf,
    observations,
)
from spanbrake.semconv import Reader

CAPTURES = sorted((Path(__file__).parents[2] / "data/captures").glob("*/*.jsonl"))
LINES = [(file.stem, line) for file in CAPTURES for line in file.read_bytes().splitlines()]


def decoded(**fields):
    document = {"resourceSpans": [{"scopeSpans": [{"spans": [fields]}]}]}
    return decode_json("traces", json.dumps(document).encode()).resource_spans[0].scope_spans[0].spans[0]


def attribute(value):
    return attributes(decoded(attributes=[{"key": "k", "value": value}]).attributes)["k"]


def with_base64_ids(fields):
    ids = {k: v for k, v in fields.items() if k in ("traceId", "spanId", "parentSpanId")}
    return fields | {key: base64.b64encode(bytes.fromhex(text)).decode() for key, text in ids.items()}


def test_every_capture_decodes_as_protobufs_own_parser_reads_it():
    assert len(LINES) >= 49
    for signal, line in LINES:
        document = json.loads(line, object_hook=with_base64_ids)
        expected = json_format.ParseDict(document, SIGNALS[signal].request(), ignore_unknown_fields=True)
        assert decode_json(signal, line) == expected
        assert decode_json(signal, json.loads(line)) == expected


def test_ids_are_hex_in_either_case():
    found = decoded(traceId="Ab" * 16, spanId="0f" * 8, parentSpanId="", links=[{"spanId": "C0" * 8}])
    assert (found.trace_id, found.span_id, found.parent_span_id) == (b"\xab" * 16, b"\x0f" * 8, b"")
    assert found.links[0].span_id == b"\xc0" * 8


@pytest.mark.parametrize("bad", ["q6urq6urq6urq6urq6urqw==", "abcd", "z" * 32, 7])
def test_id_that_is_not_hex_is_refused_with_its_place(bad):
    with pytest.raises(OtlpError, match=r"32 hex digits.*spans\[0\]\.traceId"):
        decoded(traceId=bad)


@pytest.mark.parametrize("kind", [2, "2", "SPAN_KIND_SERVER"])
def test_enum_is_a_number_or_a_name(kind):
    assert decoded(kind=kind).kind == 2


@pytest.mark.parametrize(
    ("time", "read"),
    [("1700000000000000001", 1700000000000000001), (1700000000000000001, 1700000000000000001),
     (1.5e18, 15 * 10**17), ("-1", 0), (10**30, 0), ("soon", 0), ("NaN", 0), (None, 0)],
)  # fmt: skip
def test_time_is_exact_or_else_unknown(time, read):
    assert decoded(endTimeUnixNano=time).end_time_unix_nano == read


@pytest.mark.parametrize(
    ("value", "read"),
    [
        ({"intValue": 0}, 0),
        ({"intValue": "-9223372036854775808"}, -(2**63)),
        ({"doubleValue": "1.5"}, 1.5),
        ({"doubleValue": "-Infinity"}, -math.inf),
        ({"doubleValue": math.inf}, math.inf),
        ({"boolValue": False}, False),
        ({"stringValue": ""}, ""),
        ({"bytesValue": "+/8="}, b"\xfb\xff"),
        ({"bytesValue": "-_8"}, b"\xfb\xff"),
        ({"arrayValue": {"values": [{"intValue": "1"}, {}]}}, (1, None)),
        ({"kvlistValue": {"values": [{"key": "a", "value": {"stringValue": "b"}}]}}, {"a": "b"}),
        ({"futureValue": 1}, None),
        (None, None),
    ],
)
def test_each_kind_of_value_is_read(value, read):
    assert attribute(value) == read
    assert type(attribute(value)) is type(read)


@pytest.mark.parametrize(
    ("value", "text"),
    [({"intValue": "many"}, "many"), ({"intValue": 10**20}, "1" + "0" * 20), ({"stringValue": 5}, "5"),
     ("bare", "bare"), ({"stringValue": "cut \ud83d"}, "cut ?")],
)  # fmt: skip
def test_value_that_does_not_fit_its_type_becomes_text(value, text):
    assert attribute(value) == text


def test_unknown_fields_and_nulls_are_ignored():
    found = decoded(name="a", future={"deep": [1]}, status=None, dropped_links_count=3)
    assert [field.name for field, _ in found.ListFields()] == ["name"]


def test_byte_order_mark_is_passed_over():
    assert len(decode_json("logs", b'\xef\xbb\xbf{"resourceLogs": [{}]}').resource_logs) == 1


@pytest.mark.parametrize(
    "data", [b"", b"[]", b"null", b'{"resourceSpans": {}}', b'{"resourceSpans": [', b"\xff"]
)
def test_json_that_is_no_request_is_refused(data):
    with pytest.raises(OtlpError, match="not OTLP/JSON traces"):
        decode_json("traces", data)


@pytest.mark.parametrize("depth", [60, 400, 100_000])
def test_deep_json_is_refused_by_name(depth):
    value = '{"arrayValue":{"values":[' * depth + "]}}" * depth
    document = '{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":' + value + "}]}]}]}"
    with pytest.raises(OtlpError, match="nested"):
        decode_json("logs", document.encode())


def test_thirty_levels_of_maps_are_within_the_limit():
    held = "leaf"
    for _ in range(30):
        held = {"k": held}
    request = decode_protobuf("traces", traces(span({"deep": held})).SerializeToString())
    assert attributes(request.resource_spans[0].scope_spans[0].spans[0].attributes) == {"deep": held}


def test_half_a_character_in_protobuf_costs_only_that_character():
    data = traces(span({"a": "caf__", "b": "whole"})).SerializeToString().replace(b"caf__", b"caf\xe2\x82")
    (found,) = decode_protobuf("traces", data).resource_spans[0].scope_spans[0].spans
    assert attributes(found.attributes) == {"a": "caf\ufffd", "b": "whole"}


def test_protobuf_that_is_cut_short_is_refused():
    with pytest.raises(OtlpError, match="cut short"):
        decode_protobuf("traces", traces(span()).SerializeToString()[:-3])


def read_or_refused(decode, signal, data):
    try:
        request = decode(signal, data)
    except OtlpError as error:
        return len(str(error)) < 400
    found = observations(request, Reader())
    return signal == "logs" or len(found) == sum(
        len(s.spans) for g in request.resource_spans for s in g.scope_spans
    )


@settings(max_examples=150)
@given(st.sampled_from(range(len(LINES))), st.integers(0, 2**32))
def test_captures_with_changed_bytes_are_read_whole_or_refused(place, seed):
    signal, line = LINES[place]
    chance = random.Random(seed)
    for decode, data in (
        (decode_json, line),
        (decode_protobuf, decode_json(signal, line).SerializeToString()),
    ):
        changed = bytearray(data)
        for _ in range(chance.randint(1, 3)):
            changed[chance.randrange(len(changed))] = chance.randrange(256)
        assert read_or_refused(decode, signal, bytes(changed))


@settings(max_examples=150)
@given(st.sampled_from(range(len(LINES))), st.integers(0, 2**32))
def test_captures_with_changed_values_are_read_whole_or_refused(place, seed):
    signal, line = LINES[place]
    chance, objects = random.Random(seed), []
    document = json.loads(line, object_hook=lambda fields: objects.append(fields) or fields)
    odd = [None, -1, 2**64, 1e308, math.nan, "", "\ud800", True, [], [None], {}, {"values": 3}, "9" * 5000]
    for fields in chance.sample([each for each in objects if each], 3):
        fields[chance.choice(list(fields))] = chance.choice(odd)
    assert read_or_refused(decode_json, signal, json.dumps(document).encode())
