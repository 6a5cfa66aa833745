"""What the guard would have reserved for each recorded call."""

from collections.abc import Sequence

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ...regulator import Config, Cost, CostUpdate, Observation, Usage
from ...regulator.events import CACHE_SECONDS, LONG_CACHE_SECONDS
from ...regulator.prices import Prices
from ...semconv.dialects import DIALECTS
from ...semconv.providers.bodies import as_object
from ...semconv.providers.openai import ChatRequest, ResponsesRequest
from ...semconv.usage import count
from ...semconv.values import first, parse
from ..otlp.read import attributes
from ..otlp.split import each_item

_LIMITS = tuple({key: None for each in DIALECTS for key in each.output_limit})
_SETTINGS = tuple({key: None for each in DIALECTS for key in each.request_settings})


class Reservations:
    """Reads the requests' output limits from their spans, since observations do not hold them."""

    def __init__(self, config: Config) -> None:
        self._prices = Prices(config)
        self._limits: dict[str, int] = {}

    def read(self, batch: ExportTraceServiceRequest, observations: Sequence[Observation]) -> None:
        """Note each call's output limit, lowered as far as the guard may lower it."""
        for span, seen in zip(each_item("traces", batch), observations, strict=True):
            if not seen.cost:
                continue
            given = attributes(pair for pair in span.attributes if pair.key in _LIMITS + _SETTINGS)
            body = as_object(parse(first(given, _SETTINGS)))
            if stated := count(first(given, _LIMITS), []):
                body = body | {"max_tokens": stated}
            requests = (api(body, model=seen.cost.model) for api in (ChatRequest, ResponsesRequest))
            if limit := max(each.min_output_tokens or each.max_output_tokens or 0 for each in requests):
                self._limits[seen.trace_id + seen.span_id] = limit

    def worst_case(self, call: CostUpdate, assumed_answer: int) -> tuple[int, int]:
        """In picodollars and tokens. The guard cannot count on a short answer or on a cache hit."""
        usage, pico = call.usage, call.pico + call.estimated_pico
        cached = usage.cache_read_tokens or usage.cache_write_tokens
        limit = self._limits.get(call.trace_id + call.span_id, assumed_answer if usage.output_tokens else 0)
        if call.unmetered or not (limit or cached):
            return pico, call.tokens
        most = Usage(usage.input_tokens, max(limit, usage.output_tokens))
        seconds = LONG_CACHE_SECONDS if usage.cache_write_1h_tokens else CACHE_SECONDS if cached else 0
        price = self._prices.reserved(Cost(call.model, provider=call.provider), most, call.time, seconds)
        return max(price, pico), most.input_tokens + most.output_tokens
