"""What a provider answered, gathered from a whole reply or from a stream's events."""

import math
from dataclasses import dataclass
from typing import Any

from ..regulator.events import Event, Token, ToolCall, TurnComplete, Usage
from ..regulator.text import estimate_tokens
from .prompt import Fields, as_json, objects


@dataclass
class _Call:
    call_id: str
    name: str
    arguments: list[str]


class Answer:
    def __init__(self) -> None:
        self.id = self.model = self.finish_reason = self.service_tier = self.error = ""
        self.usage: Usage | None = None
        """The provider's final figures."""
        self.so_far: Usage | None = None
        """Its figures at the start of a stream."""
        self.ended = False
        """The stream's last event has come."""
        self._text: list[str] = []
        self._other: list[str] = []
        self._calls: dict[object, _Call] = {}
        self._tokens: list[Token] = []

    def whole(self, body: Fields) -> None:
        raise NotImplementedError

    def event(self, data: Fields) -> None:
        raise NotImplementedError

    def output_seen(self) -> int:
        arguments = (piece for call in self._calls.values() for piece in call.arguments)
        return estimate_tokens("".join((*self._text, *self._other, *arguments)))

    def events(self) -> list[Event]:
        if self._calls:
            return [ToolCall(c.name, "".join(c.arguments) or "{}", c.call_id) for c in self._calls.values()]
        text = "".join(self._text)
        return [*self._tokens, TurnComplete(text)] if text else []

    def _head(self, body: Fields) -> None:
        self.id = str(body.get("id") or self.id)
        self.model = str(body.get("model") or self.model)
        self.service_tier = str(body.get("service_tier") or self.service_tier)

    def _say(self, text: object, logprobs: object = None) -> None:
        if isinstance(text, str):
            self._text.append(text)
        for entry in objects(logprobs):
            value = entry.get("logprob")
            known = isinstance(value, int | float) and math.isfinite(value)
            self._tokens.append(Token(str(entry.get("token", "")), value if known else None))

    def _note(self, *texts: object) -> None:
        """Output that is paid for but is no part of the answer."""
        self._other += (text for text in texts if isinstance(text, str))


def whole_usage(inputs: int, outputs: int, read: int, written: int, reasoning: int) -> Usage:
    """A part that exceeds its whole was left out of it."""
    inputs += read + written if read + written > inputs >= 0 else 0
    outputs += reasoning if reasoning > outputs >= 0 else 0
    return Usage(inputs, outputs, read, written, reasoning)


def _count(fields: Any, name: str) -> int:
    return int(fields.get(name) or 0) if fields else 0


def _openai_usage(usage: Fields, sent: str, received: str) -> Usage | None:
    inputs, outputs = _count(usage, f"{sent}_tokens"), _count(usage, f"{received}_tokens")
    # Some compatible servers count reasoning in the total only.
    outputs = max(outputs, _count(usage, "total_tokens") - inputs)
    details = usage.get(f"{sent}_tokens_details")
    read, written = _count(details, "cached_tokens"), _count(details, "cache_write_tokens")
    reasoning = _count(usage.get(f"{received}_tokens_details"), "reasoning_tokens")
    return whole_usage(inputs, outputs, read, written, reasoning) if inputs + outputs else None


class ChatAnswer(Answer):
    """OpenAI's chat completions, whose chunks are shaped like the whole. Embeddings share the usage."""

    def whole(self, body: Fields) -> None:
        self._head(body)
        if usage := body.get("usage"):
            self.usage = _openai_usage(usage, "prompt", "completion")
        if body.get("error"):
            self.error = "APIError"
        for choice in objects(body.get("choices")):
            said: Fields = choice.get("delta") or choice.get("message") or {}
            self._note(said.get("reasoning_content"), said.get("refusal"))
            if choice.get("index"):
                self._note(said.get("content"))
                continue
            self.finish_reason = str(choice.get("finish_reason") or self.finish_reason)
            logprobs: Fields = choice.get("logprobs") or {}
            self._say(said.get("content"), logprobs.get("content"))
            for place, call in enumerate(objects(said.get("tool_calls"))):
                function: Fields = call.get("function") or call.get("custom") or {}
                first = _Call(str(call.get("id") or ""), str(function.get("name") or ""), [])
                piece = function.get("arguments") or function.get("input") or ""
                self._calls.setdefault(call.get("index", place), first).arguments.append(as_json(piece))

    def event(self, data: Fields) -> None:
        self.whole(data)


