"""Traceloop's OpenLLMetry, with messages as JSON or in its older numbered form."""

from typing import Any, Final

from ..messages.flattened import flattened_prompt, numbered
from ..messages.message import decode_parts
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import dig, is_list, is_map, parse
from .caches import read_unmarked_hit
from .dialect import CONVENTIONS, OPERATION, OPERATIONS, USAGE, Dialect

_KIND: Final = "traceloop.span.kind"
_LANGCHAIN: Final = "opentelemetry.instrumentation.langchain"
_PROPERTY: Final = "traceloop.association.properties."


def _classify(fields: Fields, outline: Outline) -> None:
    labels = outline.labels
    if fields.provider in ("langchain", "langgraph"):
        fields.provider = ""
    if labels.get(_KIND) == "tool":
        fields.kind = "tool"
    elif OPERATION not in labels:
        if request := labels.get("llm.request.type"):
            fields.kind = OPERATIONS.get(request) or fields.kind
        elif _KIND in labels:
            fields.kind = "agent"


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if span.scope == _LANGCHAIN and not fields.response_id:  # A hit in LangChain's cache loses its id.
        read_unmarked_hit(fields, span)
    if fields.kind != "chat" or (fields.prompt and fields.reply):
        return
    lists = numbered(span.attributes)
    if not fields.prompt and (asked := lists.get("gen_ai.prompt")):
        # Only a text completion has no role. Any other message that lacks one lost it to the attribute limit.
        asked.get(0, {}).setdefault("role", "user")
        fields.prompt = flattened_prompt(asked, _role, _message)
    if not fields.reply and (answered := lists.get("gen_ai.completion")):
        fields.reply = [_message(flat) for _, flat in sorted(answered.items()) if _role(flat) != "thinking"]


def _role(flat: dict[str, Any]) -> Any:
    return flat.get("role")


def _message(flat: dict[str, Any]) -> dict[str, Any]:
    calls = [call for _, call in sorted(numbered(flat).get("tool_calls", {}).items())]
    if name := flat.get("function_call.name"):
        calls.append({"name": name, "arguments": flat.get("function_call.arguments")})
    return flat | {"content": decode_parts(flat.get("content")), "tool_calls": calls}


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    """Takes the arguments and the result out of their wrappers."""
    call, result = parse(fields.tool_arguments), parse(fields.tool_result)
    fields.tool_call_id = fields.tool_call_id or dig(call, "kwargs", "tool_call_id")
    if is_map(call) and "input_str" in call:  # From LangChain, beside metadata that differs at each step
        fields.tool_arguments = call.get("inputs") or call["input_str"]
    elif is_map(call) and call.keys() == {"args", "kwargs"} and is_list(call["args"]):
        fields.tool_arguments = call if call["args"] else call["kwargs"]
    if is_map(result) and result.keys() == {"output", "kwargs"}:
        fields.tool_result = result["output"]
    elif isinstance(result, str):
        fields.tool_result = result


OPENLLMETRY: Final = Dialect(
    "OpenLLMetry",
    markers=(
        _KIND,
        "traceloop.workflow.name",
        "llm.request.type",
        "llm.usage.total_tokens",
        "gen_ai.is_streaming",
        "gen_ai.prompt.0.content",
        "gen_ai.completion.0.role",
        "gen_ai.completion.0.content",
    ),
    scopes=("traceloop.", _LANGCHAIN),
    session=tuple(_PROPERTY + key for key in ("session_id", "conversation_id", "thread_id", "chat_id")),
    user=(_PROPERTY + "user_id", "gen_ai.user", "llm.user"),
    agent=(_PROPERTY + "lc_agent_name",),
    host=(*CONVENTIONS.host, "gen_ai.openai.api_base"),
    finish_reason=(*CONVENTIONS.finish_reason, "gen_ai.completion.0.finish_reason"),
    usage=USAGE | {"llm.usage.total_tokens": "total", "llm.usage.reasoning_tokens": "reasoning"},
    tool_name=(*CONVENTIONS.tool_name, "traceloop.entity.name"),
    tool_arguments=("traceloop.entity.input", *CONVENTIONS.tool_arguments),
    tool_result=("traceloop.entity.output", *CONVENTIONS.tool_result),
    classify=_classify,
    label_keys=(_KIND, "llm.request.type"),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
