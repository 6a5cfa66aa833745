"""Logfire's own instrumentation of the OpenAI and Anthropic clients."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields
from ..values import duration, number
from .dialect import Dialect


def _amend_call(fields: Fields, span: RawSpan) -> None:
    """A stream has two spans. One ends as the stream opens, and an instant one reports it afterwards."""
    if "duration" in span.attributes:
        fields.reported_after = duration((number(span.attributes["duration"]) or 0) * 1000) or 1
    elif fields.kind == "chat" and not (
        fields.input or fields.reply or fields.error or "response_data" in span.attributes
    ):
        fields.kind = ""


LOGFIRE: Final = Dialect(
    "Logfire", markers=("request_data",), only_in_scope="logfire.", amend_call=_amend_call
)
