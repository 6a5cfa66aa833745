"""The processor behind a wrapper that hands on copies of spans, as Logfire's does."""

import pytest
from opentelemetry import context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from rig.application import CALL
from spanbrake.collector import RegulatorSpanProcessor

QUIET = context.create_key("quiet")


class Copying(SpanProcessor):
    """It scrubs the session, and drops any span that the processor beneath it makes."""

    def __init__(self, inner, passes_starts):
        self.inner, self.passes_starts, self.exported = inner, passes_starts, []

    def on_start(self, span, parent_context=None):
        if self.passes_starts:
            self.inner.on_start(span, parent_context)

    def on_end(self, span):
        if context.get_value(QUIET):
            return
        attributes = span.attributes
        if "session.id" in attributes:
            attributes = {**attributes, "session.id": "[Scrubbed due to 'session']"}
        times = {"start_time": span.start_time, "end_time": span.end_time}
        copy = ReadableSpan(
            span.name, span.context, span.parent, span.resource, attributes, span.events, **times
        )
        self.exported.append(copy)
        token = context.attach(context.set_value(QUIET, True))
        self.inner.on_end(copy)
        context.detach(token)


@pytest.fixture
def brake():
    brake = RegulatorSpanProcessor({"budgets": [{"name": "cap", "usd": "0.25"}]}, "memory")
    yield brake
    brake.shutdown()


def wrapped(brake, passes_starts=True):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wrapper := Copying(brake, passes_starts))
    return provider.get_tracer("shop"), wrapper.exported


def test_calls_are_counted_under_the_session_that_the_copies_lack(brake, caplog):
    tracer, exported = wrapped(brake)
    with tracer.start_as_current_span("request", attributes={"session.id": "s"}):
        for _ in range(3):
            tracer.start_span("chat", attributes=CALL).end()
    assert [(each["id"], each["cost_usd"]) for each in brake.regulator.sessions()] == [("s", "0.3")]
    assert [dict(span.attributes) for span in exported if span.name == "chat"] == [CALL] * 3
    assert "spanbrake.decision" in [span.name for span in exported]
    assert "failed" not in caplog.text


def test_copy_of_a_span_that_was_not_seen_to_start_is_counted(brake):
    tracer, _ = wrapped(brake, passes_starts=False)
    tracer.start_span("chat", attributes=CALL | {"gen_ai.conversation.id": "s"}).end()
    assert brake.regulator.session("s")["cost_usd"] == "0.1"
