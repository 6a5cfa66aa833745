"""A real agent over several turns, with parallel tools, a failure and a sub-agent."""

import asyncio

import pytest
from pydantic_ai import Agent, InstrumentationSettings, ModelRetry
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rig.model import Reply, ScriptedModel, Tool
from rig.telemetry import Recorder
from spanbrake.regulator import Regulator


@pytest.mark.parametrize("content", [True, False], ids=["content on", "content off"])
def test_sub_agent_spends_from_its_callers_session_and_takes_no_turn(content):
    recorder = Recorder()
    settings = InstrumentationSettings(tracer_provider=recorder.tracer_provider, include_content=content)
    both = Reply(tools=[Tool("research", {"topic": "tides"}), Tool("research", {"topic": ""})])
    with ScriptedModel(both, "The moon.", "Tides follow the moon.", "Twice a day.") as server:
        model = OpenAIChatModel("gpt-4o", provider=OpenAIProvider(base_url=server.openai_url, api_key="test"))
        lead, aide = (
            Agent(model, name=name, instructions=name, capabilities=[Instrumentation(settings)])
            for name in ("lead", "aide")
        )

        @lead.tool_plain
        async def research(topic: str) -> str:
            if not topic:
                raise ModelRetry("Name a topic.")
            return (await aide.run(topic)).output

        async def talk():
            first = await lead.run("What makes tides?", conversation_id="s")
            await lead.run("How often?", conversation_id="s", message_history=first.all_messages())

        asyncio.run(talk())

    regulator = Regulator()
    regulator.ingest(recorder.read())
    (session,) = regulator.sessions()
    wanted = {"id": "s", "turns": 2, "llm_calls": 4, "input_tokens": 400, "tool_calls": 2, "tool_errors": 1}
    assert {key: session[key] for key in wanted} == wanted