class ResponsesAnswer(Answer):
    def whole(self, body: Fields) -> None:
        self._head(body)
        self.usage = _openai_usage(body.get("usage") or {}, "input", "output")
        cut_short: Fields = body.get("incomplete_details") or {}
        self.finish_reason = str(cut_short.get("reason") or body.get("status") or "")
        if body.get("status") == "failed":
            self.error = "APIError"
        for item in objects(body.get("output")):
            if "call_id" in item and "output" not in item:
                arguments = as_json(item.get("arguments", item.get("input", item.get("action"))))
                name = str(item.get("name") or item.get("type"))
                self._calls[len(self._calls)] = _Call(str(item["call_id"]), name, [arguments])
            elif item.get("type") == "message":
                for part in objects(item.get("content")):
                    self._say(part.get("text"), part.get("logprobs"))

    def event(self, data: Fields) -> None:
        kind = data.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self.ended = True
            self._other.clear()
            self.whole(data["response"])
        elif kind == "error":
            self.error = "APIError"
        else:
            self._head(data.get("response") or {})
            self._note(data.get("delta"))


class MessagesAnswer(Answer):
    """Anthropic's messages."""

    def __init__(self) -> None:
        super().__init__()
        self._figures: dict[str, Any] = {}

    def whole(self, body: Fields) -> None:
        self._head(body)
        self.usage = self._read(body.get("usage"))
        self.finish_reason = str(body.get("stop_reason") or "")
        for index, block in enumerate(objects(body.get("content"))):
            self._block(index, block)

    def event(self, data: Fields) -> None:
        delta: Fields = data.get("delta") or {}
        match data.get("type"):
            case "message_start":
                self._head(data["message"])
                self.so_far = self._read(data["message"].get("usage"))
            case "content_block_start":
                self._block(data.get("index"), data["content_block"])
            case "content_block_delta":
                self._say(delta.get("text"))
                self._note(delta.get("thinking"))
                if call := self._calls.get(data.get("index")):
                    call.arguments.append(str(delta.get("partial_json", "")))
            case "message_delta":
                self.usage = self._read(data.get("usage"))
                self.finish_reason = str(delta.get("stop_reason") or "")
            case "message_stop":
                self.ended = True
            case "error":
                self.error = "APIError"
            case _:
                pass

    def _block(self, index: object, block: Fields) -> None:
        if block.get("type") == "tool_use":
            arguments = [as_json(block["input"])] if block.get("input") else []
            self._calls[index] = _Call(str(block.get("id")), str(block.get("name")), arguments)
        else:
            self._say(block.get("text"))

    def _read(self, usage: Fields | None) -> Usage | None:
        """A stream's later figures replace its earlier ones."""
        self._figures |= {name: value for name, value in (usage or {}).items() if value is not None}
        self.service_tier = str(self._figures.get("service_tier", ""))
        # The totals leave out compaction, which is paid for too.
        parts = [
            self._figures,
            *(i for i in objects(self._figures.get("iterations")) if i.get("type") == "compaction"),
        ]
        inputs, outputs, read, written = (
            sum(_count(part, f"{name}_tokens") for part in parts)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
        thinking = _count(self._figures.get("output_tokens_details"), "thinking_tokens")
        for_an_hour = sum(_count(part.get("cache_creation"), "ephemeral_1h_input_tokens") for part in parts)
        inputs += read + written
        return Usage(inputs, outputs, read, written, thinking, for_an_hour) if inputs + outputs else None
