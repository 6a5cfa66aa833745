"""A prompt in OpenAI's or Anthropic's form: its size, its turn, and what can be dropped."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, cast

from ..regulator.cues import HISTORY, is_users_own, reads_as_error
from ..regulator.events import ToolResult, TurnStart
from ..regulator.text import estimate_tokens

Fields = Mapping[str, Any]
_Role = Literal["system", "user", "result", "model"]


def objects(value: object) -> list[Fields]:
    """The JSON objects in a list. Judging anything else is left to the provider."""
    items = cast("Sequence[object]", value) if isinstance(value, list | tuple) else ()
    return [cast("Fields", item) for item in items if isinstance(item, Mapping)]


def fields_of(value: object) -> Fields:
    return cast("Fields", value) if isinstance(value, Mapping) else {}


def text_of(content: object) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in objects(content) if isinstance(part.get("text"), str))


def as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)


class Prompt:
    def __init__(self, messages: Sequence[Any], instructions: object = None, fixed_tokens: int = 0) -> None:
        """`fixed_tokens` is what the request holds besides, such as its tools."""
        self._messages = messages
        self._fields = [_fields(message) for message in messages]
        self._roles = [_role(fields) for fields in self._fields]
        self._texts = [
            "" if fields.get("role") in ("tool", "function") else text_of(fields.get("content"))
            for fields in self._fields
        ]
        self._users = [
            at
            for at, fields in enumerate(self._fields)
            if fields.get("role") == "user" and is_users_own(self._texts[at], self._roles[at] == "result")
        ]
        self._instructions = text_of(instructions)
        self._sizes = [estimate_tokens(fields) for fields in self._fields]
        self.tokens = sum(self._sizes) + estimate_tokens(instructions) + fixed_tokens
        self.least_tokens = self.tokens - sum(self._sizes[at] for unit in self._droppable() for at in unit)

    def turn(self) -> TurnStart | None:
        if not self._users:
            return None
        last = self._users[-1]
        users = set(self._users)
        earlier = (self._texts[at] for at in range(last) if at in users or self._roles[at] == "model")
        return TurnStart(
            self._texts[last],
            index=len(self._users),
            opens=all(role in ("system", "user") for role in self._roles[last + 1 :]),
            history=[text for text in earlier if text][-HISTORY:],
            instructions=self._instructions or (self._texts[0] if self._roles[0] == "system" else ""),
        )

    def new_results(self) -> list[ToolResult]:
        """The tool results that came after the model last spoke, each with the call that it answers."""
        spoke = max((at for at, role in enumerate(self._roles) if role == "model"), default=-1)
        results = [result for fields in self._fields[spoke + 1 :] for result in _results(fields)]
        wanted = {call_id for call_id, _, _ in results}
        calls = {i: call for fields in self._fields for i, call in _calls(fields) if i in wanted}
        paired: list[ToolResult] = []
        for call_id, content, failed in results:
            if call := calls.get(call_id):
                name, text = str(call.get("name", "")), text_of(content) or as_json(content)
                arguments = as_json(call.get("arguments", call.get("input")))
                paired.append(
                    ToolResult(name, text, failed or reads_as_error(text), call_id, arguments, quoted=True)
                )
        return paired

    def fit(self, max_tokens: int) -> list[Any]:
        """The messages without as many of the oldest as must go."""
        excess = self.tokens - max_tokens
        dropped: set[int] = set()
        for unit in self._droppable():
            if excess <= 0:
                break
            dropped.update(unit)
            excess -= sum(self._sizes[at] for at in unit)
        return [message for at, message in enumerate(self._messages) if at not in dropped]

    def _droppable(self) -> list[list[int]]:
        """Earlier turns, then this turn's earlier steps, oldest first. A call and its result share a unit."""
        current = max((at for at, role in enumerate(self._roles) if role == "user"), default=-1)
        units: list[list[int]] = []
        previous = "system"
        for at, role in enumerate(self._roles):
            if role == "system":
                continue
            if not units or role == "user" or (at > current and role == "model" and previous != "model"):
                units.append([])
            units[-1].append(at)
            previous = role
        kept = {current, *self._users[-1:]}
        # A prompt that begins with a result answers a call which the provider has stored.
        return [unit for unit in units[:-1] if kept.isdisjoint(unit) and self._roles[unit[0]] != "result"]


def _fields(message: Any) -> Fields:
    if hasattr(message, "model_dump"):
        return message.model_dump(exclude_none=True)
    return fields_of(message) or {"content": message}


def _role(fields: Fields) -> _Role:
    role = fields.get("role")
    if role in ("system", "developer"):
        return "system"
    if role in ("tool", "function") or str(fields.get("type")).endswith(("_output", "_approval_response")):
        return "result"
    if role == "user":
        return "result" if any(_results(fields)) else "user"
    return "model"


def _results(fields: Fields) -> Iterator[tuple[str, object, bool]]:
    if "tool_call_id" in fields:
        yield str(fields["tool_call_id"]), fields.get("content"), False
    elif "call_id" in fields and "output" in fields:
        yield str(fields["call_id"]), fields["output"], False
    for block in objects(fields.get("content")):
        if block.get("type") == "tool_result":
            yield str(block.get("tool_use_id")), block.get("content"), bool(block.get("is_error"))


def _calls(fields: Fields) -> Iterator[tuple[str, Fields]]:
    if "call_id" in fields and "name" in fields:
        yield str(fields["call_id"]), fields
    for call in objects(fields.get("tool_calls")):
        yield str(call.get("id")), fields_of(call.get("function") or call.get("custom"))
    for block in objects(fields.get("content")):
        if block.get("type") == "tool_use":
            yield str(block.get("id")), block
