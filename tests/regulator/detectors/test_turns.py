import msgspec
import pytest
from rig.agent import Agent, Stage
from spanbrake.regulator import (
    CircuitBreak,
    Config,
    Observation,
    ToolCall,
    ToolResult,
    TurnComplete,
    TurnStart,
)
from spanbrake.regulator.detectors import Detectors, DetectorState, Origin, TextCache
from spanbrake.regulator.events import SECOND
from spanbrake.regulator.prices import Prices
from spanbrake.regulator.stores.table import encode

LOOKUP = ("lookup", {"order": "A-1"}, "not found")
named_early_or_late = pytest.mark.parametrize("late", [False, True])


@named_early_or_late
@pytest.mark.parametrize("new_trace", [False, True])
def test_each_user_message_is_one_turn_even_if_it_was_said_before(late, new_trace):
    stage = Stage(late=late)
    agent = Agent(stage, instructions="Be kind")
    for text in ("Cancel my order", "yes", "yes", "Refund it", "yes"):
        agent.hear(text, new_trace=new_trace).use(LOOKUP, times=2).answer(f"Step {agent.index} is done.")
    stage.end_trace()
    assert stage.record["turns"] == 5
    assert stage.record["messages"] == {"system": 1, "user": 5, "assistant": 15, "tool": 10}
    assert stage.kinds == []


def test_a_sliding_window_keeps_the_index_and_still_shows_new_turns():
    stage = Stage()
    for n, text in enumerate(["yes", "no", "yes", "yes"]):
        stage.model([TurnStart(text, 3, True, [f"Question {n}?"]), TurnComplete(f"Question {n + 1}?")])
    assert stage.record["turns"] == 4


@named_early_or_late
def test_a_retried_call_is_no_new_turn_and_asking_again_is(late):
    stage = Stage(late=late)
    for _ in range(2):
        stage.new_trace()
        stage.model([TurnStart("Summarise the annual report", 1)], error="Timeout")
    Agent(stage).hear("Summarise the annual report").answer()
    stage.end_trace()
    assert stage.record["turns"] == 1
    Agent(stage).hear("Summarise the annual report").answer()
    stage.end_trace()
    assert stage.record["turns"] == 2


@named_early_or_late
@pytest.mark.parametrize("captured", [True, False])
def test_the_span_of_a_checked_call_is_no_new_turn(late, captured):
    stage = Stage(late=late)
    for index, text in enumerate(["Hello there", "Book a table"], 1):
        stage.new_trace()
        stage.check(TurnStart(text, index))
        stage.model([TurnStart(text if captured else "", index), TurnComplete("Done." if captured else "")])
        stage.end_trace()
    assert stage.record["turns"] == 2


def test_messages_without_text_still_count_turns_but_never_corrections():
    stage = Stage()
    agent = Agent(stage)
    for _ in range(3):
        agent.hear("").use(("f", None, None)).answer("")
    assert (stage.record["turns"], stage.snapshot["implicit_corrections"]) == (3, 0)


def test_a_late_report_of_an_earlier_turn_counts_and_clears_nothing():
    stage = Stage(live=False)
    agent = Agent(stage).hear("Hello").answer()
    agent.hear("Where is my order?").use(LOOKUP, times=6)
    for span in [*stage.seen[1:], stage.seen[0]]:
        stage.regulator.ingest([span])
    assert (stage.record["turns"], stage.state) == (2, "circuit_break")


@pytest.mark.parametrize("loops", [True, False])
@pytest.mark.parametrize("logs_first", [True, False])
def test_old_style_log_records_one_by_one_count_once(loops, logs_first):
    stage, logs = Stage(live=False), []
    history = [TurnStart("Hello", 1), TurnStart("Where is my order?", 1)]
    for n in range(40):
        start = stage.now
        stage.model()
        ids = (stage.trace, stage.seen[-1].span_id, "")
        logs += [Observation(*ids, start, start, source="log", events=[event]) for event in history]
        call = ToolCall("lookup", "{}", f"c{n}")
        logs.append(Observation(*ids, stage.now, stage.now, source="log", events=[call]))
        stage.tool("lookup", None, None, call_id=f"c{n}")
        history.append(ToolResult("", "no match" if loops else f"{n}%", False, f"c{n}", None, True))
    for record in logs + stage.seen if logs_first else stage.seen + logs:
        stage.regulator.ingest([record])
    assert (stage.record["turns"], stage.record["tool_calls"]) == (2, 40)
    assert stage.kinds == (["loop_warn", "circuit_break"] if loops else [])


