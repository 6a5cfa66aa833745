"""The config that a LangChain model is given names its call, however the model is called."""

import asyncio
import gc
import subprocess
import sys
import threading
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import LLM
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from openai import InternalServerError, OpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from pydantic import BaseModel
from rig.application import Application
from rig.clients import read_all
from rig.guarded import HELLO, served
from rig.model import Reply
from rig.programs import wait_for
from spanbrake.guard import BrakeError, guard_all

BUDGETS = {"budgets": [{"name": "cap", "calls": 3}, {"name": "plan", "per": "tenant.id", "calls": 100}]}
PROMPT = ChatPromptTemplate([("user", "{question}")])


def ask_directly():
    return OpenAI().chat.completions.create(model="gpt-4o", messages=HELLO).choices[0].message.content


class TextModel(LLM):
    """LangChain hands such a model a whole batch at once."""

    _llm_type = "text"

    def _call(self, prompt, stop=None, run_manager=None, **_):
        ask_directly()
        return prompt


class Retriever(BaseRetriever):
    def _get_relevant_documents(self, query):
        ask_directly()
        return []


def named(name, where="configurable"):
    return {where: {"thread_id": name, "tenant.id": name}}


def calls(app):
    """By session, after checking that each tenant has as many as the session of its name."""
    regulator = app.brake.regulator
    sessions = {each["id"]: each["llm_calls"] for each in regulator.sessions() if each["named"]}
    tenants = {each.key: each.spent for each in regulator.budgets("plan") if each.key != "unattributed"}
    assert tenants == sessions
    return sessions


@pytest.fixture(params=["guard", "guard and instrumentor"])
def app(request, model, provider_env):
    model.script(lambda _: Reply("One two three"))
    with Application(BUDGETS) as app, guard_all(app.brake), ExitStack() as stack:
        if "instrumentor" in request.param:
            LangChainInstrumentor().instrument(tracer_provider=app.provider)
            stack.callback(LangChainInstrumentor().uninstrument)
        yield app


@pytest.fixture(params=["chat", "text"])
def llm(request, provider_env):
    return ChatOpenAI(model="gpt-4o") if request.param == "chat" else TextModel()


WAYS = {
    "invoke": lambda llm, config: llm.invoke("Hi", config),
    "keywords": lambda llm, config: llm.invoke(input="Hi", config=config),
    "ainvoke": lambda llm, config: llm.ainvoke("Hi", config),
    "stream": lambda llm, config: list(llm.stream("Hi", config)),
    "astream": lambda llm, config: read_all(llm.astream("Hi", config)),
    "astream_events": lambda llm, config: read_all(llm.astream_events("Hi", config)),
    "batch": lambda llm, config: llm.batch(["Hi"], config),
    "abatch": lambda llm, config: llm.abatch(["Hi"], config),
    "with_config": lambda llm, config: llm.with_config(config).invoke("Hi"),
    "with_retry": lambda llm, config: llm.with_retry(stop_after_attempt=1).invoke("Hi", config),
    "fallbacks": lambda llm, config: llm.with_fallbacks([llm]).batch(["Hi"], config),
    "chain batch": lambda llm, config: (PROMPT | llm).batch(["Hi"], config),
    "chain stream": lambda llm, config: list((PROMPT | llm).stream("Hi", config)),
}


@pytest.mark.parametrize("where", ["configurable", "metadata"])
def test_each_way_of_calling_a_model_names_the_session_and_the_tenant(app, llm, where):
    with asyncio.Runner() as runner:
        for name, way in WAYS.items():
            if asyncio.iscoroutine(result := way(llm, named(name, where))):
                runner.run(result)
    assert calls(app) == dict.fromkeys(WAYS, 1)


