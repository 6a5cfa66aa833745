"""Anthropic's own SDK, which traces itself by default."""

from ..raw import RawSpan
from ..usage import Counts, count
from .official import OPERATION, Dialect, Kind


class AnthropicSdk(Dialect):
    name = "Anthropic SDK"
    markers = ("anthropic.message.stop_reason", "anthropic.tool_result.content")
    scopes = ("com.anthropic.sdk",)
    firsthand = True
    session = ("anthropic.session.id",)
    finish_reasons = ("anthropic.message.stop_reason", *Dialect.finish_reasons)
    service_tier = ("anthropic.response.service_tier",)
    tool_result = ("anthropic.tool_result.content", *Dialect.tool_result)

    def kind(self, span: RawSpan) -> Kind:
        # Endpoints that name a model but run none, such as count_tokens, have a span with no operation.
        return super().kind(span) if OPERATION in span.attributes else ""

    def counts(self, span: RawSpan, faults: list[str]) -> Counts:
        counts = super().counts(span, faults)
        # Compaction is billed, but is left out of the message's own usage.
        counts.input += count(span.attributes.get("anthropic.usage.compaction.input_tokens"), faults)
        counts.output += count(span.attributes.get("anthropic.usage.compaction.output_tokens"), faults)
        return counts
