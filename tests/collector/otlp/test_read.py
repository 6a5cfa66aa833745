from rig.batches import call, gauge, logs, pairs, record, span, traces
from spanbrake.collector.otlp import all_plain, observations
from spanbrake.regulator import Observation
from spanbrake.semconv import Reader


def read(*spans):
    return observations(traces(*spans), Reader())


def test_plain_span_tells_only_its_ids_and_times():
    ids = {"trace_id": b"\xaa" * 16, "span_id": b"\xbb" * 8, "parent_span_id": b"\xcc" * 8}
    assert read(span(**ids, start_time_unix_nano=1, end_time_unix_nano=2)) == [
        Observation("aa" * 16, "bb" * 8, "cc" * 8, 1, 2)
    ]


def test_request_is_all_plain_unless_any_span_anywhere_has_a_marker_or_an_event():
    def plain(odd):
        request = traces(span(), odd, span())
        request.resource_spans.extend(traces(span()).resource_spans)
        return all_plain(request.SerializeToString(), Reader())

    assert plain(span({"note": "session.id"}, links=[{"attributes": pairs({"session.id": "s"})}]))
    assert not any(map(plain, (call(), span({"a": 1, "session.id": "s", "z": 1}), span(events=[{}]))))


def test_root_has_no_parent_or_a_zero_one():
    for make in (span, call):
        found = read(make(), make(parent_span_id=bytes(8)), make(parent_span_id=b"\x01" * 8))
        assert [each.parent_id for each in found] == ["", "", "01" * 8]


def test_model_call_gives_its_usage_session_and_service():
    (found,) = read(call("s-1"))
    assert (found.cost.usage.input_tokens, found.names["session"], found.service) == (60_000, "s-1", "shop")


def test_spans_without_ids_stay_distinct_and_the_same_on_a_resend():
    spans = [call(name=name, trace_id=b"", span_id=bytes(8)) for name in "ab"]
    first, second = ((each.trace_id, each.span_id) for each in read(*spans))
    assert first != second
    assert [(each.trace_id, each.span_id) for each in read(*spans)] == [first, second]


def test_only_genai_log_records_are_read_and_a_spans_records_are_joined():
    chat = call()
    request = logs(
        record("GET / 200", of=span()),
        record({"content": "Be brief."}, of=chat, event_name="gen_ai.system.message"),
        record({"content": "Hello"}, of=chat, event_name="gen_ai.user.message"),
    )
    (found,) = observations(request, Reader())
    assert (found.source, found.span_id, found.events[0].text) == ("log", chat.span_id.hex(), "Hello")


def test_metrics_tell_nothing():
    assert observations(gauge(1), Reader()) == []