@pytest.mark.filterwarnings("ignore:.*beta")
@pytest.mark.parametrize("bound", [False, True])
def test_version_3_of_stream_events_names_its_call_and_none_between_its_events(app, bound):
    def events(method, name):
        chat = ChatOpenAI(model="gpt-4o")
        if bound:
            return getattr(chat.with_config(named(name)), method)("Hi", version="v3")
        return getattr(chat, method)("Hi", named(name), version="v3")

    async def read():
        async for _ in (await events("astream_events", "b")).text:
            ask_directly()

    for _ in events("stream_events", "a").text:
        ask_directly()
    asyncio.run(read())
    assert calls(app) == {"a": 1, "b": 1}


@pytest.mark.parametrize("streaming", [False, True])
def test_models_generate_is_counted_once(app, streaming):
    chat = ChatOpenAI(model="gpt-4o", streaming=streaming)
    chat.generate([[HumanMessage("Hi")]])
    assert sum(each["llm_calls"] for each in app.brake.regulator.sessions()) == 1
    asyncio.run(chat.agenerate([[HumanMessage("Hi")]]))
    assert sum(each["llm_calls"] for each in app.brake.regulator.sessions()) == 2


def test_cap_on_a_session_stops_a_model_that_is_called_by_itself(app, llm, model):
    for _ in range(3):
        llm.invoke("Hi", named("a"))
    with pytest.raises(BrakeError, match="cost_cap_reached"):
        llm.invoke("Hi", named("a"))
    assert len(model.requests) == 3


@dataclass
class Chat:
    number: int


@pytest.mark.parametrize(
    ("id", "text"),
    [(("ann", 7), "('ann', 7)"), (["ann", 7], "['ann', 7]"), (Chat(7), "Chat(number=7)"), (7, "7")],
)
def test_thread_id_may_be_any_value_that_has_a_text_form(app, llm, id, text):
    for _ in range(2):
        llm.invoke("Hi", {"configurable": {"thread_id": id}})
    assert {each["id"]: each["llm_calls"] for each in app.brake.regulator.sessions()} == {text: 2}


def test_items_of_a_batch_go_by_their_own_configs(app, llm):
    configs, questions = [named("a"), named("a"), {}, named("b")], ["1", "2", "3", "4"]
    answers = llm.batch(questions, configs)
    assert answers == questions or isinstance(llm, ChatOpenAI)
    assert len(asyncio.run((PROMPT | llm).abatch(questions[1:], configs[1:]))) == 3
    (PROMPT | llm).batch(questions[2:], configs[2:])
    assert calls(app) == {"a": 3, "b": 3}
    assert llm.batch([]) == []


def test_batch_need_not_be_a_list(app, llm):
    assert len(llm.batch({"a": "1", "b": "2"}.values())) == 2


def test_calls_side_by_side_keep_their_own_names(app, model):
    together, chat = threading.Barrier(3), ChatOpenAI(model="gpt-4o")
    model.script(lambda _: (together.wait(20), Reply("Hi"))[1])

    async def ask_all():
        streamed = read_all(chat.astream("Hi", named("b")))
        await asyncio.gather(chat.ainvoke("Hi", named("a")), streamed, chat.ainvoke("Hi"))

    asyncio.run(ask_all())
    assert calls(app) == {"a": 1, "b": 1}


def test_names_reach_no_call_between_a_streams_chunks_or_after_a_failure(app, model):
    chat = ChatOpenAI(model="gpt-4o", max_retries=0)

    async def interleave():
        async for _ in chat.astream("Hi", named("b")):
            ask_directly()

    for _ in chat.stream("Hi", named("a")):
        ask_directly()
    asyncio.run(interleave())
    model.script(Reply(status=500), "Hi")
    with pytest.raises(InternalServerError):
        chat.invoke("Hi", named("c"))
    ask_directly()
    sessions = app.brake.regulator.sessions()
    answered = {each["id"]: each["llm_calls"] - each["failed_calls"] for each in sessions if each["named"]}
    assert {"c": 0} | answered == {"a": 1, "b": 1, "c": 0}


