"""Telling a new user turn from a repeated prompt and from a sub-agent's."""

from typing import Literal

from .state import DetectorState, Lane, Turn

_LANES = 8
_PROMPTS = 12

Place = Literal["new", "same", "earlier", "aside"]
"""`earlier` is a user turn that is reported after a later one; `aside` is no new user turn at all."""


def unseen_text(index: int) -> int:
    """What stands for the hash of a message whose text was not captured."""
    return (index + 1) << 32


def supply_text(conduct: DetectorState, turn: Turn) -> None:
    """The guard sees a message's text even where spans leave it out."""
    if (current := conduct.turn) and turn.index and current.index in (0, turn.index):
        turn.text = current.text


def place(conduct: DetectorState, turn: Turn) -> Place:
    """Where a prompt belongs among the session's turns."""
    current = conduct.turn
    if current is None or turn.index == 0:
        return "new"
    if not (current.text or turn.opens):
        current.text = turn.text  # The turn was restored from the journal, which holds no text.
    if turn.text == current.text:
        return "new" if turn.opens and _asks_again(current, turn) else "same"
    if _is_sub_agent(conduct, current, turn):
        return "aside"
    seen = turn.text >> 32 in conduct.prompts
    if turn.start < current.start and turn.index <= current.index:
        return "aside" if seen else "earlier"
    if not turn.opens and (seen or any(lane.prompt == turn.text for lane in conduct.lanes)):
        return "aside"
    return "new"


def _asks_again(current: Turn, turn: Turn) -> bool:
    # Without a reply in between, it is a retry, or the span of a call that `check` reported.
    if current.progress is None or turn.start < current.progress:
        return turn.index > current.index > 0
    if not turn.trace or turn.trace != current.trace:
        return current.index > 0 or current.answered is not None
    slid = current.answered is not None and turn.context != current.context
    return current.index > 0 and (turn.index != current.index or slid)


def _is_sub_agent(conduct: DetectorState, current: Turn, turn: Turn) -> bool:
    other_agent = turn.instructions != current.instructions and current.index > 0
    pending = any(lane.pending for lane in conduct.lanes)
    if turn.trace and turn.trace == current.trace:
        return (other_agent or pending) if turn.index == 1 else (other_agent and pending and not conduct.stop)
    # A break leaves a call pending for good, and some system prompts hold the time of day.
    return turn.index == 1 and other_agent and pending and not conduct.stop


def remember(conduct: DetectorState, turn: Turn) -> None:
    conduct.turns += 1
    conduct.count("user")
    conduct.prompts = [*conduct.prompts[1 - _PROMPTS :], turn.text >> 32]


def note_instructions(conduct: DetectorState, instructions: int) -> None:
    if instructions not in conduct.instructions:
        conduct.count("system")
        conduct.instructions = [*conduct.instructions[1 - _LANES :], instructions]


def begin(conduct: DetectorState, turn: Turn, kept: int) -> None:
    """Start a turn. Whatever stood against the one before ends here."""
    remember(conduct, turn)
    if earlier := conduct.turn:
        conduct.stop, conduct.advice, conduct.model_errors = None, {}, 0
        conduct.lanes, conduct.agents = [], {}
        if not earlier.failure:
            # Only a run of failures is looked at further back than one turn.
            conduct.recent = [earlier]
    elif conduct.stop is None or conduct.stop.time <= turn.start:
        conduct.stop, conduct.agents, conduct.model_errors = None, {}, 0
    conduct.recent = [*conduct.recent[1 - kept :], turn]


def enter_lane(conduct: DetectorState, prompt: int, *, opens: bool) -> bool:
    """Make the prompt's conversation the current one. True if no lane had this prompt."""
    lanes = conduct.lanes
    if lanes and lanes[-1].prompt == prompt and not opens:
        return False
    known = next((lane for lane in reversed(lanes) if lane.prompt == prompt), None)
    if known is None or (opens and _starts_over(conduct, known)):
        add_lane(conduct, Lane(prompt, known and known.blocked))
    else:
        to_front(conduct, known)
    return known is None


def _starts_over(conduct: DetectorState, lane: Lane) -> bool:
    """Whether a prompt that opens is another conversation on the same text, as in a fan-out."""
    turn = conduct.turn
    finished = turn is None or turn.text != lane.prompt or turn.answered is not None
    return bool(lane.asks) and (finished or lane.pending)


def add_lane(conduct: DetectorState, lane: Lane) -> Lane:
    lanes, turn = conduct.lanes, conduct.turn
    if len(lanes) >= _LANES:
        del lanes[next((at for at, old in enumerate(lanes) if not turn or old.prompt != turn.text), 0)]
    lanes.append(lane)
    return lane


def to_front(conduct: DetectorState, lane: Lane) -> None:
    if conduct.lanes[-1] is not lane:
        conduct.lanes = [*(other for other in conduct.lanes if other is not lane), lane]
