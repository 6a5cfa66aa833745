"""Taking in a reply that calls no tool, and judging it for blocked words, drift and confidence."""

from collections.abc import Sequence

from ...config import Config
from ...decisions import GuardrailBlock, LoopWarn, LowConfidenceSpans, ScopeDriftWarn
from ...events import Token
from ...updates import Measure, Update
from ..confidence import confidence
from ..decider import Decider, Raised
from ..drift.score import scope_drift
from ..guardrail import Guardrail
from ..hashes import digest, short
from ..loops.exchanges import Exchange, find_command
from ..origin import Origin
from ..state import DetectorState
from ..text_cache import TextCache
from .records import Dialogue, TextReply

_OF_AN_ANSWER = (GuardrailBlock.kind, ScopeDriftWarn.kind, LowConfidenceSpans.kind)
_SUMMARY_PIECE = 48


class AnswerTracker:
    """Follows final answers, the user's own and those of sub-agents."""

    def __init__(self, config: Config, guardrail: Guardrail, decider: Decider, texts: TextCache) -> None:
        self._rules, self._max_chars = config.detectors, config.content.max_chars
        self._guardrail, self._decider, self._texts = guardrail, decider, texts

    def keep_tokens(self, state: DetectorState, tokens: Sequence[Token], origin: Origin) -> None:
        """Hold the tokens of an answer that is reported piece by piece."""
        self._texts.keep_tokens(_tokens_key(origin), state.tokens, tokens)
        state.tokens += len(tokens)

    def take(
        self,
        state: DetectorState,
        text: str,
        tokens: Sequence[Token],
        origin: Origin,
        updates: list[Update],
        raised: Raised,
    ) -> None:
        """Take an answer, which is empty if the model wrote nothing or its text was not captured."""
        turn, hashed = state.turn, short(text)
        if turn and turn.answer == (hashed or 1):
            return  # An agent's span, or the guard's settlement, repeats the answer.
        state.replies += 1
        drop_answer(state, origin.end)
        self._decider.activate(state, self._guardrail.judge(text, "output"), origin, raised)
        if state.tokens:
            tokens = [*self._texts.read(_tokens_key(origin)).tokens[: state.tokens], *tokens]
            state.tokens = 0
        if state.dialogues:
            self._keep_reply(state, state.dialogues[-1], text, hashed, origin, raised)
        if not state.in_user_turn:
            state.finished = state.dialogues.pop()
            return
        self._judge(state, text, tokens, origin, updates, raised)
        if turn and origin.end >= turn.start:
            turn.answered, turn.answer = origin.end, hashed or 1
            turn.progress = origin.end if turn.progress is None else turn.progress
            turn.failure = "" if turn.failure == "model" else turn.failure
            if state.advice and not (
                turn.nudge or (state.dialogues and not state.dialogues[-1].history.tool)
            ):
                state.advice.pop(LoopWarn.kind, None)
            if turn.failure:
                self._decider.after_setback(state, origin, raised)

    def _keep_reply(
        self, state: DetectorState, dialogue: Dialogue, text: str, hashed: int, origin: Origin, raised: Raised
    ) -> None:
        """Keep the reply, to be judged for a loop together with the message that follows it."""
        turn, before = state.turn, dialogue.reply
        command = short(find_command(text))
        reply = dialogue.reply = TextReply(hashed, command, origin.start, origin.end, False, len(text))
        if turn is None:
            return
        if dialogue.prompt == turn.text:
            reply.summary = turn.interrupts
        else:
            idle = turn.answered is None and not any(each.waiting for each in state.dialogues)
            reply.summary = idle and not dialogue.calls
        if reply.summary and len(text) >= _SUMMARY_PIECE // 2:
            start = max(0, (len(text) - _SUMMARY_PIECE) // 2)
            self._texts.keep_summary(turn.key, text[start : start + _SUMMARY_PIECE])
        if before and before.end <= origin.start and not before.command and self._texts.read(turn.key).text:
            self._add_unprompted(state, dialogue, reply, origin, raised)

    def _add_unprompted(
        self, state: DetectorState, dialogue: Dialogue, reply: TextReply, origin: Origin, raised: Raised
    ) -> None:
        """Count a reply that follows another with no user message between them."""
        usage = origin.cost.usage if origin.cost else None
        grew = usage is not None and usage.input_tokens > dialogue.prompt_tokens > 0
        # Sampling one prompt many times is no loop, unless the replies are empty.
        call = reply.text if grew else 0
        exchange = Exchange("", call, reply.start, reply.start, 0, fingerprint=call if reply.text else 1)
        exchange.empty = not reply.text
        dialogue.history.add(exchange, self._rules.loop)
        dialogue.history.until = reply.end
        self._decider.after_round(state, dialogue.history, origin, raised)

    def _judge(
        self,
        state: DetectorState,
        text: str,
        tokens: Sequence[Token],
        origin: Origin,
        updates: list[Update],
        raised: Raised,
    ) -> None:
        state.confidence, state.coverage, state.drift = None, 0.0, None
        if tokens:
            sureness, guesses = confidence(tokens, self._rules.confidence)
            state.confidence, state.coverage = sureness.value, sureness.coverage
            self._decider.activate(state, guesses, origin, raised)
        turn = state.turn
        if text and turn and self._rules.drift.enabled and (asked := self._texts.read(turn.key)).text:
            text = text[: self._max_chars]
            state.drift, drifted = scope_drift(
                asked.text,
                asked.history,
                text,
                self._rules.drift,
                instructions=asked.instructions,
                grounding=asked.latest_grounding(),
            )
            self._decider.activate(state, drifted, origin, raised)
            if turn.index == 0:
                self._texts.keep_answer(turn.key, text)
        if state.confidence is not None:
            updates.append(Measure("confidence", state.confidence, origin.service))
        if state.drift is not None:
            updates.append(Measure("drift", state.drift, origin.service))


def drop_answer(state: DetectorState, time: int) -> None:
    """End the decisions about an answer that was given before `time`."""
    if (turn := state.turn) and turn.answered is not None and turn.answered <= time:
        turn.answer = 0
    for kind in _OF_AN_ANSWER if state.advice else ():
        if (decision := state.advice.get(kind)) and decision.time <= time:
            del state.advice[kind]


def _tokens_key(origin: Origin) -> int:
    return digest(f"tokens of {origin.session}")
