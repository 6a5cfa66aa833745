"""Messages that are sent again: a caller's next request, or a retry of one that was stopped."""

import pytest
from rig.agent import Agent, Stage
from rig.transcript import Transcript
from spanbrake.regulator import TurnStart

LOOKUP = ("lookup", {"order": "A-1"}, "not found")
QUESTION = "Where is my order?"
named_early_or_late = pytest.mark.parametrize("late", [False, True])


@named_early_or_late
@pytest.mark.parametrize("lookups", [0, 1])
def test_requests_in_traces_of_their_own_may_all_be_alike(late, lookups):
    agent = Transcript(Stage(late=late))
    for n in range(30):
        agent.system = f"The time is 10:00:{n:02}."
        agent.user(QUESTION).tool(*LOOKUP, times=lookups).say("It is lost.").stage.new_trace()
    assert (agent.stage.record["turns"], agent.stage.kinds) == (30, [])


@pytest.mark.parametrize(("pause", "kinds"), [(0, ["loop_warn", "circuit_break"]), (2, [])])
def test_same_requests_within_one_trace_are_a_loop_unless_a_person_could_have_sent_them(pause, kinds):
    agent = Transcript()
    for _ in range(30):
        agent.user(QUESTION).tool(*LOOKUP).say("It is lost.").stage.wait(pause)
    assert agent.stage.kinds == kinds


@named_early_or_late
def test_two_scheduled_agents_in_one_session_are_no_group_chat(late):
    stage = Stage(late=late)
    jobs = {name: Transcript(stage, f"You watch the {name}.") for name in ("orders", "stock")}
    for _ in range(20):
        for name, job in jobs.items():
            job.user(f"Check the {name}.").tool(name, {}, "[]").say(f"The {name} can wait.").stage.new_trace()
    assert (stage.record["turns"], stage.kinds) == (40, [])


@named_early_or_late
def test_answer_after_a_request_with_structured_output_is_no_summary_of_it(late):
    stage = Stage(late=late)
    for _ in range(20):
        Agent(stage).hear(QUESTION).use(LOOKUP).ask(("final_result", {"lost": True}, ""))
        Agent(stage).hear("Write a greeting.").answer("Good morning, and welcome to our shop.")
    assert stage.kinds == []


def test_same_question_ends_the_break_of_a_run_that_went_on_to_answer():
    agent = Transcript().user(QUESTION).tool(*LOOKUP, times=8).say("It is lost.")
    assert agent.stage.state == "circuit_break"
    agent.stage.new_trace()
    assert agent.user(QUESTION).tool(*LOOKUP).stage.state == "continue"


def test_model_calls_that_fail_are_counted_across_the_requests_that_retry_them():
    stage = Stage()
    for index in range(1, 6):
        stage.new_trace()
        stage.model([TurnStart(QUESTION, index)], error="InternalServerError")
    assert stage.regulator.decide("s").reason == "repeated_failure_pattern"


@pytest.fixture(params=["history", "no history"])
def retry(request):
    """Sends the message of a stopped loop again after a pause, and says whether it was let through."""
    stage, indexes = Stage(), iter(range(2, 100))
    Agent(stage).hear(QUESTION).use(LOOKUP, times=6, seconds=0)

    def retry(pause):
        stage.wait(pause)
        index = next(indexes) if request.param == "history" else 1
        return bool(stage.check(TurnStart(QUESTION, index)).reservation)

    return retry


def test_same_message_ends_a_break_only_after_a_pause(retry):
    assert [retry(pause) for pause in (1, 9, 9, 10)] == [False, False, False, True]


def test_refused_retries_do_not_make_a_break_outlast_its_cool_down(retry):
    # The 43rd comes 301 seconds after the last repeat.
    assert [retry(7) for _ in range(43)] == [False] * 42 + [True]


@pytest.mark.parametrize(
    ("stopped", "sent", "state"),
    [
        (f"I am a gold member.\n{QUESTION}", QUESTION, "circuit_break"),
        (QUESTION, f"{QUESTION}\n{QUESTION}", "circuit_break"),
        (QUESTION, f"{QUESTION}\nTry the carrier.", "continue"),
        (QUESTION, f"Try the carrier.\n{QUESTION}", "continue"),
    ],
)
def test_stopped_message_is_a_retry_whether_or_not_it_is_joined_to_those_before_it(stopped, sent, state):
    agent = Transcript().user(stopped).tool(*LOOKUP, times=8)
    agent.stage.new_trace()
    agent.stage.check(TurnStart(sent, 2))
    assert agent.stage.state == state
