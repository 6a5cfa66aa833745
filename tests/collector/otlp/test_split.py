import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.batches import span, traces
from spanbrake.collector.otlp import SIGNALS, count_items, split

UNKNOWN_FIELD = b"\xf8\x06\x01"


def flat(requests):
    return [
        (group.schema_url, scope.schema_url, item)
        for request in requests
        for group in request.resource_spans
        for scope in group.scope_spans
        for item in scope.spans
    ]


@given(
    st.lists(st.lists(st.lists(st.integers(0, 900), max_size=5), max_size=3), max_size=3),
    st.integers(1, 3000),
)
def test_parts_fit_and_hold_the_same_spans_under_the_same_headings(sizes, limit):
    request = SIGNALS["traces"].request()
    for g, scopes in enumerate(sizes):
        group = request.resource_spans.add(schema_url=f"group {g}")
        for s, lengths in enumerate(scopes):
            group.scope_spans.add(schema_url=f"scope {s}", spans=[span(name="x" * n) for n in lengths])
    whole = flat([copy.deepcopy(request)])
    parts = list(split("traces", request, limit))
    decoded = [request.FromString(part.data) for part in parts]
    assert flat(decoded) == whole
    assert [part.items for part in parts] == [count_items("traces", each) for each in decoded]
    assert all(len(part.data) <= limit or part.items == 1 for part in parts)


@pytest.mark.parametrize("signal", SIGNALS)
def test_empty_items_of_every_signal_are_kept(signal):
    request, (groups, scopes, items) = SIGNALS[signal].request(), SIGNALS[signal].levels
    scope = getattr(getattr(request, groups).add(), scopes).add()
    for _ in range(3):
        getattr(scope, items).add()
    whole = copy.deepcopy(request)
    assert [request.FromString(part.data) for part in split(signal, request, 1000)] == [whole]


def test_unknown_fields_at_every_level_go_with_each_part():
    request = traces(span(), span())
    group = request.resource_spans[0]
    for message in (request, group, group.scope_spans[0], *group.scope_spans[0].spans):
        message.MergeFromString(UNKNOWN_FIELD)
    assert [part.data.count(UNKNOWN_FIELD) for part in split("traces", request, 1)] == [4, 4]
