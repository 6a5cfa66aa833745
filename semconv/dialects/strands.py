"""Strands Agents, which keeps content in span events and names itself as the provider."""

from typing import Any

from ..message_events import CHOICE
from ..raw import RawSpan
from ..results import read_result
from ..values import content
from .official import Dialect


class Strands(Dialect):
    name = "Strands"
    markers = ()
    scopes = ("strands.",)
    poses_as = ("strands-agents",)

    def arguments(self, span: RawSpan) -> str | None:
        return super().arguments(span) or content(_event(span, "gen_ai.tool.message", "content"))

    def outcome(self, span: RawSpan) -> tuple[str | None, bool]:
        result, _ = read_result(
            span.attributes.get("gen_ai.tool.call.result") or _event(span, CHOICE, "message")
        )
        return result, span.attributes.get("gen_ai.tool.status") == "error"


def _event(span: RawSpan, event: str, key: str) -> Any:
    return next((fields.get(key) for name, fields in span.events if name == event), None)
