"""Runs in which nothing is new, though no tool call need repeat to the letter."""

import itertools

import pytest
from rig.agent import Stage
from rig.transcript import Transcript, text
from spanbrake.regulator import TurnStart

TASK = "Find where the retry limit is set."
TOOL_LOOP, REPLY_LOOP = "repeated_tool_call_loop", "repeated_reply_loop"


def stopped(agent, step):
    """The step at which the run is stopped and the reason, which a warning must have foretold."""
    for number in range(1, 150):
        step(number)
        if agent.stage.state == "circuit_break":
            *before, stop = (
                each for each in agent.stage.arisen if each.kind in ("loop_warn", "circuit_break")
            )
            assert before[-1].kind == "loop_warn"
            return number, stop.reason
    return None


@pytest.fixture
def agent():
    return Transcript().user(TASK)


@pytest.mark.parametrize(("result", "calls"), [("a.ini", 11), ("", 11), ("[]", 6), ("0 results", 6)])
def test_a_call_that_finds_nothing_is_stopped_sooner_than_any_other(agent, result, calls):
    assert stopped(agent, lambda _: agent.tool("find", {}, result)) == (calls, TOOL_LOOP)


@pytest.mark.parametrize(
    "result",
    [
        '{{"output": "main.py", "durationMs": {n}, "pid": 41{n}}}',
        "Chunk ID: a{n}f3c\nWall time: 0.0{n} seconds\nOutput:\nmain.py",
        "[2026-07-01T10:00:{n:02}.120Z] up",
        '{{"ok": true, "timestamp": 17828640{n:02}, "elapsed_ms": {n}}}',
        '{{"ok": true, "checked_at": "2026-07-01T10:{n:02}:00+00:00"}}',
        '{{"rows": 1, "query_time_ms": {n}, "took_ms": {n}, "totalDuration": {n}, "time": 0.{n}}}',
        '{{"req_id": "a{n}f", "checked_at": 17828640{n:02}, "at": 17828640{n:02}123}}',
        '{{"output": "up\\npid 40{n}\\n{n} milliseconds"}}',
        "worker[30{n}]: up",
        "耗时{n}ms",
        "started as PID {n}\n" + "a long line of output\n" * 500 + "done in {n}ms",
    ],
    ids=lambda result: result[:30],
)
def test_ids_and_times_in_a_result_do_not_hide_a_loop(agent, result):
    assert stopped(agent, lambda n: agent.tool("exec", {}, result.format(n=n))) == (12, TOOL_LOOP)


def test_a_clock_in_the_system_prompt_is_nothing_new(agent):
    def step(n):
        agent.system = f"The time is 10:00:{n:02}."
        agent.tool("press", {"key": "Tab"}, "ok")

    assert stopped(agent, step) == (11, TOOL_LOOP)


def test_a_changing_prompt_does_not_excuse_a_failing_call(agent):
    def step(n):
        agent.system = f"This is step {n}."
        agent.fail("click", {}, "Error: no such button")

    assert stopped(agent, step) == (6, TOOL_LOOP)


@pytest.mark.parametrize(("reply", "calls"), [("I am waiting for approval.", 12), ("", 7)])
@pytest.mark.parametrize("each_call_is_a_trace", [False, True])
def test_the_same_reply_to_the_same_nudge_is_stopped(agent, reply, calls, each_call_is_a_trace):
    def step(n):
        if each_call_is_a_trace:
            agent.stage.trace = f"{n:032x}"
        agent.say(reply).user("Keep going.")

    assert stopped(agent, step) == (calls, REPLY_LOOP)


@pytest.mark.parametrize("late", [False, True])
def test_empty_replies_are_stopped_though_each_nudge_has_a_root_span(late):
    agent = Transcript(Stage(late=late)).user(TASK)
    assert stopped(agent, lambda _: agent.say("").user("Keep going.").stage.new_trace()) == (7, REPLY_LOOP)


def test_a_sliding_window_of_messages_does_not_hide_a_repeated_reply(agent):
    def step(_):
        agent.say("Waiting.").user("Keep going.")
        del agent.messages[:-7]

    assert stopped(agent, step) == (12, REPLY_LOOP)


@pytest.mark.parametrize(("reply", "calls"), [("Waiting.", 12), ("", 7)])
def test_a_nudge_in_the_system_role_does_not_hide_a_repeated_reply(agent, reply, calls):
    def step(_):
        agent.say(reply).messages.append(text("system", "Keep going."))

    assert stopped(agent, step) == (calls, REPLY_LOOP)


def test_a_repeated_nudge_clears_no_break_and_a_new_message_does(agent):
    for _ in range(15):
        agent.say("Waiting.").user("Keep going.")
    stage = agent.stage
    assert stage.kinds == ["loop_warn", "circuit_break"]
    assert not stage.check(TurnStart("Keep going.", 16)).reservation
    assert stage.check(TurnStart("You have my approval.", 17)).reservation


def test_a_person_who_comes_back_with_the_same_words_ends_a_break(agent):
    agent.user("Go on.").fail("deploy", {}, "Error: locked", times=6).wait(30)
    assert agent.stage.check(TurnStart("Go on.", 3)).reservation


def test_a_nudge_between_calls_does_not_hide_their_loop(agent):
    assert stopped(agent, lambda _: agent.tool("ls", {}, "a.ini").user("Keep going.")) == (11, TOOL_LOOP)


