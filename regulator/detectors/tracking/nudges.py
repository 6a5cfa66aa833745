"""Telling a user who speaks from a program that carries a conversation on in the user's role.

A harness nudges, asks for a summary, or sends back a command's output, and one agent's reply is another's
message. The reply and the message that follows it are an exchange, like a tool call and its result.
"""

import re

from msgspec.structs import replace

from ...config.detectors import LoopRule
from ...events import TurnStart
from ..loops.exchanges import Exchange, find_command
from ..loops.history import RoundHistory
from ..loops.repeat_clues import is_plain_sentence
from ..state import DetectorState
from ..text_cache import CachedText, TextCache
from .interruptions import take_summarised
from .records import Dialogue, TextReply, Turn
from .requests import follows_finished_request, follows_pause, is_asked_again
from .turns import passes_result_on, unseen_text

_LABELS = re.compile(r"(?:call id:.*\n)?\s*(?:observation|output|result)\w*:\s*|call id:.*\n", re.IGNORECASE)
_NUMBER = re.compile(r"\d(?<!\w\d)\d*\b")
"""A word of digits. A pattern that begins with the word's boundary takes several times as long to find."""
_LONGEST_NUDGE, _MOST_NEW_DIGITS = 2000, 4


def carry_on(
    state: DetectorState,
    dialogue: Dialogue | None,
    turn: Turn,
    event: TurnStart | None,
    rule: LoopRule,
    texts: TextCache | None = None,
) -> Dialogue | None:
    """The conversation that a new message carries on, or None if it starts afresh. Sets `turn.nudge`.

    `event` is None where only hashes are left. `texts` is given where `dialogue` is the current turn's.
    """
    if dialogue is None or not turn.index or turn.text == unseen_text(turn.index) or turn.media:
        return None
    reply, history = dialogue.reply, dialogue.history
    if follows_finished_request(state, dialogue, turn, event) or is_asked_again(state, reply, turn, rule):
        return None
    if reply and reply.command and (skips_code(event) if event else turn.skips_code):
        reply = replace(reply, command=0)  # Nothing ran the code, so it is only a part of what was said.
    earlier = texts.read(state.recent[-1].key) if texts else CachedText()
    if event and passes_result_on(state, dialogue, turn) and not follows_pause(state, turn, rule):
        reply = TextReply(0, dialogue.calls[0].call, *(dialogue.requested or (0, 0)))
    seen = turn.text >> 32 in state.prompts
    seen = seen or bool(event and not reply and dialogue.calls and _counts_steps(earlier.text, event.text))
    quotes_summary = event and earlier.summary and earlier.summary in event.text + event.instructions
    if turn.index <= dialogue.index and (quotes_summary or (seen and reply and reply.summary)):
        # The conversation was compacted. A summary is no progress, so the count of repeats goes on.
        written_apart = state.interrupted and not dialogue.calls
        if written_apart and (summarised := take_summarised(state, turn, texts)):
            history = dialogue.history = summarised.history
        turn.nudge, history.instructions = True, []
    elif _is_next_message(dialogue, reply, turn) and (
        (reply and reply.command) or not follows_pause(state, turn, rule)  # A command may be slow to run.
    ):
        if reply and not (seen or reply.command or (reply.text or 1) in history.calls):
            history = RoundHistory()  # Both the reply and the message are new.
        if reply:
            _add_exchange(history, reply, turn, event, rule)
        turn.nudge = seen or bool(reply and history.streak)
        if event and history.streak:
            history.see_instructions(event.instructions)
        if not turn.nudge:
            return Dialogue(turn.text, turn.index, turn.instructions, history=history) if reply else None
    else:
        return None
    dialogue.prompt, dialogue.index, dialogue.instructions = turn.text, turn.index, turn.instructions
    dialogue.reply, dialogue.blocked, dialogue.earlier = None, None, 0
    return dialogue


def skips_code(event: TurnStart) -> bool:
    """Whether a Markdown code block was followed by plain words, and not by its output."""
    return bool(event.history) and "```" in event.history[-1] and is_plain_sentence(event.text)


def _counts_steps(earlier: str, text: str) -> bool:
    """Whether a message only counts down the steps, as a harness's "Step 3, 7 left" does."""
    if len(text) > _LONGEST_NUDGE or abs(len(text) - len(earlier)) > _MOST_NEW_DIGITS:
        return False
    pairs = zip(_NUMBER.findall(earlier), _NUMBER.findall(text), strict=False)
    changes = {int(new) - int(old) for old, new in pairs}
    return -1 in changes <= {-1, 0, 1} and _NUMBER.sub("", earlier) == _NUMBER.sub("", text)


def _is_next_message(dialogue: Dialogue, reply: TextReply | None, turn: Turn) -> bool:
    """Whether the prompt is the conversation with this one message added, and not a separate one."""
    if reply:
        if turn.start < reply.end:
            return False
        if turn.text >> 32 == reply.text or (turn.echoes and turn.context == reply.text):
            return True
        if turn.instructions != dialogue.instructions and turn.index > 1:
            return True  # In a group chat, each agent counts the others' messages as the user's.
    return turn.index == dialogue.index + 1


def _add_exchange(
    history: RoundHistory, reply: TextReply, turn: Turn, event: TurnStart | None, rule: LoopRule
) -> None:
    if event and reply.command:
        code = find_command(event.history[-1]) if event.history else None
        add_output(history, reply, code, event.text, turn.start, rule)
        return
    call = reply.command or reply.text or 1
    exchange = Exchange("", call, turn.start, turn.start, reply.end - reply.start)
    message = event.text if event else f"#{turn.text:x}"
    # A harness may number its nudges. After a reply with text the numbers stay, as they may count pages.
    history.read(exchange, None, message if reply.text else _NUMBER.sub("", message), False, False)
    exchange.empty = not reply.text  # A nudge that says "nothing found" is not a tool that found nothing.
    history.add(exchange, rule)


def add_output(
    history: RoundHistory, reply: TextReply, code: str | None, output: str, time: int, rule: LoopRule
) -> None:
    """Add the code in a reply, and the output that came back at `time`, as a tool call with its result."""
    exchange = Exchange("", reply.command, time, time, reply.end - reply.start)
    history.read(
        exchange, code, output[label.end() :] if (label := _LABELS.match(output)) else output, False, False
    )
    history.add(exchange, rule)
