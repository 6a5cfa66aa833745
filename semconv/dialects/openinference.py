"""Arize's OpenInference: OpenAI, Anthropic, LangChain, LangGraph, OpenAI Agents and more."""

import re
from typing import Any, Final

from ...regulator.admission import RETRIEVABLE_SECONDS
from ...regulator.events import SECOND
from ...regulator.owner_keys import AGENT
from ..messages.flattened import flattened_prompt, numbered
from ..messages.message import decode_parts
from ..messages.smolagents import written_calls
from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..values import dig, first, is_list, is_map, label, parse
from .adk import adk_prompt
from .caches import is_from_langchains_cache
from .dialect import CONVENTIONS, USAGE, Dialect, MadeUpSession
from .dspy import read_dspy_response
from .recorded_bodies import read_billing, read_recorded_reply, read_recorded_request

_CLOCK_LAG: Final = 30 * SECOND
"""How far the application's clock may be behind the provider's."""
_KIND: Final = "openinference.span.kind"
_KINDS: Final[dict[str, Kind]] = {
    "LLM": "chat",
    "EMBEDDING": "embeddings",
    "TOOL": "tool",
    "TOKEN_COUNTER": "",
}
_IGNORED_NAMES: Final = {
    # Google ADK's summary of parallel calls, and a second name for a transfer that was asked for as a tool.
    "TOOL": re.compile(r"^\(merged|^handoff to "),
    # LlamaIndex's methods that only build a request or keep its answer, and Anthropic's free count of tokens.
    "LLM": re.compile(r"\._prepare_|write_response_to_history$|\.count_tokens$"),
}
_UUID_4: Final = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
_SETTINGS: Final = ("llm.invocation_parameters", "embedding.invocation_parameters")
_LEADING_ID: Final = re.compile(r'\{"id": ?"([^"\\]+)"')
_LANGCHAIN_MESSAGE: Final = ("generations", 0, 0, "message", "kwargs")
_ID_PATHS: Final = (
    ("id",),
    ("response_id",),
    ("llm_output", "id"),
    (*_LANGCHAIN_MESSAGE, "response_metadata", "id"),
)


def _classify(fields: Fields, outline: Outline) -> None:
    """Take the kind that the span states, unless it is known to be no call or tool."""
    if kind := outline.labels.get(_KIND, "").upper():
        fields.kind = _KINDS.get(kind, "agent")
    fields.detached = outline.scope.endswith(".langchain")
    name = (kind == "TOOL" and fields.tool_name) or outline.span_name
    if kind in _IGNORED_NAMES and _IGNORED_NAMES[kind].search(name):
        fields.kind = ""
    elif kind == "TOOL" and outline.scope.endswith(".dspy"):
        fields.tool_name = name.removesuffix(".__call__").removesuffix(".acall")


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if not fields.request_model and (settings := first(span.attributes, _SETTINGS)):
        fields.request_model = label(dig(parse(settings), "model"))
    if fields.kind != "chat":
        return
    if span.last_event > span.end and span.scope.endswith(".llama_index"):
        fields.read_at = span.last_event  # The span ends where the generator is made.
    if span.name == "Response" and span.attributes.get(_SETTINGS[0]) == "{}":
        _read_retrieval(fields, span)
    if isinstance(fields.raw_response, str):
        response = parse(fields.raw_response) if fields.raw_response.startswith("{") else None
        read_billing(fields, response)
        if span.scope.endswith(".smolagents") and "<code>" in fields.raw_response:
            fields.finish_reason = "tool_calls"  # The reply is code to run, and no final answer.
        elif span.scope.endswith(".dspy"):
            read_dspy_response(fields, span)
        elif is_from_langchains_cache(dig(response, *_LANGCHAIN_MESSAGE, "usage_metadata")):
            fields.kind = ""
        elif dig(response, "llm_output", "token_usage") == {} and "llm.prompts" in span.attributes:
            fields.repeats = "batch"  # A text model's stream looks the same, so the ledger must tell.
        fields.response_id = fields.response_id or _response_id(fields.raw_response, response)
    lists = numbered(span.attributes)
    if span.scope.endswith(".google_adk") and (whole := adk_prompt(span.attributes.get("input.value"))):
        fields.prompt = whole  # The numbered messages overwrite one another after parallel tool calls.
    elif asked := lists.get("llm.input_messages"):
        fields.prompt = flattened_prompt(asked, _role, _message)
    elif not fields.error and is_list(prompts := span.attributes.get("llm.prompts")):
        fields.completion = ("\n".join(map(str, prompts)), str(fields.raw_response or ""))
    if answered := lists.get("llm.output_messages"):
        fields.reply = [_message(answered[place]) for place in sorted(answered)]
    if span.dropped and (fields.reply or fields.usage):
        _read_whole_bodies(fields, span)


