"""The id that Pydantic AI makes up for a run names the session only where nothing else does."""

import itertools
import random
from contextlib import closing, contextmanager, nullcontext
from decimal import Decimal

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from pydantic_ai import Agent
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rig.application import CALL, Application
from rig.guarded import plain_client, served
from rig.model import Reply, ScriptedModel, Tool
from rig.saved import spanbrake
from rig.sidecar import SidecarProcess
from spanbrake.collector.otlp import read
from spanbrake.guard import BrakeError, guard
from spanbrake.regulator import Regulator
from spanbrake.regulator.owner_keys import FALLBACK_SESSION
from spanbrake.semconv import Reader

OWN = "0194a3c2-7b1e-7c3d-8e4f-5a6b7c8d9e0f"
"""An application's own UUID 7."""
CONVERSATION = "gen_ai.conversation.id"
LOOK_UP = Reply(tools=[Tool("lookup", {"order": 7})])
DELEGATE = Reply(tools=[Tool("delegate")])
ONE_CALL = Decimal("0.000027")
"""100 tokens in at $0.15 a million and 20 out at $0.60."""


def capped(calls):
    return {"budgets": [{"name": "cap", "per": "session", "calls": calls}]}


class Shop:
    """An application whose agent has a tool and a sub-agent."""

    def __init__(self, app, model, brake):
        client = plain_client(model, "chat", is_async=True)
        provider = OpenAIProvider(openai_client=client if brake is None else guard(client, brake))
        self.app, self.regulator = app, app.brake.regulator
        self._agent = Agent(OpenAIChatModel("gpt-4o-mini", provider=provider), name="clerk")
        expert = Agent(self._agent.model, name="expert", instructions="You know the stock.")
        self._agent.instrument = expert.instrument = InstrumentationSettings(tracer_provider=app.provider)

        @self._agent.tool_plain
        def lookup(order: int) -> str:
            with app.tracer.start_as_current_span("query"):
                return "not found"

        @self._agent.tool_plain
        async def delegate() -> str:
            return (await expert.run("Is it in stock?")).output

    def request(self, session=None, key="session.id"):
        return self.app.tracer.start_as_current_span("request", attributes={key: session} if session else {})

    def run(self, prompt="Where is my order?", **options):
        return self._agent.run_sync(prompt, **options)


@contextmanager
def open_shop(*script, config=None, brake=None, **options):
    """`brake` is the guard's: a URL, or `processor`."""
    with ScriptedModel(*script) as model, Application(config, **options) as app:
        yield Shop(app, model, app.brake if brake == "processor" else brake)


def totals(regulator):
    """Each session's model calls, turns and tool calls."""
    return {s["id"]: (s["llm_calls"], s["turns"], s["tool_calls"]) for s in regulator.sessions()}


def records(regulator):
    fields = ("named", "state", "stopped", "cost_usd", "tools", "models", "budget_keys")
    sessions = {s["id"]: [s[field] for field in fields] for s in regulator.sessions()}
    return (
        totals(regulator),
        sessions,
        {state.key: state.spent for state in regulator.budgets() if state.spent},
    )


def observations(spans):
    """In the order in which the spans ended."""
    return sorted(read.observations(encode_spans(spans), Reader()), key=lambda each: each.end)


def received(batches, config=None):
    """The records of a regulator that has read these batches."""
    with closing(Regulator(config or capped(100), "memory")) as regulator:
        for batch in batches:
            regulator.ingest(batch)
        return records(regulator)


@pytest.mark.parametrize("brake", [None, "processor"])
@pytest.mark.parametrize("key", ["session.id", CONVERSATION])
@pytest.mark.parametrize("session", ["s", OWN])
def test_runs_and_their_sub_agents_share_the_session_of_the_span_above(session, key, brake):
    with open_shop(LOOK_UP, "No.", DELEGATE, "Yes.", "It is.", brake=brake) as shop:
        for prompt in ("Where is my order?", "Can I have another?"):
            with shop.request(session, key):
                shop.run(prompt)
        assert totals(shop.regulator) == {session: (5, 2, 2)}
        assert Decimal(shop.regulator.session(session)["cost_usd"]) == 5 * ONE_CALL
        assert "fallback" not in repr(shop.regulator.session(session))


