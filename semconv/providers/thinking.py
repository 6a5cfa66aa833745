"""Claude's thinking blocks, whose signatures may be bound to the prompt before them."""

from typing import Any, Final

from .bodies import as_list, as_object

LEAST_THINKING_TOKENS: Final = 1024


def without_thinking(messages: list[Any]) -> list[Any]:
    """The messages without their thinking blocks, and without those that hold nothing else."""
    kept: list[Any] = []
    for message in messages:
        blocks = as_list(as_object(message).get("content"))
        rest = [block for block in blocks if not _is_thinking(as_object(block))]
        if len(rest) == len(blocks):
            kept.append(message)
        elif rest:
            kept.append(message | {"content": rest})
    return kept


def _is_thinking(block: dict[str, Any]) -> bool:
    return block.get("type") in ("thinking", "redacted_thinking") or "reasoningContent" in block
