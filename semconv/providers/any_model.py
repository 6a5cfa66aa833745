"""A call that the application describes itself, with messages in any provider's shape."""

from collections.abc import Sequence
from typing import Any

from ...regulator.text.tokens import is_pydantic_model
from .bodies import Body, as_list, as_object
from .request import ProviderRequest


class AnyModelRequest(ProviderRequest):
    """`input_tokens` is the application's own count, which goes before our estimate."""

    editable = True
    may_wait = False

    def __init__(
        self,
        model: str,
        messages: str | Sequence[Any],
        input_tokens: int | None,
        max_output_tokens: int | None,
        provider: str,
    ) -> None:
        self._given = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        body = {"messages": self._given, "max_tokens": max_output_tokens}
        super().__init__(body, model=model, provider=provider)
        # Plain text cannot take a further message.
        self.takes_advice = not isinstance(messages, str)
        self.min_output_tokens = None  # The application chose its limit itself.
        if input_tokens is not None:
            self.unknown_size = False
            # What is counted beyond our estimate is in no message that could be dropped.
            self.count_also(max(input_tokens - self.input_tokens, 0))
            self.input_tokens, self.min_input_tokens = input_tokens, min(self.min_input_tokens, input_tokens)

    def _longest_output(self) -> None:
        """The application may not look for a limit where it gave none, so the assumed length is reserved."""

    def _messages(self) -> list[Any]:
        return [_as_dict(message) for message in self._given]

    def _sendable_messages(self) -> Sequence[Any]:
        return self._given

    def _with_advice(self, message: Body, text: str) -> list[Body]:
        fields = _as_dict(message)
        if "parts" in fields:
            return [message, {"role": "user", "parts": [{"text": text}]}]
        blocks = as_list(fields.get("content"))
        if blocks and "type" not in as_object(blocks[0]):
            return [fields | {"content": [*blocks, {"text": text}]}]
        return super()._with_advice(message, text)


def _as_dict(message: Any) -> Body:
    if is_pydantic_model(message):
        return message.model_dump(exclude_none=True)
    return dict(message) if hasattr(message, "keys") else {"content": message}  # pyright: ignore[reportUnknownArgumentType]
