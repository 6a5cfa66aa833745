"""Telling a new user turn from a repeated prompt and from a sub-agent's."""

from typing import Literal

from ...config.detectors import LoopRule
from ...decisions import LoopWarn
from ...events import TurnStart
from ..hashes import digest
from ..state import DetectorState
from .interruptions import forget_restarted, is_side_call, set_aside
from .records import MAX_DIALOGUES, Dialogue, Turn

_MAX_PROMPTS = 24

Place = Literal["new", "same", "earlier", "aside"]
"""`earlier` is a user turn that is reported after a later one. `aside` is a sub-agent's or an old prompt."""


def unseen_text(index: int) -> int:
    """A stand-in for the hash of a message whose text was not captured."""
    return (index + 1) << 32


def message_hash(event: TurnStart) -> int:
    """The hash of the user's message, which identifies a turn and its conversation."""
    return digest(event.text) or unseen_text(event.index)


def supply_text(state: DetectorState, turn: Turn) -> None:
    """Give a turn the text that the guard saw, where spans leave it out."""
    if (current := state.turn) and current.text and turn.index and current.index in (0, turn.index):
        turn.text = current.text


def place(state: DetectorState, turn: Turn, rule: LoopRule) -> Place:
    """Where a prompt belongs among the session's turns."""
    current = state.turn
    if current is None or turn.index == 0:
        return "new"
    if not (current.text or turn.opens):
        current.text = turn.text  # The turn was restored from the journal, which holds no text.
    if turn.instructions != current.instructions and passes_result_on(state, state.user_dialogue, turn):
        return "new"
    if turn.text == current.text:
        return "new" if turn.opens and _asks_again(current, turn) else "same"
    if _is_sub_agent(state, current, turn, rule):
        return "aside"
    seen = turn.text >> 32 in state.prompts
    if turn.start < current.start and turn.index <= current.index:
        return "aside" if seen else "earlier"
    if not turn.opens and (seen or any(each.prompt == turn.text for each in state.dialogues)):
        return "aside"
    return "new"


def passes_result_on(state: DetectorState, dialogue: Dialogue | None, turn: Turn) -> bool:
    """Whether a group chat gives the result of one agent's tool call to the next agent, as its message.

    That agent has other instructions, and the message comes straight after one that it has had before.
    """
    if not (dialogue and dialogue.requested and turn.opens and turn.instructions != dialogue.instructions):
        return False
    has_no_result = 0 < dialogue.waiting == len(dialogue.calls) and not dialogue.reply
    if not has_no_result or turn.start < dialogue.requested[1] or _may_be_task(state, turn):
        return False
    return turn.context in (*state.prompts, *(each.prompt >> 32 for each in state.interrupted))


def _may_be_task(state: DetectorState, turn: Turn) -> bool:
    """Whether a prompt is the user's message and one more, as a sub-agent of the running tool may be given.

    A group chat begins alike, but shows itself when its next turn comes with no answer before it.
    """
    *earlier, current = state.recent
    follows_answer = not earlier or earlier[-1].answered is not None
    return follows_answer and turn.trace == current.trace != 0 and turn.context == current.text >> 32


def _asks_again(current: Turn, turn: Turn) -> bool:
    """Whether a prompt with the current turn's text is a new message from the user."""
    # With no reply in between, it is a retry or the span of a checked call, unless the conversation grew.
    if current.progress is None or turn.start < current.progress:
        return turn.index > current.index > 0
    if not turn.trace or turn.trace != current.trace:
        return current.index > 0 or current.answered is not None
    # A sliding window keeps the number of messages the same, so only the message before shows a change.
    moved = turn.context != current.context or (turn.echoes and turn.context == current.answer)
    return current.index > 0 and (turn.index != current.index or (current.answered is not None and moved))


def _is_sub_agent(state: DetectorState, current: Turn, turn: Turn, rule: LoopRule) -> bool:
    """Whether a prompt with another text is one that the current turn's own work has made."""
    other_agent = turn.instructions != current.instructions and current.index > 0
    if not (other_agent or turn.index == 1):
        return False
    if is_side_call(state, current, turn, rule):
        return True
    pending = any(each.waiting for each in state.dialogues)
    if turn.trace and turn.trace == current.trace:
        return (other_agent or pending) if turn.index == 1 else (pending and not state.stop)
    # In another trace no single sign is enough. A stopped run's last tool call stays pending for ever, and
    # a system prompt that holds the time of day looks like another agent's.
    return turn.index == 1 and other_agent and pending and not state.stop


