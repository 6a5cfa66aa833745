"""A caller that sends one message again and again, which is healthy unless it goes into a stopped loop."""

from contextlib import ExitStack, nullcontext, suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import OpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from pydantic import BaseModel
from rig.application import Application
from rig.model import Reply, Tool, always_call, call_then_answer
from spanbrake.guard import BrakeError, guard_all

pytestmark = pytest.mark.usefixtures("steady_clock")

QUESTION = "Where is order 1042?"
TOOLS = [{"type": "function", "function": {"name": "lookup_order", "parameters": {"type": "object"}}}]
GUARDED = ["guard", "guard and instrumentor"]
with_and_without_history = pytest.mark.parametrize("remembers", [True, False], ids=["history", "no history"])


def lookup_order(order_id: str) -> str:
    """Look up an order."""
    return "The order was not found."


class Answer(BaseModel):
    """The answer."""

    text: str


@pytest.fixture(params=[*GUARDED, "instrumentor"])
def watched_by(request):
    return request.param


@pytest.fixture(params=["langgraph", "root spans", "no root spans"])
def caller(request, watched_by, provider_env, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    with ExitStack() as stack:
        app = stack.enter_context(Application(resource={"session.id": "s"}))
        if "instrumentor" in watched_by:
            instrumentor = LangChainInstrumentor() if request.param == "langgraph" else OpenAIInstrumentor()
            instrumentor.instrument(tracer_provider=app.provider)
            stack.callback(instrumentor.uninstrument)
        if "guard" in watched_by:
            stack.enter_context(guard_all(app.brake, session="s"))
        yield GraphCaller(app) if request.param == "langgraph" else ClientCaller(app, request.param)


class Caller:
    def __init__(self, app):
        self.app, self.remembers, self.has_tools = app, True, True

    @property
    def session(self):
        return self.app.brake.regulator.session("s")


class GraphCaller(Caller):
    def __init__(self, app):
        super().__init__(app)
        self.saver, self.format = InMemorySaver(), None

    def ask(self, text):
        tools, saver = [lookup_order] * self.has_tools, self.saver if self.remembers else None
        agent = create_agent(
            ChatOpenAI(model="gpt-4o"), tools, checkpointer=saver, response_format=self.format
        )
        agent.invoke({"messages": [text]}, {"configurable": {"thread_id": "s"}, "recursion_limit": 40})


class ClientCaller(Caller):
    def __init__(self, app, spans):
        super().__init__(app)
        self.client, self.messages, self.has_root = OpenAI(), [], spans == "root spans"

    def ask(self, text):
        messages = self.messages = [*self.messages * self.remembers, {"role": "user", "content": text}]
        root = self.app.tracer.start_as_current_span("request", attributes={"session.id": "s"})
        with root if self.has_root else nullcontext():
            for _ in range(20):
                tools = {"tools": TOOLS} if self.has_tools else {}
                said = self.client.chat.completions.create(model="gpt-4o", messages=messages, **tools)
                messages.append(said.choices[0].message.model_dump(exclude_none=True))
                if not (calls := said.choices[0].message.tool_calls):
                    return
                messages.append({"role": "tool", "tool_call_id": calls[0].id, "content": lookup_order("")})


@with_and_without_history
def test_question_that_is_looked_up_and_answered_may_be_asked_again_at_once(caller, remembers):
    caller.remembers = remembers
    for text in ["Hello."] + [QUESTION] * 14:
        caller.ask(text)
    assert (caller.session["llm_calls"], caller.session["decisions"]) == (30, [])


@pytest.mark.parametrize("answer", ["It has shipped.", "Run this:\n```sh\ntrack 1042\n```", QUESTION])
@pytest.mark.parametrize(
    ("caller", "first"),
    [("langgraph", "Hello."), ("root spans", "Hello."), ("no root spans", QUESTION)],
    indirect=["caller"],
)
def test_separate_requests_may_get_the_same_answer_with_no_tool(caller, first, model, answer):
    caller.has_tools = False
    model.script(lambda _: answer)
    for text in [first] + [QUESTION] * 14:
        caller.ask(text)
    assert (caller.session["llm_calls"], caller.session["decisions"]) == (15, [])


@pytest.mark.parametrize("caller", ["langgraph"], indirect=True)
def test_separate_requests_may_end_in_the_same_structured_output(caller, model):
    caller.format, answer = ToolStrategy(Answer), Reply(tools=[Tool("Answer", {"text": "It is lost."})])
    model.script(lambda request: answer if request.tool_results else always_call(request))
    for text in ["Hello."] + [QUESTION] * 14:
        caller.ask(text)
    assert (caller.session["llm_calls"], caller.session["decisions"]) == (30, [])


@pytest.mark.parametrize("caller", ["no root spans"], indirect=True)
@pytest.mark.parametrize("watched_by", GUARDED)
def test_harness_with_no_root_span_that_gets_the_same_reply_to_each_nudge_is_stopped(caller, model):
    caller.has_tools = False
    model.script(lambda _: "I am waiting for approval.")
    for text in [QUESTION] + ["Keep going."] * 14:
        with suppress(BrakeError):
            caller.ask(text)
    # The first reply and its nudge are new, and ten repeats follow.
    assert len(model.requests) == 11


@with_and_without_history
@pytest.mark.parametrize("watched_by", GUARDED)
def test_message_that_is_sent_into_a_stopped_loop_is_refused_until_it_changes(caller, model, remembers):
    caller.remembers = remembers
    model.script(always_call)
    sent = []
    for _ in range(4):
        with pytest.raises(BrakeError, match="repeated_tool_call_loop") as raised:
            caller.ask(QUESTION)
        sent.append(len(model.requests))
    assert sent == [sent[0]] * 4
    assert "A different message ends this stop" in raised.value.decision.suggestion
    model.script(call_then_answer)
    caller.ask("Then try order 1043.")
    assert caller.app.brake.decide("s").kind == "continue"
