"""OpenLIT."""

from ..raw import RawSpan
from .official import Dialect


class OpenLit(Dialect):
    name = "OpenLIT"
    markers = ("gen_ai.sdk.version", "gen_ai.client.token.usage")
    scopes = ("openlit",)
    user = ("gen_ai.request.user",)
    tool_arguments = (*Dialect.tool_arguments, "gen_ai.tool.args", "gen_ai.tool.input")
    tool_result = (*Dialect.tool_result, "gen_ai.tool.output")

    def cache_apart(self, span: RawSpan) -> bool:
        # It copies these providers' own figures. A framework's figures, which it also copies, are whole.
        library = span.scope.partition("openlit.instrumentation.")[2] or self.provider(span)
        return library.startswith(("anthropic", "bedrock", "aws.bedrock"))

    def estimates(self, span: RawSpan) -> bool:
        # It records cache figures, even zeros, whenever OpenAI sent usage.
        streamed = span.attributes.get("gen_ai.request.stream") is True
        return streamed and self.provider(span) == "openai" and self.cache_keys.isdisjoint(span.attributes)
