"""Model Context Protocol clients and servers."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import dig, parse
from .dialect import CONVENTIONS, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    labels = outline.labels
    if method := labels.get("mcp.method.name") or labels.get("mcp.method"):
        calls_tool = method in ("tools/call", "call_tool")
    else:
        calls_tool = labels.get("traceloop.span.kind") == "tool" or "mcp.tool.name" in labels
    fields.kind = "mcp" if calls_tool else ""
    # The Python SDK's client names the tool only in the span's name.
    fields.tool_name = fields.tool_name or outline.span_name.rpartition("tools/call ")[2]


def _amend_tool(fields: Fields, span: RawSpan) -> None:
    if not fields.tool_arguments:
        fields.tool_arguments = dig(parse(span.attributes.get("traceloop.entity.input")), "arguments")


MCP: Final = Dialect(
    "MCP",
    markers=("mcp.method.name", "mcp.tool.name"),
    scopes=("opentelemetry.instrumentation.mcp",),
    tool_name=(*CONVENTIONS.tool_name, "mcp.tool.name", "traceloop.entity.name"),
    tool_arguments=(*CONVENTIONS.tool_arguments, "mcp.tool.arguments"),
    tool_result=(*CONVENTIONS.tool_result, "mcp.tool.result", "traceloop.entity.output"),
    classify=_classify,
    label_keys=("mcp.method.name", "mcp.method", "traceloop.span.kind"),
    amend_tool=_amend_tool,
)
