"""Conversations that go on, or seem to, after another turn has begun."""

import itertools
from functools import partial

import pytest
from rig.agent import Agent, Stage
from spanbrake.regulator import Config, Cost, ToolCall, TurnComplete, TurnStart, Usage
from spanbrake.regulator.detectors import Detectors, DetectorState, Origin, TextCache
from spanbrake.regulator.prices import Prices

LOOKUP = ("lookup", {"order": "A-1"}, "not found")
QUESTION = "Where is my order?"


class RefusedError(Exception):
    pass


class Guarded(Agent):
    """A conversation whose calls are checked and settled, and share no trace."""

    def __init__(self, stage, text, **fields):
        super().__init__(stage, reports="messages", **fields)
        self.meanwhile = None
        self.hear(text)

    def hear(self, text):
        return super().hear(text, new_trace=False)

    def reply(self, events, **_):
        admission = self.stage.check(self.prompt())
        if not admission.reservation:
            raise RefusedError
        self.stage.wait(0.1)
        if self.meanwhile:
            self.meanwhile()
        self.stage.regulator.settle(
            admission.reservation, Cost("gpt-4o", Usage(100, 10)), [*self.quotes, *events]
        )
        self.stage.wait(0.1)

    def step(self, call=LOOKUP, tool=None):
        self.ask(call)
        if tool:
            tool()
        return self

    def work(self, tool=None):
        for page in range(3):
            self.step(("read", {"page": page}, f"Page {page}."), tool)
        return self

    def loop(self, tool=None):
        """Repeats one call until it is refused, and returns how many were made."""
        for made in range(20):
            try:
                self.step(tool=tool)
            except RefusedError:
                return made
        pytest.fail("The loop was not stopped.")


@pytest.fixture(params=["memory", "sqlite"])
def stage(request, tmp_path):
    return Stage(store="memory" if request.param == "memory" else f"sqlite:///{tmp_path}/ledger")


def rewrite(stage):
    Guarded(stage, "Rewrite the query.").answer("A query.")


def test_loop_whose_tool_calls_a_model_is_stopped_once_and_as_soon_as_any_other(stage):
    # One new result and five repeats. The next prompt quotes the last of them, and its tool is refused.
    assert Guarded(stage, QUESTION).loop(partial(rewrite, stage)) == 6
    assert (stage.kinds.count("circuit_break"), stage.record["turns"]) == (1, 2)


@pytest.mark.parametrize("text", [QUESTION, "Try my other order.", "Rewrite the query."])
def test_any_message_sent_alone_ends_the_break_of_a_run_whose_tool_calls_a_model(stage, text):
    Guarded(stage, QUESTION).loop(partial(rewrite, stage))
    stage.wait(15)
    Guarded(stage, text).work().answer()
    assert (stage.state, stage.record["turns"]) == ("continue", 3)


def test_stopped_loop_that_goes_on_after_another_turn_is_refused_at_once(stage):
    agent = Guarded(stage, QUESTION)
    agent.loop()
    Guarded(stage, "Hello.").answer()
    assert (stage.state, agent.loop()) == ("continue", 0)


def test_stopped_loop_that_goes_on_after_the_cool_down_starts_its_count_again(stage):
    agent = Guarded(stage, QUESTION)
    agent.loop()
    Guarded(stage, "Hello.").answer()
    stage.wait(301)
    agent.work().answer()
    assert stage.kinds.count("circuit_break") == 1


@pytest.mark.parametrize("act", ["lift", "reset"])
def test_operator_lets_a_stopped_run_go_on_though_a_later_turn_has_ended_its_break(stage, act):
    agent = Guarded(stage, QUESTION)
    agent.loop()
    Guarded(stage, "Hello.").answer()
    getattr(stage.regulator, act)("s")
    agent.work().answer()
    assert stage.kinds.count("circuit_break") == 1


@pytest.mark.parametrize("pause", [1, 30])
def test_question_that_once_led_to_a_loop_may_be_asked_again(stage, pause):
    agent = Guarded(stage, QUESTION)
    agent.loop()
    agent.hear("What went wrong?").answer("The order was not found.")
    stage.wait(pause)
    agent.hear(QUESTION).work().answer()
    assert (stage.kinds.count("circuit_break"), stage.record["turns"]) == (1, 3)


def test_sub_agent_that_once_looped_may_be_given_the_same_task_in_the_next_turn(stage):
    agent = Guarded(stage, QUESTION, instructions="Delegate.").step(("delegate", {}, "Stopped."))
    Guarded(stage, "Search the orders.", instructions="Search.").loop()
    agent.hear("The database is back.").step(("delegate", {}, "Found."))
    Guarded(stage, "Search the orders.", instructions="Search.").work().answer("Found.")
    agent.answer()
    assert (stage.kinds.count("circuit_break"), stage.record["turns"]) == (1, 2)


def test_last_call_of_a_loop_that_the_user_interrupts_does_not_stop_the_new_turn(stage):
    agent, user = Guarded(stage, QUESTION), Guarded(stage, QUESTION).hear("Stop, and read the manual.")
    for _ in range(6):
        agent.step()
    agent.meanwhile = user.work
    agent.step()
    user.answer()
    assert (stage.state, stage.kinds) == ("continue", ["loop_warn"])


