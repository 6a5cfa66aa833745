"""Google's Agent Development Kit, in its present schema and the older one with `call_llm` spans."""

from typing import Any

from ...regulator.cues import reads_as_error
from ...regulator.events import ToolResult
from ..raw import RawSpan
from ..values import dig, parse
from .official import Dialect

_REQUEST = "gcp.vertex.agent.llm_request"
_RESPONSE = "gcp.vertex.agent.llm_response"
_TOOL_RESPONSE = "gcp.vertex.agent.tool_response"


class GoogleAdk(Dialect):
    name = "Google ADK"
    markers = ("gcp.vertex.agent.event_id", "gcp.vertex.agent.invocation_id", _TOOL_RESPONSE)
    scopes = ("gcp.vertex.agent",)
    poses_as = ("gcp.vertex.agent",)
    session = ("gcp.vertex.agent.session_id",)
    raw_response = _RESPONSE
    tool_arguments = (*Dialect.tool_arguments, "gcp.vertex.agent.tool_call_args")
    tool_result = (*Dialect.tool_result, _TOOL_RESPONSE)

    def prompt(self, span: RawSpan) -> Any:
        request = parse(span.attributes.get(_REQUEST))
        if isinstance(contents := dig(request, "contents"), list):
            return [{"role": "system", "content": dig(request, "config", "system_instruction")}, *contents]
        return super().prompt(span)

    def reply(self, span: RawSpan) -> Any:
        said = dig(parse(span.attributes.get(_RESPONSE)), "content")
        return [said] if said else super().reply(span)

    def arguments(self, span: RawSpan) -> str | None:
        return None if _withheld(span) else super().arguments(span)

    def outcome(self, span: RawSpan) -> tuple[str | None, bool]:
        if _withheld(span):
            return None, False
        result, failed = super().outcome(span)
        return result, failed or reads_as_error(result)  # ADK's tools fail by returning {"error": ...}.

    def tool(self, span: RawSpan) -> ToolResult | None:
        # This span only sums up parallel calls, each of which has its own.
        return None if self.tool_named(span).startswith("(merged") else super().tool(span)


def _withheld(span: RawSpan) -> bool:
    """With content off, the older schema writes an empty object for both arguments and result."""
    attributes = span.attributes
    return attributes.get(_TOOL_RESPONSE) == "{}" == attributes.get("gcp.vertex.agent.tool_call_args", "{}")
