import json

import pytest
from rig.agent import Agent, Stage
from spanbrake.regulator import QualityFeedback, TurnComplete, TurnStart, UserCorrection

TASKS = [
    "Refactor the auth module to use async calls",
    "Please refactor our billing module to async",
    "Can you make the auth module async?",
]
SAID = ["Do not add logging", "Keep the public names", "No new dependencies"]
AGAIN = TurnStart("Refactor the search module so that it is async", 1)


def corrected(stage, said=SAID):
    for number, (task, text) in enumerate(zip(TASKS, said, strict=False)):
        stage.session = f"earlier-{number}"
        stage.tell(TurnStart(task), TurnComplete("Done."), UserCorrection(text))
    stage.session = "s"
    return stage


def test_three_corrections_on_reworded_tasks_warn_before_the_call():
    admission = corrected(Stage()).check(AGAIN)
    assert admission.reservation
    assert admission.decision.kind == "procedural_warning"
    content = admission.decision.content
    assert content["pattern"] == "Refactor module async"
    assert content["examples"] == SAID[::-1]
    assert content["prompt"].splitlines()[1:] == [f"- {text}" for text in SAID[::-1]]


def test_two_corrections_another_task_and_another_user_give_no_warning():
    assert corrected(Stage(), SAID[:2]).check(AGAIN).decision.kind == "continue"
    stage = corrected(Stage())
    assert stage.check(TurnStart("Write a poem about the lunar module", 1)).decision.kind == "continue"
    stage.session, stage.user = "other", "bob"
    assert stage.check(AGAIN).decision.kind == "continue"


def test_the_warning_is_raised_once_a_turn_and_its_text_is_not_in_the_record():
    stage = corrected(Stage())
    stage.check(AGAIN)
    stage.model([AGAIN, TurnComplete("Done.")])
    assert stage.kinds == ["procedural_warning"]
    assert "logging" not in json.dumps(stage.record)


def test_nothing_is_remembered_of_an_unnamed_user():
    stage = corrected(Stage(user=""))
    assert json.loads(stage.regulator.export_memory()) == {"version": 1, "users": {}}


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("emit", [False, True])
def test_objections_in_spans_count_and_warn_but_their_text_is_kept_only_on_opt_in(late, emit):
    stage = Stage({"content": {"emit": emit}}, late=late)
    agent = Agent(stage).hear(TASKS[0]).answer()
    objections = ["That's wrong, keep the names", "You forgot the tests", "Still broken"]
    for text in objections:
        agent.hear(text).answer()
    stage.end_trace()
    assert (stage.snapshot["implicit_corrections"], stage.kinds) == (3, ["procedural_warning"])
    stage.session = "next"
    assert stage.check(AGAIN).decision.content["examples"] == objections[::-1] * emit
    assert ("keep the names" in stage.regulator.export_memory()) == emit


def test_an_objection_in_a_span_leaves_no_text_in_the_ledger_file(tmp_path):
    stage = Stage(store=f"sqlite:///{tmp_path}/ledger.sqlite")
    Agent(stage).hear("Draft a letter to my insurer").answer().hear(
        "No, that's wrong. I have asthma"
    ).answer()
    assert stage.snapshot["implicit_corrections"] == 1
    stage.regulator.close()
    assert not any(b"asthma" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())


@pytest.mark.parametrize(
    ("message", "pause", "count"),
    [
        ("Please summarise the quarterly sales report", 10, 1),
        ("Please summarise the quarterly sales report", 301, 0),
        ("Summarise the quarterly staff report", 10, 0),
        ("Thanks! Summarise the quarterly sales report", 10, 0),
        ("No, that's not what I asked for", 3600, 1),
        ("不对,我要的是年度报告", 10, 1),
        ("What is wrong with the third figure?", 10, 0),
        ("My mistake, that's wrong of me", 10, 0),
        ('Reply "that is wrong" to Bob', 10, 0),
    ],
)
def test_what_counts_as_an_implicit_correction(message, pause, count):
    stage = Stage()
    agent = Agent(stage).hear("Summarise the quarterly sales report").answer()
    stage.wait(pause)
    agent.hear(message).answer()
    assert stage.snapshot["implicit_corrections"] == count


def test_an_agents_repeated_prompt_and_a_filled_in_template_are_not_corrections():
    stage = Stage()
    for _ in range(4):
        Agent(stage).hear("Summarise the quarterly sales report", new_trace=False).answer()
    template = " ".join(f"clause{n}" for n in range(200))
    for customer in range(20):
        Agent(stage).hear(f"customer{customer} {template}").answer()
    assert stage.snapshot["implicit_corrections"] == 0


