"""What a provider answered, gathered from a whole body or from a stream's events."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Final

from msgspec.structs import replace

from ...regulator.events import MAX_TOKENS, Cost, Event, Token, ToolCall, TurnComplete, Usage
from ...regulator.message_cues import wrote_nothing
from ...regulator.text import estimate_tokens
from ..messages.conversation import read_reply
from ..messages.smolagents import CODE_TOOL
from ..values import label
from .bodies import Body, objects
from .usage import read_usage, reply_cost

if TYPE_CHECKING:
    from .request import ProviderRequest

_ASSUMED_OUTPUT_TOKENS: Final = 4096
"""The guess for an answer that was never seen and had no limit."""
STREAM_ERROR: Final = "APIError"
_ERROR_EVENTS: Final = (STREAM_ERROR, "EventStreamError")
"""botocore raises the second in place of the provider's event."""
_MALFORMED: Final = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def worst_usage(input_tokens: int, max_output_tokens: int | None) -> Usage:
    """The most that a call can use, as far as its request says."""
    return Usage(input_tokens, _ASSUMED_OUTPUT_TOKENS if max_output_tokens is None else max_output_tokens)


def unanswered_usage(request: ProviderRequest) -> Usage:
    """What a request is taken to have used where none of its answer was seen."""
    longest = worst_usage(0, request.expected_limit).output_tokens
    return Usage(
        min(request.input_tokens, MAX_TOKENS), min(longest, request.min_output_tokens or longest, MAX_TOKENS)
    )


class ProviderReply:
    """One reply. Each API is a subclass that reads its own shapes; this one reads the usage alone.

    Nothing here raises: the caller has paid for the reply, and must get it even if we cannot read it.
    """

    def __init__(self, request: ProviderRequest) -> None:
        self.request = request
        self.body: Body = {}
        """The whole reply, or as much of one as the price needs."""
        self.finish_reason = self.error = ""
        self.ended = False
        """Nothing more will come."""
        self._text: list[str] = []
        self._unseen: list[str] = []
        """Output that is paid for but is no part of the answer."""
        self._calls: dict[object, tuple[ToolCall, list[str]]] = {}
        """Each call, with the pieces of its arguments where a stream sends them so."""
        self._tokens: list[Token] = []
        self._early_usage: object = None
        """The figures at the start of a stream."""

    def read_body(self, body: Body) -> None:
        """Take a reply that is not a stream."""
        self.body, self.ended = body, True
        try:
            self._read_body(body)
        except _MALFORMED:
            return

    def read_event(self, event: Body) -> None:
        """Take the next event of a stream."""
        try:
            self._read_event(event)
        except _MALFORMED:
            return

    def outcome(self, error: str = "") -> tuple[Cost, list[Event]]:
        """The call's cost as far as it is known, and its events if it came to an end."""
        request = self.request
        cost = reply_cost(
            self.body,
            host=request.host,
            request_model=request.model,
            provider=request.provider,
            request=request.body,
        )
        if self._early_usage and not cost.metered and (so_far := read_usage(self._early_usage)):
            cost = replace(cost, usage=so_far, cut_short=True)
        cost = replace(
            cost,
            operation=request.operation,
            firsthand=cost.metered,
            error=error or self.error,
            finish_reason=label(self.finish_reason),
            guess=None if cost.complete else self._guess(cost.usage, self.error or error),
        )
        if cost.error or not (self.ended or self.finish_reason):
            return cost, []
        return cost, [*request.prompt.results, *self._answer(cost)]

    def _read_body(self, body: Body) -> None:
        self._read_event(body)

    def _read_event(self, event: Body) -> None:
        self.body = self.body | event
        if "eval_count" in event:  # Ollama's own API.
            self._note_usage(event.get("prompt_eval_count"), event["eval_count"])
        elif metrics := event.get("amazon-bedrock-invocationMetrics"):
            self._note_usage(metrics["inputTokenCount"], metrics["outputTokenCount"])

    def _note_usage(self, input_tokens: object, output_tokens: object) -> None:
        self.body["usage"] = {"input_tokens": input_tokens, "output_tokens": output_tokens}

    def _add_message(self, message: Any) -> None:
        said = read_reply(message, "resp_")
        self._text.append(said.text)
        for call in said.calls:
            self._calls[object()] = (call, [])

    def _add_text(self, text: object) -> None:
        if isinstance(text, str):
            self._text.append(text)

    def _add_unseen(self, text: object) -> None:
        if isinstance(text, str):
            self._unseen.append(text)

    def _add_call(self, index: object, name: object, call_id: object) -> None:
        self._calls.setdefault(index, (ToolCall(label(name), "{}", label(call_id)), []))

    def _add_arguments(self, index: object, piece: object) -> None:
        if piece and isinstance(piece, str) and index in self._calls:
            self._calls[index][1].append(piece)

    def _add_logprobs(self, entries: object) -> None:
        for entry in objects(entries):
            value = entry.get("logprob")
            known = isinstance(value, int | float) and math.isfinite(value)
            self._tokens.append(Token(str(entry.get("token", "")), value if known else None))

    def _tool_calls(self) -> list[ToolCall]:
        return [
            replace(call, arguments="".join(rest)) if rest else call for call, rest in self._calls.values()
        ]

    def _answer(self, cost: Cost) -> list[Event]:
        if self._calls:
            return [*self._tool_calls()]
        text, empty = "".join(self._text), cost.operation == "chat" and wrote_nothing(cost.usage)
        if "<code>" in text and any(result.name == CODE_TOOL for result in self.request.prompt.results):
            return []  # The reply is more code to run, and no final answer.
        return [*self._tokens, TurnComplete(text)] if text or empty else []

    def _guess(self, so_far: Usage | None, error: str) -> Usage | None:
        """A provider stops a stream when the caller leaves, but may finish a plain request."""
        request = self.request
        arguments = (call.arguments or "" for call in self._tool_calls())
        output = estimate_tokens("".join((*self._text, *self._unseen, *arguments)))
        if error in _ERROR_EVENTS and not (output or so_far):
            return None  # It turned the request down, as with an error status.
        if not output and not request.streams:
            output = unanswered_usage(request).output_tokens
        usage = so_far or Usage(request.input_tokens)
        return replace(usage, output_tokens=min(max(output, usage.output_tokens), MAX_TOKENS))
