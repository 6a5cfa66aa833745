"""Agents that take turns, where one's tool result is the next one's message, as in AutoGen's teams."""

import pytest
from rig.agent import Stage
from rig.transcript import Transcript
from spanbrake.regulator import ToolCall, TurnStart


def calls_until_stopped(agents, order, result, *, traced, pause=0):
    """`order` and `result` give the tool's argument and its result, by the step and the agent."""
    stage, heard = Stage(), [["Go"] for _ in range(agents)]
    for step in range(40):
        speaker = step % agents
        *earlier, latest = heard[speaker]
        turn = TurnStart(latest, len(earlier) + 1, True, earlier[-6:], f"You are agent {speaker}.")
        stage.model([turn, ToolCall("lookup", f'{{"order": "{order(step, speaker)}"}}', f"call_{step}")])
        if stage.state == "circuit_break":
            return step + 1
        for listener in set(range(agents)) - {speaker}:
            heard[listener].append(result(step, speaker))
        stage.wait(pause)
        if not traced:
            stage.new_trace()
    return None


def test_agents_that_each_keep_making_their_own_lookup_are_stopped():
    def lost(_, agent):
        return f"Order {agent} was not found."

    # The first two steps may be an agent's and its sub-agent's. Then two lookups are new and five are
    # repeats, and the tenth prompt shows the last result.
    assert calls_until_stopped(2, lambda _, agent: agent, lost, traced=True) == 10


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("agents", [2, 3])
def test_agents_that_work_through_a_list_go_on_though_each_result_is_the_same(agents, traced):
    assert calls_until_stopped(agents, lambda step, _: step, lambda *_: "Saved.", traced=traced) is None


def test_agents_that_pause_between_lookups_go_on():
    assert calls_until_stopped(2, lambda *_: 1, lambda *_: "Not found.", traced=True, pause=11) is None


@pytest.mark.parametrize("tool_spans", [False, True])
def test_sub_agents_that_are_shown_the_users_message_before_their_task_start_no_turns(tool_spans):
    agent = Transcript(tool_spans=tool_spans).user("Hello.").say("Good morning.").user("Plan my trip.")
    for topic in ("flights", "hotels", "trains"):
        [call] = agent.call(("research", {"topic": topic}))
        agent.sub_agent("Plan my trip.", "You do research.").user(f"Find {topic}.").say(f"Two {topic}.")
        agent.result(call, "research", {"topic": topic}, f"Two {topic}.")
    assert (agent.stage.record["turns"], agent.stage.kinds) == (2, [])