@pytest.mark.parametrize(
    ("output", "calls"),
    [
        ("Observation: cat: no such file", 7),
        ("Call id: call_{n}\nObservation:\nx = 1", 12),
        ("Error: denied", 7),
    ],
)
@pytest.mark.parametrize(
    "action", ["```bash\ncat conf\n```", "<code>read()</code>", "Action: read\nInput: conf"]
)
def test_output_that_returns_as_a_user_message_is_a_tool_result(agent, action, output, calls):
    def step(n):
        agent.say(f"Thought number {n}.\n{action}").user(output.format(n=n))

    assert stopped(agent, step) == (calls, REPLY_LOOP)


@pytest.mark.parametrize(("output", "stop"), [("x = 1", (12, REPLY_LOOP)), ("x = {n}", None)])
def test_output_under_the_role_that_smolagents_gives_it_is_a_tool_result(agent, output, stop):
    def step(n):
        agent.say("<code>step()</code>").messages.append(text("tool-response", output.format(n=n)))

    assert stopped(agent, step) == stop


def test_a_sub_agent_that_repeats_its_reply_is_stopped(agent):
    agent.call(("delegate", {}))
    worker = agent.sub_agent("Read the file", "You run commands.")
    assert stopped(agent, lambda _: worker.say("```\ncat x\n```").user("x = 1")) == (12, REPLY_LOOP)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("form", ["{said}", "[{who}] {said}"])
def test_agents_that_only_acknowledge_each_other_are_stopped(size, form):
    stage = Stage()
    team = [Transcript(stage, f"You are agent {n}.").user(TASK) for n in range(size)]
    speakers = itertools.cycle(enumerate(team))

    def step(_):
        who, speaker = next(speakers)
        said = ("Noted.", "Thanks, standing by.", "Agreed.")[who]
        stage.new_trace()
        speaker.say(said)
        for other in team:
            if other is not speaker:
                other.user(form.format(who=who, said=said))

    calls, reason = stopped(team[0], step)
    assert (calls <= 20, reason) == (True, REPLY_LOOP)


@pytest.mark.parametrize("summariser", ["same conversation", "own conversation"])
@pytest.mark.parametrize("returns_as", ["user", "system"])
def test_compaction_that_leads_to_the_same_reads_is_stopped(agent, summariser, returns_as):
    def cycle(n):
        for file in ("a.py", "b.py", "c.py"):
            agent.tool("read", {"path": file}, f"source of {file}")
        summary = f"The goal is to find the limit. In round {n}, three files were read, and none was changed."
        if summariser == "same conversation":
            agent.user("Summarise the conversation.").say(summary)
        else:
            agent.sub_agent(f"Summarise this transcript, number {n}", "You summarise.").say(summary)
        if returns_as == "user":
            agent.messages = [text("user", f"This continues an earlier conversation. {summary}")]
        else:
            agent.messages, agent.system = [text("user", TASK)], f"You are an agent. So far: {summary}"

    cycles, reason = stopped(agent, cycle)
    assert (cycles <= 6, reason) == (True, TOOL_LOOP)


@pytest.mark.parametrize("wrapper", ["{}", "You are a helper. Your task: {}"])
def test_a_task_that_is_handed_down_unchanged_is_stopped(agent, wrapper):
    chain = [agent]

    def hand_down(_):
        chain[-1].call(("task", {"prompt": TASK}))
        chain.append(agent.sub_agent(wrapper.format(TASK)))

    calls, reason = stopped(agent, hand_down)
    assert (calls <= 8, reason) == (True, "delegation_loop")


def test_a_task_deep_in_the_arguments_is_handed_down_too(agent):
    chain = [agent]

    def hand_down(n):
        chain[-1].call(("spawn", {"label": f"helper {n}", "input": {"task": TASK}}))
        chain.append(agent.sub_agent(TASK))

    calls, reason = stopped(agent, hand_down)
    assert (calls <= 8, reason) == (True, "delegation_loop")


@pytest.mark.parametrize(
    "reply",
    [
        "<thinking>Idea {n}</thinking>\n<read_file>\n<path>a.py</path>\n</read_file>",
        "Idea {n}\n<function=bash>\n<parameter=command>ls</parameter>\n</function>\n",
        '{{"thought": "Idea {n}", "command": "ls"}}',
    ],
)
def test_a_fresh_thought_does_not_hide_a_command_in_tags_or_json(agent, reply):
    assert stopped(agent, lambda n: agent.say(reply.format(n=n)).user("a.py")) == (12, REPLY_LOOP)


def test_numbered_nudges_do_not_hide_empty_replies(agent):
    assert stopped(agent, lambda n: agent.say("").user(f"Empty reply #{n}. Go on.")) == (7, REPLY_LOOP)


def test_a_random_id_does_not_hide_an_error_that_is_returned_as_a_result(agent):
    assert stopped(agent, lambda n: agent.tool("get", {}, f"Error: 500, ref 7f3a{n}c91")) == (6, TOOL_LOOP)


def test_a_count_of_the_steps_after_each_round_does_not_hide_a_loop(agent):
    def step(n):
        agent.tool("ls", {}, "a.ini").user(f"Step {n + 1} of 200, with {199 - n} more after it.")

    assert stopped(agent, step) == (11, TOOL_LOOP)


@pytest.mark.parametrize("step", [1, 7, -7])
def test_new_figures_after_each_round_are_new_work(agent, step):
    assert not stopped(agent, lambda n: agent.tool("label", {}, "ok").user(f"Label item {2000 + step * n}"))
