"""What differs between traces, logs and metrics."""

from typing import Final, Literal, NamedTuple

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

Signal = Literal["traces", "logs", "metrics"]
Request = ExportTraceServiceRequest | ExportLogsServiceRequest | ExportMetricsServiceRequest
_ExportResponse = ExportTraceServiceResponse | ExportLogsServiceResponse | ExportMetricsServiceResponse


class OtlpError(ValueError):
    """The data is not an OTLP request, so sending it again cannot help."""


class SignalSpec(NamedTuple):
    """One signal's message classes, gRPC service and field names."""

    request: type[Request]
    response: type[_ExportResponse]
    service: str
    levels: tuple[str, str, str]
    """The repeated fields that lead from a request to its items."""
    rejected: str
    """The count in a partial success."""


SIGNALS: Final[dict[Signal, SignalSpec]] = {
    "traces": SignalSpec(
        ExportTraceServiceRequest,
        ExportTraceServiceResponse,
        "opentelemetry.proto.collector.trace.v1.TraceService",
        ("resource_spans", "scope_spans", "spans"),
        "rejected_spans",
    ),
    "logs": SignalSpec(
        ExportLogsServiceRequest,
        ExportLogsServiceResponse,
        "opentelemetry.proto.collector.logs.v1.LogsService",
        ("resource_logs", "scope_logs", "log_records"),
        "rejected_log_records",
    ),
    "metrics": SignalSpec(
        ExportMetricsServiceRequest,
        ExportMetricsServiceResponse,
        "opentelemetry.proto.collector.metrics.v1.MetricsService",
        ("resource_metrics", "scope_metrics", "metrics"),
        "rejected_data_points",
    ),
}
