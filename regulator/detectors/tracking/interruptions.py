"""Conversations that go on after a new turn seemed to have ended them.

Where a run's calls share no trace, the prompt of a tool's own model call, or of a parallel branch, looks like
a new message from the user. That shows to be wrong only when the earlier conversation goes on. So unfinished
conversations are set aside in `DetectorState.interrupted`, which only this module changes.
"""

from collections.abc import Collection
from typing import Final

from ...config.detectors import LoopRule
from ...events import SECOND
from ..hashes import short
from ..origin import Origin
from ..state import DetectorState
from ..text_cache import CachedText, TextCache
from .records import MAX_DIALOGUES, Dialogue, Turn

_LONGEST_TOOL: Final = 300 * SECOND
"""A call that has waited longer for its result may never get one."""
_MAX_LIKELY_OVER: Final = 2


def set_aside(state: DetectorState, earlier: Turn, turn: Turn) -> None:
    """Keep the conversations that are under way as a new turn begins."""
    if own := state.user_dialogue:
        own.turn = earlier
    known = (*state.interrupted, *state.dialogues) if turn.index else ()
    kept = [each for each in known if _is_under_way(each, turn.start)]
    # With structured output every request ends in a tool call, and keeping them all would swell the state.
    dropped = [id(each) for each in kept if _is_likely_over(each)][:-_MAX_LIKELY_OVER]
    state.interrupted = [each for each in kept if id(each) not in dropped][-MAX_DIALOGUES:]


def forget_restarted(state: DetectorState, turn: Turn) -> None:
    """A prompt that opens a conversation afresh must not be taken for an older one with the same text."""
    state.interrupted = [
        each for each in state.interrupted if each.prompt != turn.text or turn.start < _asked_at(each)
    ]


def forget(state: DetectorState, prompts: Collection[int] | None = None) -> None:
    """Drop the conversations with these prompts, or all of them."""
    state.interrupted = [
        each for each in state.interrupted if not (prompts is None or each.prompt in prompts)
    ]


def resume(state: DetectorState, prompt: int, origin: Origin) -> Dialogue | None:
    """Take back the conversation with this prompt, if it was set aside."""
    dialogue = next((each for each in state.interrupted if each.prompt == prompt), None)
    if dialogue is None or state.turn is None or origin.end < state.turn.start:
        return None
    if not _take_back(state, dialogue):
        return None
    turn, dialogue.turn = dialogue.turn, None
    if turn and turn.trace != short(origin.trace_id) and not state.turn.follows(origin):
        # Its calls share no trace, so the turns since then were side calls, and its own is current again.
        turn.has_side_calls, state.recent = True, [turn]
    return dialogue


def take_summarised(state: DetectorState, turn: Turn, texts: TextCache | None) -> Dialogue | None:
    """Take back the conversation that the current turn summarised, unless several fit equally well.

    `turn` is the one that goes on from the summary.
    """
    request = texts.read(state.recent[-1].key) if texts else CachedText()
    shown = "\n".join((*request.history, request.text))

    def fit(each: Dialogue) -> tuple[bool, bool]:
        task = texts.read(each.turn.key).text if texts and each.turn else ""
        has_task = each.prompt == turn.text or bool(task and task in shown)
        return has_task, each.instructions == turn.instructions

    best, *others = sorted(state.interrupted, key=fit, reverse=True)
    is_clear = not others or fit(others[0]) < fit(best)
    return best if is_clear and _take_back(state, best) else None


def is_side_call(state: DetectorState, current: Turn, turn: Turn, rule: LoopRule) -> bool:
    """Whether a prompt is one more side call, in a turn that is known to make them."""
    if not (current.has_side_calls and turn.index == 1 and (own := state.user_dialogue)):
        return False
    if state.stop:  # The user must be able to start afresh, so only a quick repeat is taken for one.
        repeats = state.finished is not None and state.finished.prompt == turn.text
        return repeats and _is_under_way(own, turn.start, rule.patience * SECOND)
    return _is_under_way(own, turn.start)


def _take_back(state: DetectorState, dialogue: Dialogue) -> bool:
    """Remove it from those set aside. False if a break has since cooled down, which resets every count."""
    state.interrupted = [each for each in state.interrupted if each is not dialogue]
    return not _asked_at(dialogue) < state.stop_until <= state.clock


def _is_likely_over(dialogue: Dialogue) -> bool:
    """Whether it was a user's turn that had not begun to repeat, and had never gone on beside another."""
    return bool(dialogue.turn and not (dialogue.turn.has_side_calls or dialogue.history.streak))


def _is_under_way(dialogue: Dialogue, now: int, longest: float = _LONGEST_TOOL) -> bool:
    """Whether its latest reply called a tool, and not long ago."""
    return bool(dialogue.requested and not dialogue.reply and now - _asked_at(dialogue) < longest)


def _asked_at(dialogue: Dialogue) -> int:
    """When it last asked for a tool."""
    return dialogue.requested[1] if dialogue.requested else 0
