import json
from pathlib import Path

from spanbrake.regulator import Config, ToolResult, TurnStart
from spanbrake.regulator.detectors import Detectors, Origin, TextCache, UserMemory
from spanbrake.regulator.migrations.detector_state import from_format_1
from spanbrake.regulator.prices import Prices

SAMPLE = Path(__file__).parents[2] / "data" / "formats" / "detector-state-1.json"


def test_a_format_1_state_keeps_its_counts_decisions_and_pending_feedback():
    detectors, memories = Detectors(Config(), Prices(Config()), TextCache()), {"ann": UserMemory()}
    state = from_format_1(json.loads(SAMPLE.read_text()))
    active = ["circuit_break", "guardrail_block", "compress_context"]
    assert [decision.kind for decision in detectors.active(state, 20)] == active
    assert (state.turns, state.explicit_corrections, detectors.mean_quality(state)) == (1, 1, 0.75)

    prompt = TurnStart("Refund the nightjar kettle order", 1, False)
    awaited = ToolResult("", "done", False, "last", None, True)
    detectors.observe(state, Origin("s", "ann", start=20, end=20), [prompt, awaited], memories, [])
    assert (state.turns, state.quoted) == (1, {"refund": [6, 5]})
    assert [decision.kind for decision in detectors.active(state, 20)] == active
    [kind] = memories["ann"].kinds
    assert (len(kind.corrections), kind.quality) == (1, 0.75)
