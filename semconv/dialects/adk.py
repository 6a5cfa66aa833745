"""Google's Agent Development Kit, in its present schema and the older one with `call_llm` spans."""

import re
from typing import Any, Final

from ...regulator.message_cues import reads_as_error
from ..messages.tool_results import read_result
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import dig, parse
from .dialect import CONVENTIONS, Dialect

_TOOL_ARGUMENTS: Final = "gcp.vertex.agent.tool_call_args"
_TOOL_RESPONSE: Final = "gcp.vertex.agent.tool_response"
_OPENAI_SHAPED: Final = re.compile(r"(?!(projects|models|tunedModels|apigee)/)[\w-]+/|gpt-|o\d")
"""A model that ADK reaches through LiteLLM or OpenAI's client, whose output count includes the reasoning."""


def adk_prompt(recorded: Any) -> list[Any] | None:
    """The messages of a request that ADK has written as JSON. None if it is hidden or cut."""
    request = parse(recorded)
    if not isinstance(contents := dig(request, "contents"), list):
        return None
    return [{"role": "system", "content": dig(request, "config", "system_instruction")}, *contents]


def _classify(fields: Fields, outline: Outline) -> None:
    if fields.kind == "tool" and "(merged" in (fields.tool_name or outline.span_name):
        fields.kind = ""  # This span only sums up parallel calls, each of which has its own.


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if fields.output >= 2 * fields.reasoning and _OPENAI_SHAPED.match(fields.request_model):
        fields.output -= fields.reasoning  # ADK has added it again, as it must for Gemini.
    fields.prompt = adk_prompt(span.attributes.get("gcp.vertex.agent.llm_request")) or fields.prompt
    if reply := dig(parse(fields.raw_response), "content"):
        fields.reply = [reply]


def _amend_tool(fields: Fields, span: RawSpan) -> None:
    if span.attributes.get(_TOOL_RESPONSE) == "{}" == span.attributes.get(_TOOL_ARGUMENTS, "{}"):
        # With content off, the older schema writes an empty object for both.
        fields.tool_arguments = fields.tool_result = None
    else:
        # ADK's tools fail by returning {"error": ...}.
        fields.tool_failed = reads_as_error(read_result(fields.tool_result)[0])


GOOGLE_ADK: Final = Dialect(
    "Google ADK",
    markers=("gcp.vertex.agent.event_id", "gcp.vertex.agent.invocation_id", _TOOL_RESPONSE),
    scopes=("gcp.vertex.agent",),
    poses_as=("gcp.vertex.agent",),
    session=("gcp.vertex.agent.session_id",),
    # An agent that is used as a tool runs in a new session each time.
    nests_sessions=("gcp.vertex.agent", "openinference.instrumentation.google_adk"),
    raw_response=("gcp.vertex.agent.llm_response",),
    tool_arguments=(*CONVENTIONS.tool_arguments, _TOOL_ARGUMENTS),
    tool_result=(*CONVENTIONS.tool_result, _TOOL_RESPONSE),
    classify=_classify,
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
