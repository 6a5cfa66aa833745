"""Haystack, whose spans hold the model and the usage only within the recorded content."""

from typing import Final

from ..providers.usage import read_usage
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import content, dig, first, is_map, label, parse
from .dialect import Dialect
from .recorded_bodies import read_recorded_request

_TYPE: Final = "haystack.component.type"
_TOOL: Final = "haystack.tool.name"
_AGENT: Final = "haystack.agent.max_steps"
_AGENT_OUTPUT: Final = "haystack.agent.output"
_INPUTS: Final = ("haystack.agent.step.llm.input", "haystack.component.input")
_OUTPUTS: Final = ("haystack.agent.step.llm.output", "haystack.component.output")
_SPECS: Final = ("haystack.component.input_spec", "haystack.component.output_spec")


def _classify(fields: Fields, outline: Outline) -> None:
    labels = outline.labels
    component = labels.get(_TYPE, "")
    # With content off, an agent's calls have no attribute at all, so the agent counts as one unmetered call.
    hides_calls = _AGENT in labels and not labels.keys() & {_AGENT_OUTPUT, "haystack.agent.input"}
    if component.startswith("Ollama"):
        fields.provider = "ollama"
    if _TOOL in labels:
        fields.kind = "tool"
    elif component.endswith("Generator") or _INPUTS[0] in labels or _OUTPUTS[0] in labels or hides_calls:
        fields.kind = "chat"
    elif _OUTPUTS[1] in labels:
        # A custom component may call a model itself, or only run others that do.
        fields.kind = "embeddings" if component.endswith("Embedder") else "agent"
    else:
        fields.kind = "chat" if _SPECS[1] in labels else ""


def _is_generator(span: RawSpan) -> bool:
    """With content off, a custom generator is known by giving replies without being given any."""
    given, made = (str(span.attributes.get(key)) for key in _SPECS)
    return '"replies"' in made and '"replies"' not in given


def _amend_call(fields: Fields, span: RawSpan) -> None:
    recorded = first(span.attributes, _OUTPUTS)
    if recorded is None and _SPECS[1] in span.attributes:
        if not (label(span.attributes.get(_TYPE)).endswith("Generator") or _is_generator(span)):
            fields.kind = ""
            return
    elif fields.kind == "agent" and '"usage"' not in str(recorded):
        return
    output = parse(recorded)
    reply = dig(output, "replies", 0)
    # A chat generator puts the details in its reply, a plain one beside it, and an embedder has no reply.
    meta = dig(reply, "meta") or dig(output, "meta", 0) or dig(output, "meta") or output
    if is_map(meta):
        fields.model, fields.finish_reason = label(meta.get("model")), label(meta.get("finish_reason"))
        fields.usage = read_usage(meta.get("usage"), fields.model)
    if fields.kind == "agent":
        given = content(parse(first(span.attributes, _INPUTS))) or ""
        if fields.usage and str(content(dig(meta, "usage"))) in given:
            fields.usage = None  # It only passes on another component's reply.
    elif fields.kind == "embeddings":
        fields.kind = "embeddings" if fields.usage else ""  # Many embedders run locally.
    else:
        read_recorded_request(fields, first(span.attributes, _INPUTS))
        fields.reply = reply if is_map(reply) else reply and {"content": reply}


HAYSTACK: Final = Dialect(
    "Haystack",
    markers=(_TYPE, _TOOL, _AGENT, _INPUTS[0], _OUTPUTS[0]),
    tool_name=(_TOOL,),
    tool_arguments=("haystack.agent.step.tool.input",),
    tool_result=("haystack.agent.step.tool.output",),
    classify=_classify,
    label_keys=(_TYPE,),
    present_keys=(*_SPECS, *_INPUTS, *_OUTPUTS, _AGENT_OUTPUT, "haystack.agent.input"),
    amend_call=_amend_call,
)
