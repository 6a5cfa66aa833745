"""Telling a caller's next request from a retry, or from one more step of the same run.

A user, a scheduler or a test may send the same message many times, and each time get a proper answer. That
is no loop. Messages in one trace belong to one run, unless a person seems to have sent them.
"""

from ...config.detectors import LoopRule
from ...events import SECOND, TurnStart
from ..hashes import short
from ..origin import Origin
from ..state import DetectorState
from ..text_cache import TextCache
from .records import Dialogue, TextReply, Turn


def is_in_request(state: DetectorState, turn: Turn, event: TurnStart, origin: Origin) -> bool:
    """Whether a span or a graph's run lies around the call, or its message repeats a request's.

    A conversation's first message is always a request, while a harness's nudge differs from the task.
    """
    earlier = state.turn
    after_request = earlier and not earlier.nudge and (earlier.in_request or not earlier.context)
    if earlier and after_request and earlier.text == turn.text and earlier.index < turn.index:
        return True
    if origin.asking:
        return bool(event.run or (origin.span_id and not event.own_trace))
    return bool(origin.parent_id or (origin.span_id and origin.cost is None))  # A log record has no parent.


def follows_finished_request(
    state: DetectorState, dialogue: Dialogue, turn: Turn, event: TurnStart | None
) -> bool:
    """Whether the last turn was a request that came to a proper end, and this message begins another."""
    earlier, reply = state.turn, dialogue.reply
    if earlier is None or _shares_trace(state, turn):
        return False
    if reply is None:
        # A request may end in a tool call, as it does for structured output.
        return turn.in_request and not (state.stop or state.model.errors)
    if not reply.text or _passes_reply_on(dialogue, reply, turn, event):
        return False
    # Where each call is a trace, a caller who polls through a tool still differs from a harness's nudge.
    used_tools = dialogue.requested is not None and dialogue.requested[1] >= earlier.start
    return turn.in_request or used_tools


def is_asked_again(state: DetectorState, reply: TextReply | None, turn: Turn, rule: LoopRule) -> bool:
    """Whether a question that was answered comes again, later than a harness would send it.

    All the messages on a WebSocket share one trace, so this holds within a trace too.
    """
    earlier = state.turn
    if not (earlier and reply and reply.text and not reply.command and earlier.text == turn.text):
        return False
    return turn.start - reply.end >= rule.patience * SECOND / 5


def follows_pause(state: DetectorState, turn: Turn, rule: LoopRule) -> bool:
    """Whether the message came in another trace, and later than a program would send it."""
    return turn.start - state.latest >= rule.patience * SECOND and not _shares_trace(state, turn)


def retries_stopped_turn(
    state: DetectorState, turn: Turn, text: str, texts: TextCache, rule: LoopRule
) -> bool:
    """Whether the message that began a stopped turn is sent again at once, as by a retry or a fallback."""
    stopped = state.turn
    if not (state.stop and stopped and stopped.answered is None and turn.index) or turn.media:
        return False
    is_same = (turn.text, turn.index) == (stopped.text, stopped.index)
    is_same = is_same or (turn.text != stopped.text and _adds_nothing(text, texts.read(stopped.key).text))
    return is_same and not follows_pause(state, turn, rule)


def _adds_nothing(text: str, earlier: str) -> bool:
    """For Claude, libraries join the user's consecutive messages, so one message has several forms."""
    lines, known = text.splitlines(), earlier.splitlines()
    return bool(lines) and lines[-1:] == known[-1:] and set(lines) <= set(known)


def _shares_trace(state: DetectorState, turn: Turn) -> bool:
    return bool(turn.trace and state.recent and turn.trace == state.recent[-1].trace)


def _passes_reply_on(dialogue: Dialogue, reply: TextReply, turn: Turn, event: TurnStart | None) -> bool:
    """Whether the message hands the reply to another agent, perhaps after the speaker's name."""
    ending = short(event.text[-reply.length :]) if event else turn.text >> 32
    other_agent = turn.instructions != dialogue.instructions or turn.context != reply.text
    return ending == reply.text and other_agent