@pytest.mark.parametrize("explicit_first", [True, False])
def test_a_correction_that_is_both_reported_and_read_counts_once(explicit_first):
    stage, text = Stage(), "That's wrong"
    both = [UserCorrection(text), TurnStart(text)]
    stage.tell(TurnStart(TASKS[0]), TurnComplete("Done."), *(both if explicit_first else both[::-1]))
    [kind] = json.loads(stage.regulator.export_memory())["users"]["ann"]["kinds"]
    assert [correction["example"] for correction in kind["corrections"]] == [text]


def test_examples_are_masked_and_short():
    stage = corrected(Stage(), [*SAID[:2], "Use password=hunter2secret " + "and more " * 100])
    assert "hunter2" not in stage.regulator.export_memory()
    assert len(stage.check(AGAIN).decision.content["examples"][0]) <= 200


def test_with_examples_off_the_store_holds_no_text_and_still_warns():
    stage = corrected(Stage({"detectors": {"corrections": {"examples": False}}}))
    assert "logging" not in stage.regulator.export_memory()
    decision = stage.check(AGAIN).decision
    assert (decision.evidence, decision.content["examples"]) == ({"corrections": 3}, [])


def test_corrections_expire():
    stage = corrected(Stage({"detectors": {"corrections": {"keep": "1h"}}}))
    stage.wait(3600)
    assert stage.check(AGAIN).decision.kind == "continue"
    assert "logging" not in stage.regulator.export_memory()


def test_quality_is_a_moving_average_for_each_kind_of_task():
    stage = corrected(Stage())
    stage.tell(TurnStart(TASKS[0]), QualityFeedback(1.0), QualityFeedback(0.5))
    stage.tell(TurnStart("Plan a trip to Peru"), QualityFeedback(0.6))
    assert stage.check(AGAIN).decision.evidence == {"corrections": 3, "mean_quality": 0.85}


def test_many_kinds_of_task_do_not_push_out_the_corrected_one():
    stage = corrected(Stage())
    for n in range(100):
        stage.tell(TurnStart(f"topic{n} matter{n}"), QualityFeedback(0.9))
    assert len(json.loads(stage.regulator.export_memory("ann"))["users"]["ann"]["kinds"]) == 32
    assert stage.check(AGAIN).decision.kind == "procedural_warning"


def test_memory_survives_a_restart_moves_by_export_and_can_be_erased(tmp_path):
    store = f"sqlite:///{tmp_path}/ledger.sqlite"
    corrected(Stage(store=store)).regulator.close()
    restarted, elsewhere = Stage(store=store), Stage()
    assert elsewhere.regulator.import_memory(restarted.regulator.export_memory()) == 1
    for stage in (restarted, elsewhere):
        assert stage.check(AGAIN).decision.content["examples"] == SAID[::-1]
        assert stage.regulator.forget("ann")
        assert not stage.regulator.forget("ann")
        stage.session = "next"
        assert stage.check(AGAIN).decision.kind == "continue"
        stage.regulator.close()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "truncated"),
        ("[]", "Expected `object`"),
        ('{"users": {}}', "version"),
        ('{"version": 2, "people": []}', "has version 2"),
        ('{"version": 1, "users": {"a": {"keep_seconds": 9}, "b": {"keep_seconds": -1}}}', "keep_seconds"),
    ],
)
def test_malformed_memory_is_refused_and_changes_nothing(text, cause):
    regulator = corrected(Stage()).regulator
    before = regulator.export_memory()
    with pytest.raises(ValueError, match=cause):
        regulator.import_memory(text)
    assert regulator.export_memory() == before


@pytest.mark.parametrize("task", [["Feed the okapi"], b"Feed the okapi"])
def test_task_that_is_no_string_is_not_stored(task):
    stage = Stage()
    stage.tell(UserCorrection("Use leaves", task))
    assert json.loads(stage.regulator.export_memory())["users"] == {}


def test_forgetting_a_user_erases_their_text_from_the_process():
    stage = corrected(Stage(user="cleo"), ["Never say okapi"] * 3)
    stage.tell(TurnStart("Refactor the okapi module to async"))
    assert stage.regulator.decide("s").content["examples"] == ["Never say okapi"]
    stage.regulator.on_event("other", TurnStart("Describe the tapir"), user="bob")
    stage.regulator.forget("cleo")
    assert stage.regulator.decide("s").content == {}
    held = repr(stage.regulator._runner.texts.entries)
    assert "okapi" not in held
    assert "tapir" in held


def test_another_user_of_the_same_session_is_not_shown_the_warning():
    stage = corrected(Stage())
    assert stage.check(AGAIN).decision.kind == "procedural_warning"
    stage.user = "bob"
    assert stage.check(AGAIN).decision.kind == "continue"
