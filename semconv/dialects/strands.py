"""Strands Agents, which keeps content in span events and names itself as the provider."""

from typing import Final

from ..messages.events import CHOICE
from ..raw import RawSpan
from ..spans.fields import Fields
from .dialect import Dialect


def _amend_tool(fields: Fields, span: RawSpan) -> None:
    events = dict(span.events[::-1])
    fields.tool_arguments = fields.tool_arguments or events.get("gen_ai.tool.message", {}).get("content")
    fields.tool_result = fields.tool_result or events.get(CHOICE, {}).get("message")
    fields.tool_failed = span.attributes.get("gen_ai.tool.status") == "error"


STRANDS: Final = Dialect(
    "Strands", scopes=("strands.",), poses_as=("strands-agents",), amend_tool=_amend_tool
)