def _read_retrieval(fields: Fields, span: RawSpan) -> None:
    """Each poll of a stored response has a span. Those with its usage overlap if they start with its call."""
    response, fields.repeats = parse(fields.raw_response), "retrieval"
    created = dig(response, "created_at")
    # Only a background response lacks its usage when it is made.
    if not ((fields.input or fields.output) and dig(response, "background")):
        fields.kind = ""
    elif type(created) in (int, float):
        began = created * SECOND - _CLOCK_LAG
        fields.created_at = int(began) if 0 < span.start - began < RETRIEVABLE_SECONDS * SECOND else 0


def _read_whole_bodies(fields: Fields, span: RawSpan) -> None:
    """A full span lacks some of its numbered messages, but may hold the whole request and reply."""
    read_recorded_reply(fields, fields.raw_response)
    if type(fields.prompt) is list:
        return
    cut, fields.prompt = fields.prompt, None
    read_recorded_request(fields, span.attributes.get("input.value"))
    if not is_map(dig(fields.prompt, 0)):  # Some frameworks record each message as its Python repr.
        fields.prompt = cut


def _response_id(response: str, decoded: Any) -> str:
    if leading := _LEADING_ID.match(response):
        # A response has a model. An answer that is itself JSON may well have an id.
        return leading[1] if '"model"' in response or not response.endswith("}") else ""
    return next(filter(None, (label(dig(decoded, *path)) for path in _ID_PATHS)), "")


def _role(flat: dict[str, Any]) -> Any:
    role = flat.get("message.role")
    if role == "tool-response" or (role == "user" and flat.get("message.tool_call_id")):
        return "tool"
    return "assistant" if role == "tool-call" else role


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    text = flat.get("message.content")
    if flat.get("message.role") == "tool-call":
        return {"tool_calls": written_calls(text or flat.get("message.contents.0.message_content.text"))}
    if len(flat) == 2 and text is not None:
        return {"content": decode_parts(text)}
    lists = numbered(flat)
    if text is None:
        text = [
            {"type": "text", "text": part["message_content.text"]}
            for _, part in sorted(lists.get("message.contents", {}).items())
            if "message_content.text" in part and part.get("message_content.type", "text") == "text"
        ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments", "{}"),  # It omits empty ones.
        }
        for _, call in sorted(lists.get("message.tool_calls", {}).items())
    ]
    return {
        "content": decode_parts(text) or None,
        "name": flat.get("message.name"),
        "tool_call_id": flat.get("message.tool_call_id"),
        "tool_calls": calls,
    }


def _amend_tool(fields: Fields, span: RawSpan) -> None:
    """Under LangChain, the call's id is in the span's metadata or in the result's wrapper."""
    if not fields.tool_call_id:
        fields.tool_call_id = dig(parse(span.attributes.get("metadata")), "lc_tool_call_id") or dig(
            parse(span.attributes.get("output.value")), "data", "tool_call_id"
        )


OPENINFERENCE: Final = Dialect(
    "OpenInference",
    markers=(_KIND, "llm.token_count.prompt", "llm.token_count.total", "llm.model_name"),
    # An agent of Agno's that is given no session makes one up, even as a sub-agent.
    made_up_session=MadeUpSession(("agno.agent.id", "agno.team.id", "agno.run.id"), ("session.id",), _UUID_4),
    local_names={"lc_agent_name": AGENT, "agent.name": AGENT},
    metadata="metadata",
    request_model=("llm.request.model_name", *CONVENTIONS.request_model),
    model=("llm.response.model_name", *CONVENTIONS.model, "llm.model_name", "embedding.model_name"),
    provider=("llm.provider", "llm.system", *CONVENTIONS.provider),
    finish_reason=("llm.finish_reason", *CONVENTIONS.finish_reason),
    library_usd=("llm.cost.total",),
    raw_response=("output.value",),
    request_settings=_SETTINGS,
    usage=USAGE
    | {
        "llm.token_count.prompt": "input",
        "llm.token_count.completion": "output",
        "llm.token_count.prompt_details.cache_read": "cache_read",
        "llm.token_count.prompt_details.cache_write": "cache_write",
        "llm.token_count.completion_details.reasoning": "reasoning",
        "llm.token_count.total": "total",
        "llm.token_count.prompt_details.cache_creation": "cache_write",  # Envoy AI Gateway
        "llm.token_count.prompt_details.audio": "input_audio_tokens",
        "llm.token_count.completion_details.audio": "output_audio_tokens",
    },
    tool_name=("tool.name", *CONVENTIONS.tool_name),
    tool_call_id=("tool.id", "tool_call.id", *CONVENTIONS.tool_call_id),
    tool_arguments=("input.value", *CONVENTIONS.tool_arguments),
    tool_result=("output.value", *CONVENTIONS.tool_result),
    classify=_classify,
    label_keys=(_KIND,),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
