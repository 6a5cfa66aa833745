"""Taking in the user message that a prompt ends in."""

from ..config import Config
from ..cues import HISTORY
from ..decisions import GuardrailBlock
from ..events import TurnStart
from ..text.words import excerpt
from . import turns
from .answers import drop_answer
from .correction import moves_on, objects
from .feedback import Feedback
from .fingerprints import digest, short
from .guardrail import Guardrail
from .origin import Origin
from .state import DetectorState, Turn
from .tasks import task_of
from .text_cache import TextCache


class Prompts:
    def __init__(self, config: Config, guardrail: Guardrail, feedback: Feedback, notes: TextCache) -> None:
        self._max_chars, self._kept = config.content.max_chars, config.detectors.failure.turns
        self._guardrail, self._feedback, self._notes = guardrail, feedback, notes

    def take(
        self, conduct: DetectorState, event: TurnStart, origin: Origin, *, alone: bool
    ) -> GuardrailBlock | None:
        """Find the prompt's turn and lane. Returns the block of a message that is new and has a keyword."""
        text = digest(event.text) or turns.unseen_text(event.index)
        if not event.opens and event.index and self._goes_on(conduct, text):
            return None
        context = short(event.history[-1]) if event.history else 0
        trace, instructions = short(origin.trace_id), short(event.instructions)
        turn = Turn(0, text, event.index, trace, origin.start, context, instructions, event.opens)
        if not (event.text or origin.asking):
            turns.supply_text(conduct, turn)
        # A log record that comes by itself may be any old message of the history.
        stray = alone and origin.span_id and origin.cost is None and not origin.asking and event.index
        if stray and turn.text >> 32 in conduct.prompts:
            turn.opens = False

        where = turns.place(conduct, turn)
        if where == "same":
            current = conduct.recent[-1]
            if not current.index:
                current.index, current.instructions, current.context = turn.index, instructions, context
            current.trace = current.trace or trace
            if event.text and current.key not in self._notes:
                self._note(current, event)
        elif where == "new":
            self._begin(conduct, turn, event, origin)
        elif where == "earlier":
            turns.remember(conduct, turn)
        if instructions:
            turns.note_instructions(conduct, instructions)
        if not stray:
            drop_answer(conduct, origin.start)
        unseen = turns.enter_lane(conduct, turn.text, opens=turn.opens)
        return self._guardrail.judge(event.text, "input") if unseen else None

    def _goes_on(self, conduct: DetectorState, text: int) -> bool:
        """Most prompts only carry on the user's unanswered turn, and change nothing."""
        if not (conduct.recent and conduct.lanes):
            return False
        turn = conduct.recent[-1]
        unanswered = turn.answered is None and turn.index > 0
        return turn.text == text == conduct.lanes[-1].prompt and unanswered and turn.key in self._notes

    def _begin(self, conduct: DetectorState, turn: Turn, event: TurnStart, origin: Origin) -> None:
        earlier = conduct.turn
        turn.subject = turn.key = digest(f"{origin.session} {conduct.turns} {turn.start} {turn.text}")
        turn.task = task_of(event.text)
        if earlier or event.history or not origin.named:
            turn.objects = objects(event.text)
            turn.moves_on = moves_on(event.text)
        self._note(turn, event, earlier)
        turns.begin(conduct, turn, self._kept)
        conduct.tokens = 0
        if earlier is None and turn.objects and len(event.history) > 1:
            # Where each turn is a session to itself, only the prompt tells what is being corrected.
            asked = next((text for text in event.history[-2::-2] if not objects(text)), event.history[-2])
            earlier = Turn(0, 0, 0, 0, 0, task=task_of(asked), subject=digest(asked))
            self._notes.prompt(earlier.subject, asked[: self._max_chars])
        if earlier:
            self._feedback.implicit(conduct, earlier, turn)

    def _note(self, turn: Turn, event: TurnStart, earlier: Turn | None = None) -> None:
        history, most = event.history, self._max_chars
        if earlier and not event.index and not history:
            before = self._notes.read(earlier.key)
            history = [*before.history, *filter(None, (before.text, before.answer))][-HISTORY:]
        self._notes.prompt(
            turn.key, excerpt(event.text, most), [text[:most] for text in history], event.instructions[:most]
        )
