"""An application with the real SDK, an exporter and our processor."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from spanbrake.collector import RegulatorSpanProcessor

CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": "gpt-4o",
    "gen_ai.usage.input_tokens": 40_000,
    "gen_ai.usage.output_tokens": 0,
}
"""Ten cents."""
FAILING_TOOL = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "lookup",
    "gen_ai.tool.call.arguments": '{"order": 7}',
    "gen_ai.tool.call.result": "Error: unavailable",
    "error.type": "RuntimeError",
}


class Application:
    """`brake_first` puts our processor before the exporter's."""

    def __init__(
        self,
        config=None,
        store="memory",
        *,
        brake_first=False,
        stamp=False,
        service="shop",
        resource=None,
        **provider,
    ):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        meters = MeterProvider([self._reader], shutdown_on_exit=False)
        resource = Resource.create({"service.name": service, **(resource or {})})
        self.provider = TracerProvider(resource=resource, shutdown_on_exit=False, **provider)
        self.brake = RegulatorSpanProcessor(config, store, meters, stamp=stamp)
        for processor in [SimpleSpanProcessor(self._exporter), self.brake][:: -1 if brake_first else 1]:
            self.provider.add_span_processor(processor)
        self.tracer = self.provider.get_tracer("application")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.provider.shutdown()

    def emit(self, attributes, session=None, times=1):
        for _ in range(times):
            self.tracer.start_span(
                "step", attributes=attributes | ({"session.id": session} if session else {})
            ).end()

    @property
    def spans(self):
        return self._exporter.get_finished_spans()

    def decisions(self, kind="circuit_break"):
        """(span, the event's attributes) for each exported decision of one kind."""
        events = [(span, event.attributes) for span in self.spans for event in span.events]
        return [(span, found) for span, found in events if found.get("spanbrake.decision.kind") == kind]

    def metric(self, name, **labels):
        [scopes] = self._reader.get_metrics_data().resource_metrics
        found = [metric for scope in scopes.scope_metrics for metric in scope.metrics if metric.name == name]
        points = [point for metric in found for point in metric.data.data_points]
        return sum(point.value for point in points if labels.items() <= dict(point.attributes).items())


def tenants(app):
    """What each key of the budget `plan` has spent, if anything."""
    return {each.key: each.spent for each in app.brake.regulator.budgets("plan") if each.spent}
