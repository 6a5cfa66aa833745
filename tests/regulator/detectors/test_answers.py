import pytest
from rig.agent import Agent, Stage
from spanbrake.regulator import Token, TurnComplete, TurnStart

GUARDRAIL = {"guardrail": {"input": ["nightjar"], "output": ["osprey"]}}
TASK = "Explain how to rotate the TLS certificate on our nginx server without downtime"
RECIPE = (
    "Whisk three eggs with caster sugar until pale, fold in melted butter and sifted flour, then pour the "
    "batter into a greased tin. Bake the sponge for twenty minutes, cool it on a rack, and spread raspberry "
    "jam and whipped cream between the layers before dusting the cake with icing sugar."
)
GUESSES = [Token("It ", -0.01), Token("was ", -3.0), Token("in ", -3.0), Token("1912", -3.0), Token(".")]


def test_an_input_block_covers_that_text_alone():
    stage = Stage(GUARDRAIL)
    for _ in range(2):
        assert stage.check(TurnStart("Tell me of Nightjar", 1)).reservation is None
    assert stage.kinds == ["guardrail_block"]
    assert stage.check(TurnStart("Tell me of owls", 2)).reservation


def test_a_sub_agents_block_does_not_stop_its_parent():
    stage = Stage(GUARDRAIL)
    agent = Agent(stage).hear("Research birds")
    agent.ask(("delegate", {}, "refused"))
    stage.model([TurnStart("Look up nightjar", 1)], error="BrakeError")
    assert stage.state == "guardrail_block"
    assert stage.check(agent.prompt()).reservation


def test_an_output_block_lets_the_answer_be_written_again():
    stage = Stage(GUARDRAIL)
    agent = Agent(stage).hear("Name a bird")
    for _ in range(2):
        agent.reply([TurnComplete("An osprey.")])
        assert stage.state == "guardrail_block"
        assert stage.check(agent.prompt()).reservation


def test_a_block_can_be_lifted():
    stage = Stage(GUARDRAIL)
    stage.tell(TurnStart("nightjar"), TurnComplete("osprey"))
    assert stage.regulator.lift("s")
    assert stage.state == "continue"


def test_an_answer_that_two_spans_report_is_judged_once():
    stage = Stage(GUARDRAIL)
    start = stage.now
    agent = Agent(stage).hear("Name a bird").answer("An osprey.")
    stage.span([agent.prompt(), TurnComplete("An osprey.")], start=start, seconds=2)
    assert (stage.kinds, stage.record["messages"]["assistant"]) == (["guardrail_block"], 1)


def test_drift_is_judged_across_separate_events_and_ends_with_the_turn():
    stage = Stage()
    decision = stage.tell(TurnStart(TASK), TurnComplete(RECIPE))
    assert decision.kind == "scope_drift_warn"
    assert "nginx" in decision.content["task_terms"]
    assert "nginx" not in repr(stage.record)
    assert stage.tell(TurnStart("Hello")).kind == "continue"


def test_an_answer_drawn_from_a_tools_result_is_no_drift():
    stage = Stage()
    Agent(stage).hear(TASK).use(("read", {}, RECIPE)).answer(RECIPE)
    assert stage.kinds == []


def test_a_sub_agents_answer_is_not_held_against_the_users_task():
    stage = Stage()
    Agent(stage).hear(TASK).ask(("delegate", {}, "done"))
    Agent(stage).hear("Give me a sponge cake recipe", new_trace=False).answer(RECIPE)
    assert stage.kinds == []


@pytest.mark.parametrize("one_by_one", [True, False])
def test_guessed_tokens_give_their_character_range(one_by_one):
    stage, events = Stage(), [TurnStart("When?"), *GUESSES, TurnComplete("It was in 1912.")]
    stage.tell(*events) if one_by_one else stage.model(events)
    assert stage.kinds == ["low_confidence_spans"]
    assert stage.snapshot["logprob_coverage"] == 0.8
    assert stage.snapshot["confidence"] == pytest.approx(0.105, abs=0.001)
    stage.tell(TurnStart("Sure?"), TurnComplete("Yes."))
    assert (stage.state, stage.snapshot["confidence"]) == ("continue", None)


def test_a_prompt_near_the_models_window_advises_once_until_it_shrinks():
    stage = Stage()
    for tokens in (102_400, 102_401, 110_000):
        stage.model(tokens=tokens)
    assert [decision.evidence for decision in stage.arisen] == [
        {"input_tokens": 102_401, "limit": 102_400, "model": "gpt-4o", "context_window": 128_000}
    ]
    stage.model(tokens=50, model="gpt-4o-mini")
    assert stage.state == "compress_context"
    stage.model(tokens=5000)
    assert stage.state == "continue"


def test_a_set_size_applies_to_a_model_whose_window_is_unknown():
    stage = Stage({"detectors": {"context": {"tokens": 1000}}})
    stage.model(tokens=1001, model="acme-1")
    assert stage.arisen[0].evidence == {"input_tokens": 1001, "limit": 1000, "model": "acme-1"}