@pytest.mark.parametrize("ending", ["closed", "dropped", "left to the loop"])
def test_async_stream_that_is_left_early_ends_its_run_and_is_settled(app, model, caplog, ending):
    class Listener(BaseCallbackHandler):
        def on_llm_error(self, error, **_):
            ended.append(error)

    async def read_a_little():
        stream = ChatOpenAI(model="gpt-4o", callbacks=[Listener()]).astream("Hi", named("a"))
        await anext(stream)
        if ending == "closed":
            await stream.aclose()
            assert ended
        return stream if ending == "left to the loop" else None

    ended = []
    asyncio.run(read_a_little())
    gc.collect()
    wait_for(
        lambda: app.brake.regulator.budgets("plan", "a")[0].spent
    )  # It may be settled in the background.
    assert (len(ended), calls(app)) == (1, {"a": 1})
    assert "BaseChatModel.astream" not in caplog.text


def test_models_own_config_leaves_it_the_names_of_its_run(app, llm):
    own = {"configurable": {"style": "brief"}, "metadata": {"step": "draft"}}
    RunnableLambda(lambda question: llm.invoke(question, own)).invoke("Hi", named("a"))
    assert calls(app) == {"a": 1}


@dataclass(slots=True)
class Account:
    user_id: int
    org: str


class Customer(BaseModel):
    user_id: int
    org: str


PLACES = {
    "configurable": lambda names: {"config": {"configurable": names}},
    "metadata": lambda names: {"config": {"metadata": names}},
    "context": lambda names: {"context": names},
    "dataclass": lambda names: {"context": Account(**names)},
    "pydantic": lambda names: {"context": Customer(**names)},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("per", "keys"), [("user", {"7", "8"}), ("org", {"org 7", "org 8"})])
@pytest.mark.parametrize("through_sidecar", [False, True])
def test_graphs_own_names_are_capped_across_its_runs(app, model, place, per, keys, through_sidecar):
    def run(number):
        agent.invoke({"messages": ["Hi"]}, **PLACES[place]({"user_id": number, "org": f"org {number}"}))

    regulator, agent = app.brake.regulator, create_agent(ChatOpenAI(model="gpt-4o"))
    regulator.reconfigure({"budgets": [{"name": "plan", "per": per, "calls": 2}]})
    with served(regulator) if through_sidecar else nullcontext(regulator) as brake, guard_all(brake):
        run(7), run(7)
        with pytest.raises(BrakeError, match="cost_cap_reached"):
            run(7)
        run(8), run(8)
    assert len(model.requests) == 4
    assert {each.key: each.spent for each in regulator.budgets("plan")} == dict.fromkeys(keys, 2)


def test_user_on_a_span_overrules_the_configs_user_id(app):
    with app.tracer.start_as_current_span("request", attributes={"session.id": "s", "user.id": "ann"}):
        ChatOpenAI(model="gpt-4o").invoke("Hi", {"metadata": {"user_id": 7}})
    assert app.brake.regulator.session("s")["user"] == "ann"


def test_retrievers_config_names_the_calls_that_it_makes(app):
    Retriever().invoke("Hi", named("a"))
    asyncio.run(Retriever().ainvoke("Hi", named("a")))
    assert calls(app) == {"a": 2}


def test_langchain_is_left_unimported_and_may_be_imported_later(model, provider_env):
    program = """
import sys
from spanbrake.guard import guard_all
from spanbrake.regulator import Regulator
guard_all(brake := Regulator())
assert "langchain_core" not in sys.modules
from langchain_openai import ChatOpenAI
ChatOpenAI(model="gpt-4o").invoke("Hi", {"configurable": {"thread_id": "a"}})
assert brake.session("a")["llm_calls"] == 1
"""
    model.script("Hi")
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_chain_that_a_retriever_starts_goes_by_its_own_config(app):
    class Delegating(BaseRetriever):
        def _get_relevant_documents(self, query):
            RunnableLambda(lambda _: ask_directly()).invoke(query, named("inner"))
            ask_directly()
            return []

    RunnableLambda(lambda query: Delegating().invoke(query, named("retriever"))).invoke("Hi", named("outer"))
    assert calls(app) == {"inner": 1, "retriever": 1}