def test_a_break_in_an_unnamed_trace_moves_to_its_session_once_and_ends_with_the_next_turn():
    stage = Stage(late=True)
    agent = Agent(stage).hear("Where is my order?").use(LOOKUP, times=8)
    assert stage.regulator.decide(stage.trace).kind == "circuit_break"
    stage.end_trace()
    assert stage.regulator.decide("s").session == "s"
    assert (stage.state, stage.kinds) == ("circuit_break", ["loop_warn", "circuit_break"])
    agent.hear("Never mind").answer()
    stage.end_trace()
    assert stage.state == "continue"


def test_a_root_that_arrives_after_the_user_spoke_again_brings_no_break_back():
    stage = Stage(late=True)
    Agent(stage).hear("Where is my order?").use(LOOKUP, times=8)
    stage.check(TurnStart("Never mind", 2))
    stage.end_trace()
    assert (stage.state, stage.record["turns"]) == ("continue", 2)


@pytest.mark.parametrize("reports", ["messages", "spans", "both"])
@pytest.mark.parametrize(("times", "breaks"), [(5, 0), (8, 1)])
def test_a_loop_whose_every_step_is_its_own_unnamed_trace(reports, times, breaks):
    stage = Stage(late=True)
    agent = Agent(stage, reports=reports).hear("Where is my order?")
    for _ in range(times):
        agent.use(LOOKUP)
        stage.new_trace()
    assert stage.kinds.count("circuit_break") == breaks
    assert stage.kinds.count("loop_warn") == 1


def test_a_journalled_break_stands_through_the_rest_of_its_turn_and_ends_with_the_next():
    detectors, state = Detectors(Config(), Prices(Config()), TextCache()), DetectorState()
    stop = CircuitBreak("repeated_tool_call_loop", session="s", time=SECOND)
    detectors.restore(state, 1, [], 0)
    detectors.restore(state, 0, [CircuitBreak("cost_cap_reached"), stop], SECOND)
    assert detectors.active(state, 301 * SECOND) == []
    for prompt, turns, active in [(TurnStart("Find it", 1, False), 1, [stop]), (TurnStart("Stop", 2), 2, [])]:
        detectors.observe(state, Origin("s", start=2 * SECOND, end=3 * SECOND), [prompt], {}, [])
        assert (state.turns, detectors.active(state, 4 * SECOND)) == (turns, active)


@pytest.mark.parametrize(("asked_at", "kinds"), [(100, []), (3, ["loop_warn", "circuit_break"])])
def test_late_spans_of_a_loop_stop_a_checked_turn_only_if_the_loop_outlasts_its_start(asked_at, kinds):
    detectors, state, raised = Detectors(Config(), Prices(Config()), TextCache()), DetectorState(), []
    asking = Origin("s", trace_id="new", start=asked_at * SECOND, end=asked_at * SECOND, asking=True)
    detectors.observe(state, asking, [TurnStart("Try another order", 2)], {}, [])
    for n in range(8):
        origin = Origin("s", trace_id="old", span_id=f"{n}", start=n * SECOND, end=(n + 1) * SECOND)
        events = [
            TurnStart("Find my order", 1, n == 0),
            *[ToolResult("lookup", "not found", False, f"c{n - 1}", "{}", True)] * bool(n),
            ToolCall("lookup", "{}", f"c{n}"),
        ]
        raised += detectors.observe(state, origin, events, {}, [])
    assert [decision.kind for decision in raised] == kinds


@pytest.mark.parametrize(("answered", "set_aside"), [(True, 0), (False, 2)])
def test_the_stored_state_is_small_bounded_and_holds_no_text(answered, set_aside):
    detectors, state, sizes = Detectors(Config(), Prices(Config()), TextCache()), DetectorState(), []
    for n in range(3000):
        origin = Origin("s", trace_id="t", span_id=f"{n}", start=n * SECOND, end=n * SECOND + 1)
        events = [
            TurnStart(f"zebra question number {n // 100}", n // 100 + 1, n % 100 == 0, (), "zebra rules"),
            ToolResult("read", f"zebra page {n}", n % 7 == 0, f"c{n - 1}", None, True),
            ToolCall("read", f'{{"zebra": {n}}}', f"c{n}"),
        ]
        if answered and n % 100 == 99:
            events[-1] = TurnComplete("zebra answer")
        detectors.observe(state, origin, events, {}, [])
        stored = encode(state)
        state = msgspec.json.decode(stored, type=DetectorState)
        sizes.append(len(stored))
        assert b"zebra" not in stored
    assert state.turns == 30
    assert len(state.interrupted) == set_aside
    # A full conversation holds 88 hashes of 11 bytes, and with its turn and its names takes 1,600 bytes.
    # The session's counts, 24 prompts, 8 quotes and the turn before take 1,100.
    assert max(sizes) < 1100 + 1600 * (1 + set_aside)
