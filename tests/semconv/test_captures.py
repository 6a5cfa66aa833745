"""Recordings of real libraries: what each says on its own, and that no damage to it makes the reader fail."""

import json
from functools import cache

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from rig.telemetry import CAPTURES, captured, events
from spanbrake.collector.otlp import observations
from spanbrake.regulator.events import ToolCall, ToolResult, TurnComplete, TurnStart
from spanbrake.semconv import Reader

FOLDERS = sorted(CAPTURES.iterdir())
LIBRARIES = {
    "google": "Google ADK",
    "litellm": "LiteLLM",
    "openinference": "OpenInference",
    "openlit": "OpenLIT",
    "openllmetry": "OpenLLMetry",
    "otel": "OpenTelemetry GenAI",
    "pydantic": "Pydantic AI",
    "strands": "Strands",
    "vercel": "Vercel AI",
}


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_capture_tells_its_calls_its_turn_and_its_tools(folder):
    expected = json.loads((folder / "expected.json").read_text())["totals"]
    observation = [one for request in captured(folder) for one in observations(request, Reader())]

    assert not any(one.faults for one in observation)
    assert {one.dialect for one in observation} - {"", "Anthropic SDK"} == {
        LIBRARIES[folder.name.split("-")[0]]
    }
    calls = [
        one.cost for one in observation if one.source == "span" and one.cost and one.cost.operation == "chat"
    ]
    calls = [call for call in calls if call.firsthand] or calls
    assert len(calls) == expected["llm_calls"]
    for field in (key for key in expected if key.endswith("_tokens")):
        assert sum(getattr(call.usage, field) for call in calls) == expected[field], field

    assert {(turn.text, turn.index) for turn in events(observation, TurnStart)} == {
        ("Where is my order A-1042?", 1)
    }
    asked = [(call.name, json.loads(call.arguments)) for call in events(observation, ToolCall)]
    assert asked == [("lookup_order", {"order_id": "A-1042"})] * expected["tool_calls"]
    assert len(events(observation, TurnComplete)) == 1
    for result in (result for result in events(observation, ToolResult) if result.result is not None):
        if folder.name.endswith("-loop"):
            assert "order service unavailable (503)" in result.result
            assert "call_mock" not in result.result
            assert result.failed or result.quoted
        else:
            assert json.loads(result.result) == {"order_id": "A-1042", "status": "shipped", "eta": "Friday"}
            assert not result.failed


class Keeper(Reader):
    def __init__(self):
        super().__init__()
        self.spans, self.records = [], []

    def span(self, raw):
        self.spans.append(raw)
        return super().span(raw)

    def logs(self, records):
        self.records += records
        return []


@cache
def kept():
    keeper = Keeper()
    for folder in (
        *FOLDERS,
        *sorted(CAPTURES.parent.glob("recordings/*")),
        *sorted(CAPTURES.parent.glob("emitters/*")),
    ):
        for request in captured(folder):
            observations(request, keeper)
    return keeper


ODD = (
    None,
    True,
    -1,
    10**30,
    0.5,
    float("nan"),
    b"\xff",
    "",
    "[",
    "{}",
    "\ud800",
    "tool",
    "text",
    "user",
    [],
    [[]],
    [None],
    {},
    {"type": []},
    {"role": {}},
    {"parts": 1},
)


def damaged(value, random):
    """`value` with one thing wrong, somewhere inside it, even inside its JSON."""
    if isinstance(value, str) and value and random.random() < 0.9:
        try:
            return json.dumps(damaged(json.loads(value), random), default=repr)
        except ValueError:
            return value[: random.randrange(len(value))]
    if isinstance(value, dict | list) and value and random.random() < 0.85:
        copy = value.copy()
        key = random.choice([*value] if isinstance(value, dict) else range(len(value)))
        copy[key] = damaged(value[key], random)
        if random.random() < 0.1:
            del copy[key]
        return copy
    return random.choice(ODD)


def wrecked(attributes, random):
    return {
        key: damaged(value, random) if random.random() < 0.3 else value for key, value in attributes.items()
    }


def assert_sound(observation):
    assert "span" not in observation.faults
    # Only a well-typed observation with well-formed text survives this.
    for told in (*observation.events, *filter(None, [observation.cost])):
        msgspec.json.decode(msgspec.json.encode(told), type=type(told))
    msgspec.json.decode(msgspec.json.encode(observation.names), type=dict[str, str] | None)


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_damaged_captures_are_read_soundly(random):
    reader = Reader()
    for raw in kept().spans:
        on_span = [(name, wrecked(fields, random)) for name, fields in raw.events]
        assert_sound(reader.span(replace(raw, attributes=wrecked(raw.attributes, random), events=on_span)))
    records = [
        replace(raw, attributes=wrecked(raw.attributes, random), body=damaged(raw.body, random))
        for raw in kept().records
    ]
    for observation in reader.logs(records):
        assert_sound(observation)


def test_damage_to_content_never_costs_the_usage():
    reader = Reader()
    for raw in kept().spans:
        cut = {
            key: value[:-9] if "messages" in key and type(value) is str else value
            for key, value in raw.attributes.items()
        }
        whole, left = reader.span(raw).cost, reader.span(replace(raw, attributes=cut)).cost
        assert (left and left.usage) == (whole and whole.usage)
