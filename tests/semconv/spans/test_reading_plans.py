"""A reader remembers plans and prompts. That must make it quick, and change nothing that it says."""

import json
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.telemetry import CHAT, answers, asks, chat, read, said, span
from spanbrake.semconv import Reader

USAGE = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2, "gen_ai.response.id": "r"}
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "find", "gen_ai.tool.call.id": "c"}
RESOURCE = {"service.name": "shop"}
VALUES = {
    "gen_ai.operation.name": ["chat", "embeddings", "execute_tool", "invoke_agent", ""],
    "gen_ai.provider.name": ["openai", "strands-agents", None],
    "gen_ai.request.model": ["gpt-4o", "text-embedding-3-small", ["odd"]],
    "gen_ai.response.finish_reasons": [("stop",), ["length"]],
    "gen_ai.usage.input_tokens": [1, 2000, "x"],
    "gen_ai.tool.name": ["find", "send"],
    "openinference.span.kind": ["LLM", "TOOL", "CHAIN"],
    "error.type": ["timeout"],
    "session.id": ["a", "b"],
}
SPANS = st.builds(
    span,
    st.fixed_dictionaries({}, optional={key: st.sampled_from(values) for key, values in VALUES.items()}),
    name=st.sampled_from(["chat", "invoke_agent a", "execute_tool b"]),
    scope=st.sampled_from(["app", "com.anthropic.sdk.python", "openlit"]),
    failed=st.booleans(),
)


@given(st.lists(SPANS, max_size=8))
def test_a_span_reads_the_same_whatever_came_before_it(spans):
    reader = Reader()
    assert [reader.span(raw) for raw in spans * 2] == [Reader().span(raw) for raw in spans * 2]


TEXTS = st.sampled_from(["", "Why?", "[REDACTED]", "<reminder>", "Error: no", "é" * 30])
IDS = st.sampled_from(["a", "b", "", "<not specified>", "x" * 300])
CONTENT = TEXTS | st.sampled_from([None, {"q": 1}, {"result": "found"}, [{"type": "text", "text": "hi"}]])
PARTS = st.one_of(
    TEXTS,
    st.builds(lambda text: {"type": "reasoning", "content": text}, TEXTS),
    st.builds(lambda call_id, given: asks(call_id, "find") | {"arguments": given}, IDS, CONTENT),
    st.builds(answers, IDS, CONTENT),
)
MESSAGES = st.builds(
    lambda role, parts: said(role, *parts),
    st.sampled_from(["system", "user", "assistant", "tool"]),
    st.lists(PARTS, max_size=3),
)


@given(st.lists(MESSAGES, min_size=1, max_size=6), MESSAGES)
def test_messages_as_json_read_as_they_do_structured(prompt, reply):
    structured = {"gen_ai.input.messages": prompt, "gen_ai.output.messages": [reply]}
    assert read(chat(prompt, [reply])) == read(CHAT | structured)


def python_calls(reader, attributes):
    raw, calls = span(attributes, resource=RESOURCE), []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_globals["__name__"]))
    try:
        reader.span(raw)
    finally:
        sys.setprofile(None)
    return sum(module.startswith("spanbrake") for module in calls)


@pytest.mark.parametrize(("attributes", "most"), [(CHAT | USAGE, 11), (TOOL, 7), ({"session.id": "s"}, 5)])
def test_a_span_like_an_earlier_one_takes_few_calls(attributes, most):
    reader = Reader()
    reader.span(span(attributes, resource=RESOURCE))
    assert python_calls(reader, attributes) <= most


def test_the_cost_of_a_prompt_does_not_grow_with_its_history():
    reader, history, calls = Reader(), [], []
    for n in range(40):
        reply = said("assistant", asks(f"c{n}", "find", q=n))
        history.append(said("user", f"Question {n}"))
        reader.span(span(chat(history, [reply]), resource=RESOURCE))
        history += [reply, said("tool", answers(f"c{n}", "found"))]
        calls.append(python_calls(reader, chat(history, [reply]) | USAGE))
    assert max(calls[1:]) == min(calls) <= 30


def test_memory_is_bounded_however_the_spans_differ():
    reader = Reader()
    tracemalloc.start()
    for n in range(1500):
        long = f"{n}" + "x" * 20_000
        raw = span(CHAT | {long: 1, "gen_ai.input.messages": json.dumps([said("user", long)])}, name=long)
        raw.trace_id = f"{n:032x}"
        reader.span(raw)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 12_000_000
