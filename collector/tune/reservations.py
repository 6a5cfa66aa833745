"""The output limits that the recorded requests set, which the guard would have reserved."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ...semconv.usage import count
from ...semconv.values import dig, parse
from ..otlp.read import attributes
from ..otlp.split import each_item

_STANDARD, _OPENINFERENCE = "gen_ai.request.max_tokens", "llm.invocation_parameters"
_PARAMETERS = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class OutputLimits(dict[str, int]):
    """By a span's trace id and its own id, joined."""

    assumed = 0
    """The answer that is reserved for a request with no limit."""

    def read(self, request: ExportTraceServiceRequest) -> None:
        """Note the limit of each span that has one."""
        for span in each_item("traces", request):
            given = attributes(pair for pair in span.attributes if pair.key in (_STANDARD, _OPENINFERENCE))
            settings = parse(given.get(_OPENINFERENCE))
            found = (given.get(_STANDARD), *(dig(settings, name) for name in _PARAMETERS))
            if limit := max(count(each, []) for each in found):
                self[span.trace_id.hex() + span.span_id.hex()] = limit
