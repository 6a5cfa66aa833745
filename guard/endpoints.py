"""The calls that the guard knows, and where each keeps its prompt and its limit."""

from typing import Literal, NamedTuple

from .answers import Answer, ChatAnswer, MessagesAnswer, ResponsesAnswer


class Endpoint(NamedTuple):
    provider: str
    answer: type[Answer]
    messages: str
    limits: tuple[str, ...] = ()
    """The fields that may limit the output. The first is set where the caller used none."""
    instructions: str = ""
    least_output: int = 1
    """The lowest limit that the provider takes."""
    operation: Literal["chat", "embeddings"] = "chat"


CHAT = Endpoint("openai", ChatAnswer, "messages", ("max_completion_tokens", "max_tokens"))
RESPONSES = Endpoint("openai", ResponsesAnswer, "input", ("max_output_tokens",), "instructions", 16)
EMBEDDINGS = Endpoint("openai", ChatAnswer, "input", operation="embeddings")
MESSAGES = Endpoint("anthropic", MessagesAnswer, "messages", ("max_tokens",), "system")
