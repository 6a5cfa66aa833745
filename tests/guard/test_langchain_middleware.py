import asyncio
import itertools

import openai
import pytest
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_openai import ChatOpenAI
from rig.guarded import PRICES
from rig.model import Reply, always_call
from spanbrake.guard import guard_all
from spanbrake.guard.langchain import BrakeMiddleware
from spanbrake.regulator import Regulator

QUESTION, THREAD = {"messages": [("user", "Where is my order?")]}, {"configurable": {"thread_id": "s"}}


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return "There is no such order."


def run(agent, is_async):
    state = asyncio.run(agent.ainvoke(QUESTION, THREAD)) if is_async else agent.invoke(QUESTION, THREAD)
    return state["messages"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_run_ends_with_the_suggestion_as_its_answer(model, provider_env, is_async):
    regulator, other = Regulator({"prices": PRICES, "budgets": [{"name": "cap", "calls": 3}]}), Regulator()
    model.script(always_call)
    agent = create_agent(ChatOpenAI(model="big"), [lookup_order], middleware=[BrakeMiddleware(regulator)])
    with guard_all(other):
        answer = run(agent, is_async)[-1]
    assert answer.text.startswith('Budget "cap" has used 3 calls')
    assert answer.response_metadata["spanbrake"]["reason"] == "cost_cap_reached"
    assert (len(model.requests), regulator.session("s")["cost_usd"], other.sessions()) == (3, "0.009", [])
    model.script()
    ChatOpenAI(model="big").invoke("This call is outside the agent.")
    assert (len(model.requests), len(regulator.sessions())) == (4, 1)


class Looping(GenericFakeChatModel):
    """A model that no adapter knows."""

    prompts: list = []

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *args, **kwargs):
        self.prompts.append([message.text for message in messages])
        return super()._generate(messages, *args, **kwargs)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_any_other_model_is_counted_advised_and_stopped(is_async):
    call, usage = (
        {"name": "lookup_order", "args": {"order_id": "A"}},
        {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10},
    )
    replies = (
        AIMessage("", tool_calls=[call | {"id": f"c{n}"}], usage_metadata=usage) for n in itertools.count()
    )
    model, regulator = Looping(messages=replies), Regulator()
    agent = create_agent(
        model, [lookup_order], system_prompt="Be brief.", middleware=[BrakeMiddleware(regulator)]
    )
    messages = run(agent, is_async)
    assert messages[-1].response_metadata["spanbrake"]["reason"] == "repeated_tool_call_loop"
    assert regulator.session("s")["input_tokens"] == 9 * len(model.prompts)
    warned = next(prompt for prompt in model.prompts if "try another approach" in prompt[-1])
    assert model.prompts[-1][: len(warned)] == warned != model.prompts[-1]
    assert not any("spanbrake-notice" in message.text for message in messages)


def test_other_errors_are_raised(model, provider_env):
    model.script(lambda _: Reply(status=401))
    with pytest.raises(openai.AuthenticationError):
        run(create_agent(ChatOpenAI(model="big"), middleware=[BrakeMiddleware(Regulator())]), False)


def test_cap_holds_when_another_guard_skips_the_models_library(model, provider_env):
    regulator = Regulator({"prices": PRICES, "budgets": [{"name": "cap", "calls": 3}]})
    model.script(always_call)
    agent = create_agent(ChatOpenAI(model="big"), [lookup_order], middleware=[BrakeMiddleware(regulator)])
    with guard_all(Regulator(), skip=["openai"]):
        answer = run(agent, False)[-1]
    assert (answer.response_metadata["spanbrake"]["reason"], len(model.requests)) == ("cost_cap_reached", 3)
