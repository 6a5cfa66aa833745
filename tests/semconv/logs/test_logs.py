import json

import pytest
from rig.telemetry import CHAT, chat, events, read, record, said
from spanbrake.regulator.events import QualityFeedback, ToolCall, ToolResult, TurnComplete, TurnStart, Usage
from spanbrake.semconv import Reader

DETAILS, EVALUATION = "gen_ai.client.inference.operation.details", "gen_ai.evaluation.result"
CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": "{}"}}
BODIES = [
    ("gen_ai.system.message", {"content": "Be brief."}),
    ("gen_ai.user.message", {"content": "Why?"}),
    ("gen_ai.assistant.message", {"tool_calls": [CALL]}),
    ("gen_ai.tool.message", {"id": "c", "content": "found"}),
    ("gen_ai.choice", {"index": 0, "message": {"content": "Because."}}),
    ("gen_ai.choice", {"index": 1, "message": {"content": "Who knows?"}}),
]
RECORDS = [record(name, body, tick=tick) for tick, (name, body) in enumerate(BODIES)]
TOLD = [
    TurnStart("Why?", 1, False, [], "Be brief."),
    ToolResult("find", "found", False, "c", "{}", True),
    TurnComplete("Because."),
]
SCORE = {"gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.value": 4}


@pytest.mark.parametrize(
    "records", [RECORDS, RECORDS[::-1], RECORDS * 2], ids=["as sent", "reversed", "resent"]
)
def test_message_records_of_a_span_are_one_conversation(records):
    (observation,) = Reader().logs(records)
    assert (observation.source, observation.events, observation.cost) == ("log", TOLD, None)


def test_message_events_on_a_span_read_like_records():
    on_span = [(name, {"gen_ai.event.content": json.dumps(body)}) for name, body in BODIES]
    assert read(CHAT, events=on_span).events == TOLD


@pytest.mark.parametrize("prompt", ["Why?", '[{"role": "user", "content": "Why?"}]'])
def test_first_generation_of_span_events_is_read(prompt):
    on_span = [
        ("gen_ai.content.prompt", {"gen_ai.prompt": prompt}),
        ("gen_ai.content.completion", {"gen_ai.completion": "Because."}),
    ]
    assert read(CHAT, events=on_span).events == [TurnStart("Why?", 1), TurnComplete("Because.")]


def test_same_words_twice_in_one_tick_are_two_messages():
    yes = record("gen_ai.user.message", {"content": "yes"})
    (observation,) = Reader().logs([yes, record("gen_ai.assistant.message", {"content": "Sure?"}), yes])
    assert observation.events[0].index == 2


def test_records_on_their_own_give_what_they_can():
    choice = record("gen_ai.choice", {"message": {"tool_calls": [CALL]}})
    assert Reader().logs([choice])[0].events == [ToolCall("find", "{}", "c")]
    assert Reader().logs([RECORDS[3]])[0].events == [ToolResult("", "found", False, "c", None, True)]


def test_details_record_gives_usage_names_and_content():
    fields = chat([said("user", "Why?")]) | {"gen_ai.usage.input_tokens": 7, "user.id": "ann"}
    (observation,) = Reader().logs([record(DETAILS, attributes=fields)])
    assert (observation.cost.usage, observation.names, observation.events) == (
        Usage(7),
        {"user": "ann"},
        [TurnStart("Why?", 1)],
    )


def test_several_calls_logged_under_one_span_stay_apart():
    records = [record(DETAILS, attributes=CHAT | {"gen_ai.usage.input_tokens": n}, tick=n) for n in (1, 2)]
    assert [observation.cost.usage for observation in Reader().logs(records)] == [Usage(1), Usage(2)]


def test_record_outside_any_span_has_the_same_ids_when_resent():
    first, second = (
        record(EVALUATION, attributes=SCORE | {"session.id": "s"}, tick=n, span_id="") for n in (1, 2)
    )
    one, two = Reader().logs([first, second])
    assert Reader().logs([first]) == [one]
    assert (len(one.trace_id), len(one.span_id), one.names) == (32, 16, {"session": "s"})
    assert one.span_id != two.span_id


def test_adk_records_take_their_role_from_the_content_and_say_nothing_without_it():
    def logged(*contents):
        return Reader().logs(
            [record("gen_ai.user.message", {"content": c}, tick=n) for n, c in enumerate(contents)]
        )

    observation = logged(
        {"role": "user", "parts": [{"text": "Why?"}]}, {"role": "model", "parts": [{"text": "Hm."}]}
    )
    assert events(observation, TurnStart) == [TurnStart("Why?", 1, False)]
    assert events(logged("<elided>", "<elided>"), TurnStart) == []


def test_only_genai_records_are_wanted():
    reader = Reader()
    assert reader.wants_log("gen_ai.choice", [])
    assert reader.wants_log("", ["event.name"])
    assert not reader.wants_log("", ["code.function.name"])
    assert reader.logs([record("", "hello", {"event.name": "login"})]) == []


@pytest.mark.parametrize(
    ("fields", "scores", "faults"),
    [
        (SCORE, [QualityFeedback(4.0, "relevance")], ()),
        ({"gen_ai.evaluation.score.value": "0.25"}, [QualityFeedback(0.25)], ()),
        ({"gen_ai.evaluation.score.label": "Fail"}, [QualityFeedback(0.0)], ()),
        ({"gen_ai.evaluation.score.label": "formal"}, [], ()),
        (SCORE | {"error.type": "timeout"}, [], ()),
        ({"gen_ai.evaluation.score.value": float("nan")}, [], ["evaluation"]),
    ],
)
def test_evaluation_is_a_score_as_a_span_event_and_as_a_record(fields, scores, faults):
    for observation in (
        read({}, events=[(EVALUATION, fields)]),
        *Reader().logs([record(EVALUATION, attributes=fields)]),
    ):
        assert (list(observation.events), observation.faults, observation.cost) == (scores, faults, None)
