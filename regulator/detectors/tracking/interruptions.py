"""Conversations that go on after a new turn seemed to have ended them.

Where a run's calls share no trace, the prompt of a tool's own model call, or of a parallel branch, looks like
a new message from the user. That it was none shows only when the earlier conversation goes on.
"""

from typing import Final

from ...events import SECOND
from ..hashes import short
from ..origin import Origin
from ..state import DetectorState
from .records import MAX_DIALOGUES, Dialogue, Turn

_LONGEST_TOOL: Final = 300 * SECOND
"""A call that has waited longer for its result may never get one."""
_SHORTEST_PAUSE: Final = 10 * SECOND
"""A person takes longer to answer a break."""


def set_aside(state: DetectorState, earlier: Turn, turn: Turn) -> None:
    """Keep the conversations that are under way as a new turn begins."""
    if own := state.user_dialogue:
        own.turn = earlier
    known = (*state.interrupted, *state.dialogues) if turn.index else ()
    state.interrupted = [each for each in known if _is_under_way(each, turn.start)][-MAX_DIALOGUES:]


def forget(state: DetectorState, turn: Turn) -> None:
    """A prompt that opens a conversation afresh must not be taken for an older one with the same text."""
    state.interrupted = [
        each for each in state.interrupted if each.prompt != turn.text or turn.start < _asked_at(each)
    ]


def resume(state: DetectorState, prompt: int, origin: Origin) -> Dialogue | None:
    """Take back the conversation with this prompt, if it was set aside."""
    dialogue = next((each for each in state.interrupted if each.prompt == prompt), None)
    if dialogue is None or state.turn is None or origin.end < state.turn.start:
        return None
    state.interrupted = [each for each in state.interrupted if each is not dialogue]
    turn, dialogue.turn = dialogue.turn, None
    if _asked_at(dialogue) < state.stop_until <= state.clock:
        return None  # A break has cooled down since, and that starts every count again.
    if turn and turn.trace != short(origin.trace_id) and not state.turn.follows(origin):
        # Had its calls shared a trace, the turns since then would be known to be other runs.
        turn.has_side_calls, state.recent = True, [turn]
    return dialogue


def is_side_call(state: DetectorState, current: Turn, turn: Turn) -> bool:
    """Whether a prompt opens one more of the conversations that a turn is known to hold beside its own."""
    if not (current.has_side_calls and turn.index == 1 and (own := state.user_dialogue)):
        return False
    if state.stop:  # The user must be able to start afresh, so only a quick repeat is taken for one.
        repeats = state.finished is not None and state.finished.prompt == turn.text
        return repeats and _is_under_way(own, turn.start, _SHORTEST_PAUSE)
    return _is_under_way(own, turn.start)


def _is_under_way(dialogue: Dialogue, now: int, longest: int = _LONGEST_TOOL) -> bool:
    """Whether its latest reply called a tool, and not long ago."""
    return bool(dialogue.requested and not dialogue.reply and now - _asked_at(dialogue) < longest)


def _asked_at(dialogue: Dialogue) -> int:
    """When it last asked for a tool."""
    return dialogue.requested[1] if dialogue.requested else 0