@pytest.mark.parametrize("named_by", ["span", "resource"])
@pytest.mark.parametrize("remote", [False, True], ids=["in process", "sidecar"])
def test_guard_holds_a_session_cap_over_several_runs(remote, named_by):
    resource = {"session.id": "s"} if named_by == "resource" else None
    with (
        closing(Regulator(capped(2), "memory")) as sidecar,
        served(sidecar) if remote else nullcontext("processor") as brake,
        open_shop("One.", "Two.", config=capped(2), brake=brake, resource=resource) as shop,
    ):
        with pytest.raises(BrakeError) as refusal:  # noqa: PT012
            for number in range(3):
                with shop.request(None if resource else "s"):
                    shop.run(f"Question {number}")
        assert refusal.value.decision.session == "s"
        assert [(s["id"], s["llm_calls"]) for s in (sidecar if remote else shop.regulator).sessions()] == [
            ("s", 2)
        ]


@pytest.mark.parametrize("brake", [None, "processor"])
def test_with_no_other_name_the_id_is_the_session_over_many_traces(brake):
    with open_shop(DELEGATE, "Yes.", "It is.", LOOK_UP, "No.", "Hello.", brake=brake) as shop:
        for prompt in ("Can I have another?", "Where is my order?"):
            with shop.request():
                shop.run(prompt, conversation_id=OWN)
        made_up = shop.run("Hi").conversation_id
        assert totals(shop.regulator) == {OWN: (5, 2, 2), made_up: (1, 1, 0)}
        assert all(session["named"] for session in shop.regulator.sessions())


def test_other_ids_and_other_libraries_still_overrule_the_span_above():
    with open_shop("Hello.") as shop:
        with shop.request("s"):
            shop.run(conversation_id="own")
            shop.app.emit(CALL | {CONVERSATION: OWN})
        assert totals(shop.regulator).keys() == {"own", OWN}


@pytest.mark.parametrize("stamp", [False, True])
def test_every_order_of_arrival_gives_the_same_records(stamp):
    with open_shop(LOOK_UP, "No.", stamp=stamp, config=capped(100)) as shop:
        with shop.request() as root:
            shop.run()
            root.set_attribute("session.id", "s")
        expected = records(shop.regulator)
    assert expected[0] == {"s": (2, 1, 1)}
    for order in itertools.permutations(observations(shop.app.spans)):
        assert received([each] for each in order) == expected


@pytest.mark.parametrize("sessions", [("s", "s"), ("s", "t"), ("s", None), (None, "s"), (None, None)])
@pytest.mark.parametrize("conversation", [None, OWN])
def test_two_requests_give_the_same_records_however_late_their_roots_come(sessions, conversation):
    with open_shop(DELEGATE, "Yes.", "It is.", LOOK_UP, "No.", config=capped(100)) as shop:
        for session, prompt in zip(sessions, ("Can I have another?", "Where is my order?"), strict=True):
            with shop.request(session):
                shop.run(prompt, conversation_id=conversation)
        expected = records(shop.regulator)
    spans = observations(shop.app.spans)
    roots, inner = [s for s in spans if not s.parent_id], [s for s in spans if s.parent_id]
    for order in (spans, inner + roots, inner + roots[::-1], roots + inner):
        assert received([each] for each in order) == expected
    assert received([inner, roots]) == received([spans]) == expected

    chance = random.Random(7)
    for _ in range(20):
        found = received([each] for each in chance.sample(spans * 2, 2 * len(spans)))
        assert found[1:] == expected[1:]  # Only the count of turns depends on the order of the calls.


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.usefixtures("steady_clock")
def test_break_moves_to_the_session_that_the_root_names_last(tmp_path, shared):
    with open_shop(*["Hello."] * shared, *[LOOK_UP] * 9, "No.") as shop:
        if shared:
            shop.run("Hi", conversation_id=OWN)
        with shop.request("s"):
            fallback = shop.run(conversation_id=OWN if shared else None).conversation_id
    *inner, root = shop.app.spans
    with SidecarProcess(tmp_path) as sidecar:
        sidecar.post(encode_spans(inner)).raise_for_status()
        assert sidecar.session(fallback)["state"] == "circuit_break"
        sidecar.post(encode_spans([root])).raise_for_status()
        session, left = sidecar.session("s"), sidecar.session(fallback)
    assert (session["state"], session["llm_calls"], session["turns"]) == ("circuit_break", 10, 1)
    assert [stop["session"] for stop in session["stops"]] == ["s"]
    kept = left and (left["state"], left["llm_calls"], left["turns"], left["stops"])
    assert kept == (("continue", 1, 1, []) if shared else None)