def count_turn(state: DetectorState, turn: Turn) -> None:
    """Count a user's message, and remember that it was seen."""
    state.turns += 1
    state.prompts = [*state.prompts[1 - _MAX_PROMPTS :], turn.text >> 32]


def count_instructions(state: DetectorState, instructions: int) -> None:
    """Count a system prompt, unless it was seen lately."""
    if instructions not in state.instructions:
        state.system_prompts += 1
        state.instructions = [*state.instructions[1 - MAX_DIALOGUES :], instructions]


def begin(state: DetectorState, turn: Turn, dialogue: Dialogue | None, kept: int) -> None:
    """Start a turn, which may carry on a `dialogue`. Unless it is a nudge, it ends every active decision."""
    count_turn(state, turn)
    if earlier := state.turn:
        turn.interrupts = earlier.answered is None and earlier.progress is not None
        if not dialogue:
            set_aside(state, earlier, turn)
        if state.interrupted:
            forget_restarted(state, turn)
        state.dialogues = [dialogue] if dialogue else []
        if turn.nudge:
            state.advice = {kind: held for kind, held in state.advice.items() if kind == LoopWarn.kind}
        else:
            state.stop, state.advice, state.agents, state.finished = None, {}, {}, None
            state.model.errors = state.handoffs = 0
        if not earlier.failure:
            # Only a run of failures is looked at further back than one turn.
            state.recent = [earlier]
    elif state.stop is None or state.stop.time <= turn.start:
        state.stop, state.agents, state.model.errors = None, {}, 0
    state.recent = [*state.recent[1 - kept :], turn]


def enter_dialogue(state: DetectorState, turn: Turn, parent: int) -> bool:
    """Make the prompt's conversation the current one. True if none had this prompt."""
    known = _latest_dialogue(state, turn.text)
    if known and not (turn.opens and _starts_over(state, known)):
        to_front(state, known)
        return False
    if turn.opens and state.interrupted:
        forget_restarted(state, turn)
    dialogue = Dialogue(turn.text, turn.index, turn.instructions, parent, known and known.blocked)
    if (
        known
        and parent != known.parent
        and known.requested
        and known.requested[1] <= turn.start
        and known.waiting
    ):
        # It began under another span while a call with the same task was running: a sub-agent of that call.
        dialogue.depth = known.depth + 1 if known.hands_down else 1
    add_dialogue(state, dialogue)
    return known is None


def return_to(state: DetectorState, prompt: int) -> None:
    """Make current the conversation that a reply belongs to. Others may have been heard from meanwhile."""
    if state.dialogues and state.dialogues[-1].prompt not in (0, prompt):
        to_front(state, _latest_dialogue(state, prompt) or add_dialogue(state, Dialogue(prompt)))


def note_failed_attempt(state: DetectorState, prompt: int, start: int) -> None:
    """A call of this conversation got no reply, and may be retried or sent to another model."""
    if (dialogue := _latest_dialogue(state, prompt)) and start >= dialogue.history.until > 0:
        dialogue.failed_from = dialogue.failed_from or start


def skip_failed_attempts(dialogue: Dialogue, until: int) -> None:
    """Leave the time spent on failed model calls out of the agent's waiting, which would excuse a loop."""
    history = dialogue.history
    history.until += max(until - max(dialogue.failed_from, history.until), 0)
    dialogue.failed_from = 0


def _latest_dialogue(state: DetectorState, prompt: int) -> Dialogue | None:
    return next((each for each in reversed(state.dialogues) if each.prompt == prompt), None)


def _starts_over(state: DetectorState, dialogue: Dialogue) -> bool:
    """Whether a prompt with a known text begins a second conversation, as parallel workers' prompts do."""
    turn = state.turn
    finished = turn is None or turn.text != dialogue.prompt or turn.answered is not None
    return bool(dialogue.calls) and (finished or (dialogue.waiting > 0 and not (turn and turn.nudge)))


def add_dialogue(state: DetectorState, dialogue: Dialogue) -> Dialogue:
    """Add a conversation. Past the limit the oldest goes, and a sub-agent's before the user's."""
    dialogues, turn = state.dialogues, state.turn
    if len(dialogues) >= MAX_DIALOGUES:
        oldest = next((at for at, old in enumerate(dialogues) if not turn or old.prompt != turn.text), 0)
        del dialogues[oldest]
    dialogues.append(dialogue)
    return dialogue


def to_front(state: DetectorState, dialogue: Dialogue) -> None:
    """Mark a conversation as the one heard from last."""
    if state.dialogues[-1] is not dialogue:
        state.dialogues = [*(other for other in state.dialogues if other is not dialogue), dialogue]