def test_span_that_was_under_way_as_the_user_spoke_brings_no_break_back(stage):
    agent = Agent(stage, reports="messages").hear(QUESTION).use(LOOKUP, times=8, seconds=0)
    began, trace, root = stage.now, stage.trace, stage.root
    stage.wait(1)
    stage.new_trace()
    stage.model([TurnStart("Stop, and read the manual.", 2), ToolCall("read", "{}", "r")])
    stage.trace, stage.root = trace, root
    agent.ask(LOOKUP, start=began, seconds=3)
    assert (stage.state, stage.kinds.count("circuit_break")) == ("continue", 1)


@pytest.mark.parametrize("index", [1, 2])
def test_loop_is_followed_through_turns_that_begin_during_its_calls(stage, index):
    agent = Guarded(stage, QUESTION).step()
    for number in range(4):
        agent.meanwhile = partial(stage.check, TurnStart(f"What is rule {number}?", index))
        agent.step()
    agent.meanwhile = None
    assert agent.loop() == 2


def test_messages_sent_alone_are_turns_again_once_the_run_has_answered(stage):
    def extract():  # Structured output is a tool call that never gets a result.
        Guarded(stage, "Extract the fields.").step(("Fields", {}, ""))

    Guarded(stage, QUESTION).work(extract).answer()
    turns = stage.record["turns"]
    for text in ("What are your hours?", "Do you ship abroad?"):
        stage.wait(20)
        Guarded(stage, text).answer(f"About that: {text}")
    assert stage.record["turns"] == turns + 2


def test_runs_that_end_in_a_tool_call_hide_later_turns_for_five_minutes_at_most(stage):
    Guarded(stage, QUESTION).work(partial(rewrite, stage))
    for number in range(3):
        stage.wait(200)
        Guarded(stage, f"What is rule {number}?").step(("final_result", {"rule": number}, ""))
    assert stage.record["turns"] == 4  # The question, the tool's first call, and the last two messages.


def test_healthy_runs_that_take_turns_may_each_make_the_same_lookups(stage):
    runs = [Guarded(stage, f"What is rule {number % 6}?") for number in range(12)]
    for at, run in enumerate(runs):
        run.step()
        if at:
            runs[at - 1].step().work().answer(f"Rule {at}.")
    assert stage.kinds == []


def test_conversation_is_not_taken_back_after_spans_whose_text_is_lost():
    detectors, state = Detectors(Config(), Prices(Config()), TextCache()), DetectorState()

    def observe(time, *events):
        detectors.observe(state, Origin("s", trace_id=f"{time}", start=time, end=time), events, {}, [])

    observe(1, TurnStart(QUESTION, 1), ToolCall("lookup", "{}", "c"))
    observe(2, TurnStart("Hello.", 2), TurnComplete("Hi."))
    detectors.restore(state, 1, [], 3)  # The user asks the first question again.
    observe(4, TurnStart(QUESTION, 3, False))
    assert (state.turn.index, [each.calls for each in state.dialogues]) == (3, [[]])


def test_sub_agent_that_began_before_its_trace_named_the_session_has_no_older_loop():
    stage = Stage(late=True)

    def delegate(agent, text):
        agent.hear(text).ask(("delegate", {}, ""))
        return Agent(stage, instructions="Search.").hear("Search the orders.", new_trace=False)

    agent = Agent(stage, instructions="Delegate.")
    delegate(agent, QUESTION).use(LOOKUP, times=8)
    searcher = delegate(agent, "The database is back.").use(("read", {"page": 1}, "Page 1."))
    stage.late = False
    searcher.use(("read", {"page": 2}, "Page 2.")).answer("Found.")
    assert (stage.state, stage.kinds.count("circuit_break")) == ("continue", 1)


def compact(stage, agent):
    """Has a conversation summarised in one of its own, and returns the one that goes on from the summary."""
    summary = "The agent has made several calls, and it has not yet found what was asked for."
    Guarded(stage, f"Summarise this.\nUser: {agent.text}").answer(summary)
    return Guarded(stage, f"So far: {summary}")


def test_summary_keeps_the_count_of_its_own_conversation_though_another_spoke_last(stage):
    agent = Guarded(stage, QUESTION).step().step().step().step()
    Guarded(stage, "Read the manual.").work()
    # Two repeats came before the summary. Three more follow, and the next call quotes the last.
    assert compact(stage, agent).loop() == 4


def test_summary_leaves_the_count_of_a_parallel_conversation_alone(stage):
    summarised = Guarded(stage, "Read the manual.").work()
    agent = Guarded(stage, QUESTION).step().step().step().step()
    compact(stage, summarised).step(("read", {"page": 3}, "Page 3."))
    assert agent.loop() == 3  # Seven calls in all, as with no summary.


def test_summary_keeps_the_count_of_the_only_conversation_though_it_does_not_quote_its_task(stage):
    agent = Guarded(stage, QUESTION).step().step().step().step()
    agent.text = "(The earliest messages are left out.)"
    assert compact(stage, agent).loop() == 4


def test_loop_is_followed_though_its_tool_makes_many_calls_for_structured_output(stage):
    fields = itertools.count()

    def extract():
        for _ in range(4):
            Guarded(stage, f"Extract field {next(fields)}.").step(("Field", {}, ""))

    assert Guarded(stage, QUESTION).loop(extract) == 7
