"""Counting every call while exporting only some."""

from collections.abc import Sequence

from opentelemetry.context import Context
from opentelemetry.sdk.trace.sampling import (
    Decision,
    ParentBasedTraceIdRatio,
    Sampler,
    SamplingResult,
)
from opentelemetry.trace import Link, SpanKind, TraceState
from opentelemetry.util.types import Attributes


class RecordAllSampler(Sampler):
    """Exports what `sampler` would, or that share of traces, and shows the processor all the rest too."""

    def __init__(self, sampler: Sampler | float) -> None:
        self._sampler = sampler if isinstance(sampler, Sampler) else ParentBasedTraceIdRatio(sampler)

    def should_sample(
        self,
        parent_context: Context | None,
        trace_id: int,
        name: str,
        kind: SpanKind | None = None,
        attributes: Attributes = None,
        links: Sequence[Link] | None = None,
        trace_state: TraceState | None = None,
    ) -> SamplingResult:
        """The wrapped sampler's result, except that a dropped span is still recorded."""
        result = self._sampler.should_sample(parent_context, trace_id, name, kind, attributes, links)
        if result.decision is Decision.DROP:
            # A sampler that drops a span also drops the attributes that it was started with.
            return SamplingResult(Decision.RECORD_ONLY, attributes, result.trace_state)
        return result

    def get_description(self) -> str:
        """`hides_spans` knows this sampler by it."""
        return f"RecordAll{{{self._sampler.get_description()}}}"


def from_environment(share: str | None) -> Sampler:
    """For `OTEL_TRACES_SAMPLER=spanbrake`, with the share to export in `OTEL_TRACES_SAMPLER_ARG`."""
    return RecordAllSampler(float(share or 1))


def hides_spans(sampler: Sampler) -> bool:
    """Whether the sampler may drop spans before any processor sees them."""
    root = sampler.get_description().removeprefix("ParentBased{root:")
    return not root.startswith(("RecordAll", "AlwaysOn", "TraceIdRatioBased{1.0}", "TraceIdRatioBased{1}"))