@pytest.mark.parametrize("calls", [0, 100], ids=["refused", "admitted"])
def test_guarded_calls_move_to_a_session_that_only_another_process_names(calls):
    with closing(Regulator(capped(calls), "memory")) as sidecar, served(sidecar) as url:
        with open_shop(LOOK_UP, "No.", brake=url) as shop, shop.request() as root:
            with nullcontext() if calls else pytest.raises(BrakeError):
                shop.run()
            root.set_attribute("session.id", "s")
        for each in observations(shop.app.spans):
            sidecar.ingest([each])
        assert totals(sidecar) == {"s": (2, 1, 1) if calls else (0, 1, 0)}


def test_replay_counts_two_runs_of_one_request_together(tmp_path):
    with open_shop(LOOK_UP, "No.", "Hello.") as shop, shop.request("s"):
        shop.run(), shop.run("Thank you")
    (path := tmp_path / "traces.pb").write_bytes(encode_spans(shop.app.spans).SerializeToString())
    sessions = spanbrake("replay", path, "--json").json["sessions"]
    assert [(session["id"], session["llm_calls"]) for session in sessions] == [("s", 3)]


@pytest.mark.parametrize("session", ["s", None])
def test_stamp_gives_every_span_of_a_run_the_session_that_it_is_charged_to(session):
    with open_shop(DELEGATE, "Yes.", LOOK_UP, "No.", stamp=True) as shop, shop.request(session):
        expected = session or shop.run().conversation_id
        if session:
            shop.run()
    inner = shop.app.spans[:-1]
    assert {span.attributes["spanbrake.session.id"] for span in inner} == {expected}
    assert received([each] for each in observations(inner))[0] == {expected: (4, 1, 2)}


def test_sessions_that_share_a_trace_each_get_their_own_runs():
    with open_shop(LOOK_UP, "No.", "Hello.", config=capped(100)) as shop:
        with shop.request():
            for session in "st":
                with shop.request(session):
                    shop.run(f"I am {session}")
        expected = records(shop.regulator)
    assert expected[0] == {"s": (2, 1, 1), "t": (1, 1, 0)}
    spans = observations(shop.app.spans)
    runs = [span for span in spans if FALLBACK_SESSION in (span.names or ())]
    assert received([runs, [span for span in spans if span not in runs]]) == expected
    chance = random.Random(7)
    for _ in range(50):
        assert received([each] for each in chance.sample(spans, len(spans)))[1:] == expected[1:]


def test_long_run_moves_whole_in_a_durable_store(tmp_path):
    steps = [Reply(tools=[Tool("lookup", {"order": 10 * step + n}) for n in range(10)]) for step in range(15)]
    with open_shop(*steps, "No.") as shop, shop.request("s"):
        shop.run()
    *inner, root = observations(shop.app.spans)
    with closing(Regulator({}, f"sqlite:///{tmp_path}/ledger.sqlite")) as regulator:
        for start in range(0, len(inner), 20):
            regulator.ingest(inner[start : start + 20])
        regulator.ingest([root])
        assert totals(regulator) == {"s": (16, 1, 150)}


def test_messages_leave_a_shared_fallback_session_with_their_trace():
    with open_shop("Hello.", LOOK_UP, LOOK_UP, "No.") as shop:
        shop.run("Hi", conversation_id=OWN)
        with shop.request("s"):
            shop.run(conversation_id=OWN, instructions="Be brief.")
    with closing(Regulator({}, "memory")) as regulator:
        for each in observations(shop.app.spans):
            regulator.ingest([each])
        assert {session["id"]: session["messages"] for session in regulator.sessions()} == {
            OWN: {"user": 1, "assistant": 1},
            "s": {"user": 1, "system": 1, "assistant": 3, "tool": 2},
        }
