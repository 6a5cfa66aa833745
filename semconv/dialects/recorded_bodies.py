"""Requests and replies that a library recorded whole, as a provider's API or LangChain shapes them."""

from typing import Any

from ..providers.usage import reply_cost
from ..spans.fields import Fields
from ..values import dig, first, is_list, is_map, label, parse


def read_recorded_request(fields: Fields, request: Any) -> None:
    """Fill in the prompt and the instructions, unless the span gave them apart."""
    request = parse(request)
    messages = first(request, ("messages", "input", "contents")) if is_map(request) else request
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if fields.prompt or not is_list(messages):
        return
    if is_list(batch := dig(messages, 0)):  # LangChain sends a batch of one prompt.
        messages = batch
    # Langfuse lists the tools' definitions as if they were messages.
    fields.prompt = [_plain(each) for each in messages if not is_map(each) or not _defines_tool(each)]
    if is_map(request):
        fields.instructions = fields.instructions or first(request, ("system", "instructions"))


def read_recorded_reply(fields: Fields, reply: Any) -> None:
    """Fill in the reply's messages, and all that it says was billed."""
    reply = parse(reply)
    read_billing(fields, reply)
    if fields.reply:
        return
    if is_map(reply) and "role" not in reply:
        reply = (
            dig(reply, "choices", 0, "message")
            or dig(reply, "generations", 0, 0, "message")
            or dig(reply, "candidates", 0, "content")
            or dig(reply, "output", "message")
            or first(reply, ("output", "message"))
        )
    if is_map(reply) or is_list(reply):
        fields.reply = _plain(reply)


def read_billing(fields: Fields, reply: Any) -> None:
    """A provider's own reply says more than any library copies out of it: searches, fast mode, advisors."""
    if not (is_map(reply) and ("model" in reply or "modelVersion" in reply)):
        return
    cost = reply_cost(reply, host=fields.host)
    if cost.usage:
        fields.usage, fields.side_calls = cost.usage, cost.side_calls
        fields.model = fields.model or cost.model
        fields.response_id = fields.response_id or cost.response_id
        fields.service_tier, fields.region = cost.service_tier or fields.service_tier, cost.region
        fields.billed_usd, fields.library_usd = cost.billed_usd, fields.library_usd or cost.library_usd


def _plain(message: Any) -> Any:
    """LangChain serialises a message with its role as `type`, inside a wrapper."""
    inner = dig(message, "kwargs") if is_map(message) and "lc" in message else None
    return {**inner, "role": label(inner.get("type"))} if is_map(inner) else message


def _defines_tool(message: dict[str, Any]) -> bool:
    return message.keys() == {"role", "content"} and message["role"] == "tool" and is_map(message["content"])
