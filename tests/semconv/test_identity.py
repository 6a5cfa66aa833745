import pytest
from rig.telemetry import CHAT, read, span
from spanbrake.regulator.decisions import LoopWarn
from spanbrake.semconv import Reader, names


@pytest.mark.parametrize(
    ("attributes", "session"),
    [
        ({"session.id": "b", "gen_ai.conversation.id": "a"}, "a"),
        ({"gen_ai.conversation.id": "", "session.id": 7}, "7"),
        ({"ai.telemetry.metadata.sessionId": "a", names.STAMP_SESSION: "b"}, "a"),
        ({"traceloop.association.properties.session_id": "a"}, "a"),
        ({"gen_ai.conversation.id": "sub-agent", "pydantic_ai.root_conversation_id": "a"}, "a"),
        ({"chat": "a", "gen_ai.conversation.id": "b"}, "a"),
    ],
)
def test_session_is_the_most_specific_name_given(attributes, session):
    assert Reader(session_keys=["chat"]).names(attributes) == {"session": session}


def test_one_attribute_may_name_the_user_and_a_budget():
    reader = Reader(user_keys=["tenant.id"], attributes=["tenant.id"])
    assert reader.names({"tenant.id": "acme", "user.id": "ann"}) == {"user": "acme", "tenant.id": "acme"}
    assert "tenant.id" in reader.markers


def test_resource_names_what_the_span_does_not():
    resource = {"service.name": "shop", "tenant.id": "acme", "user.id": "robot"}
    observation = Reader(attributes=["tenant.id"]).span(span(CHAT | {"user.id": "ann"}, resource=resource))
    assert (observation.service, observation.names) == ("shop", {"tenant.id": "acme", "user": "ann"})


def test_long_ids_are_short_and_stay_distinct():
    first, second = (read({"session.id": "é" * 5000 + end}).names["session"] for end in "ab")
    assert first != second
    assert len(first) == len(second) == 200


def test_plain_span_has_no_marker_and_names_nothing():
    attributes = {"http.request.method": "GET", "error.type": "500"}
    assert Reader().markers.isdisjoint(attributes)
    assert Reader().names(attributes) is None


def test_decision_event_quotes_text_only_when_asked():
    decision = LoopWarn("repeat", "Try another way.", {"tool": "find"}, {"terms": ["secret"]}, "s")
    plain = names.decision_attributes(decision, content=False)
    assert plain == {
        "spanbrake.decision.kind": "loop_warn",
        "spanbrake.decision.reason": "repeat",
        "spanbrake.decision.suggestion": "Try another way.",
        "spanbrake.decision.session": "s",
        "spanbrake.decision.tool": "find",
    }
    assert names.decision_attributes(decision, content=True) == plain | {
        "spanbrake.decision.terms": ["secret"]
    }


@pytest.mark.parametrize(
    ("attributes", "agent"),
    [
        ({"gen_ai.agent.name": "a", "ai.telemetry.functionId": "b"}, "a"),
        ({"ai.telemetry.functionId": "a"}, "a"),
        ({"openinference.span.kind": "AGENT", "agent.name": "a"}, "a"),
        ({"pydantic_ai.all_messages": "[]", "agent_name": "a"}, "a"),
        pytest.param({"agent.name": "elastic-apm"}, None, id="another meaning of the key"),
    ],
)
def test_agent_is_named_by_each_librarys_own_attribute(attributes, agent):
    assert Reader().names(attributes) == read(attributes).names == (agent and {"gen_ai.agent.name": agent})


def test_openinferences_metadata_names_what_the_span_itself_does_not_except_its_session():
    metadata = '{"lc_agent_name": "support", "user.id": "u-1", "tenant.id": "acme", "session.id": "inner"}'
    reader = Reader(attributes=["tenant.id"])
    attributes = {"openinference.span.kind": "LLM", "metadata": metadata, "user.id": "u-2"}
    expected = {"gen_ai.agent.name": "support", "user": "u-2", "tenant.id": "acme"}
    assert reader.span(span(attributes)).names == reader.names(attributes) == expected
    assert reader.names(attributes | {"metadata": "not JSON"}) == {"user": "u-2"}
    assert reader.names({"metadata": metadata}) is None
