"""Model Context Protocol clients and servers."""

from ..raw import RawSpan
from ..values import content, dig, first, first_label, label, parse
from .official import Dialect, Kind

_METHOD = ("mcp.method.name", "mcp.method")


class Mcp(Dialect):
    name = "MCP"
    markers = ("mcp.method.name", "mcp.tool.name")
    scopes = ("opentelemetry.instrumentation.mcp",)
    tool_name = (*Dialect.tool_name, "mcp.tool.name", "traceloop.entity.name")
    tool_arguments = (*Dialect.tool_arguments, "mcp.tool.arguments")
    tool_result = (*Dialect.tool_result, "mcp.tool.result", "traceloop.entity.output")

    def kind(self, span: RawSpan) -> Kind:
        attributes = span.attributes
        if method := first_label(attributes, _METHOD):
            return "mcp" if method in ("tools/call", "call_tool") else ""
        calls = attributes.get("traceloop.span.kind") == "tool" or "mcp.tool.name" in attributes
        return "mcp" if calls else ""

    def tool_named(self, span: RawSpan) -> str:
        # The Python SDK's client names the tool only in the span's name.
        return first_label(span.attributes, self.tool_name) or label(span.name.rpartition("tools/call ")[2])

    def arguments(self, span: RawSpan) -> str | None:
        given = first(span.attributes, self.tool_arguments)
        return content(given or dig(parse(span.attributes.get("traceloop.entity.input")), "arguments"))
