"""The real processor, SDK and exporters in front of the sidecar: each decision reaches the backend once."""

import pytest
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from rig.batches import PRICES, call, capped
from spanbrake.collector import RegulatorLogProcessor, RegulatorSpanProcessor
from spanbrake.collector.otlp import attributes
from spanbrake.collector.sidecar import Sidecar

CALL = attributes(call("").attributes)
NAMES = {"session.id": "s", "user.id": "u"}


def named_by_the_root(tracer, _logger):
    for calls in (2, 4):
        with tracer.start_as_current_span("root", attributes=NAMES):
            for _ in range(calls):
                tracer.start_span("chat", attributes=CALL).end()


def named_as_the_root_ends(tracer, _logger):
    with tracer.start_as_current_span("root") as root:
        for _ in range(6):
            tracer.start_span("chat", attributes=CALL).end()
        root.set_attributes(NAMES)


def logged_before_the_span(tracer, logger):
    for _ in range(6):
        with tracer.start_as_current_span("chat", attributes=CALL | NAMES):
            logger.emit(event_name="gen_ai.client.inference.operation.details", attributes=CALL | NAMES)


@pytest.mark.parametrize("agent", [named_by_the_root, named_as_the_root_ends, logged_before_the_span])
@pytest.mark.parametrize("export", [SimpleSpanProcessor, BatchSpanProcessor])
@pytest.mark.parametrize(
    "own", [capped(0.25, "user"), PRICES], ids=["both have the cap", "the sidecar alone"]
)
def test_one_break_reaches_the_backend(backend, agent, export, own):
    with Sidecar(capped(0.25, "user"), "memory", backend.http_url) as sidecar:
        brake, spans, logs = RegulatorSpanProcessor(own, "memory"), TracerProvider(), LoggerProvider()
        spans.add_span_processor(brake)
        spans.add_span_processor(export(OTLPSpanExporter(f"{sidecar.http_url}/v1/traces")))
        logs.add_log_record_processor(RegulatorLogProcessor(brake))
        logs.add_log_record_processor(
            SimpleLogRecordProcessor(OTLPLogExporter(f"{sidecar.http_url}/v1/logs"))
        )
        agent(spans.get_tracer("agent"), logs.get_logger("agent"))
        logs.shutdown()
        spans.shutdown()
        assert sidecar.regulator.session("s")["cost_usd"] == "0.6"
    assert len(backend.decisions("circuit_break")) == 1
