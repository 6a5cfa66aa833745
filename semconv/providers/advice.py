"""Advice for the model: its wording, and its place in a conversation.

A note goes after the last message of one request, and stays after that message in every later one. So each
prompt still begins with the one before, as prompt caches and signed thinking blocks need.
"""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest

from ...regulator.decisions import BudgetAlert, Decision
from ...regulator.message_cues import ADVICE_TAG
from ..messages.message import read_message, role_of
from .prompt import OutgoingPrompt


class AdviceNote(NamedTuple):
    """One piece of advice, and the message that it follows."""

    topic: str
    """What it is about. A conversation is told of each topic once."""
    text: str
    place: int
    anchor: int
    """A hash of the message at `place`, the one before it and the conversation's first."""


def notes_in(prompt: OutgoingPrompt, notes: Iterable[AdviceNote]) -> list[AdviceNote]:
    """Those of the notes whose message still stands where it stood."""
    length = len(prompt.messages)
    return [note for note in notes if note.place < length and note.anchor == _anchor(prompt, note.place)]


def place_advice(
    prompt: OutgoingPrompt, advice: Iterable[Decision], told: Sequence[AdviceNote]
) -> list[AdviceNote]:
    """A note at the end of the prompt for each decision that none of `told` is about."""
    # A prompt that ends in the model's own words is to be continued from there.
    if prompt.speakers[-1:] not in (["user"], ["result"]):
        return []
    topics = {decision.topic(prompt.turn.index if prompt.turn else 0): decision for decision in advice}
    for note in told:
        topics.pop(note.topic, None)
    place = len(prompt.messages) - 1
    return [
        AdviceNote(topic, advice_text(found), place, _anchor(prompt, place))
        for topic, found in topics.items()
    ]


def advice_text(decision: Decision) -> str:
    """A decision as a notice for the model."""
    lines = ["An automatic notice from the application, not a message from the user:", decision.suggestion]
    if isinstance(decision, BudgetAlert):
        left = max(0.0, 1 - float(decision.evidence["spent"]) / (float(decision.evidence["limit"]) or 1))
        lines.append(
            f"About {left:.0%} of it is left, so plan to finish within that, and say what remains undone."
        )
    if examples := decision.content.get("examples"):
        lines.append("Their earlier corrections, quoted as JSON strings:")
        lines += (json.dumps(example, ensure_ascii=False) for example in examples)
    # A quoted correction or a tool's name must not be able to close the tag.
    notice = "\n".join(lines).replace("<", "\\u003c")
    return f"<{ADVICE_TAG}>\n{notice}\n</{ADVICE_TAG}>"


def _anchor(prompt: OutgoingPrompt, place: int) -> int:
    """Made of what the messages say, since frameworks move cache marks and reshape content as they go."""
    speakers = prompt.speakers
    first = next((at for at, speaker in enumerate(speakers) if speaker != "system"), 0)
    messages = [prompt.messages[at] for at in (first, max(place - 1, first), place)]
    said = repr([read_message(message, role_of(message)) for message in messages])
    return xxh3_64_intdigest(said.encode(errors="replace"))
