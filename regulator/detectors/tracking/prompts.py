"""Taking in the user message that a prompt ends in."""

from ...config import Config
from ...events import TurnStart
from ...message_cues import HISTORY
from ...text.words import excerpt
from ..corrections.feedback import FeedbackTracker
from ..corrections.implicit import moves_on, objects
from ..decider import Decider, Raised
from ..guardrail import Guardrail
from ..hashes import digest, short
from ..origin import Origin
from ..state import DetectorState
from ..tasks import Task
from ..text_cache import TextCache
from . import interruptions, turns
from .answers import drop_answer
from .nudges import carry_on, skips_code
from .records import Dialogue, Turn
from .requests import is_in_request, retries_stopped_turn


class PromptTracker:
    """Finds each prompt's turn and conversation."""

    def __init__(
        self,
        config: Config,
        guardrail: Guardrail,
        feedback: FeedbackTracker,
        decider: Decider,
        texts: TextCache,
    ) -> None:
        self._max_chars, self._rules = config.content.max_chars, config.detectors
        self._guardrail, self._feedback, self._decider, self._texts = guardrail, feedback, decider, texts

    def take(
        self, state: DetectorState, event: TurnStart, origin: Origin, alone: bool, raised: Raised
    ) -> None:
        """Take a prompt's latest message. It is `alone` if no other event came with it."""
        text = turns.message_hash(event)
        if state.interrupted and not event.opens:
            self.resume(state, text, origin, raised)
        if not event.opens and event.index and state.recent and state.dialogues:
            # Most prompts only carry on the user's unanswered turn.
            turn, dialogue = state.recent[-1], state.dialogues[-1]
            unanswered = turn.answered is None and turn.index
            if turn.text == text == dialogue.prompt and unanswered and turn.key in self._texts.entries:
                if dialogue.history.streak:
                    self._look_for_change(state, dialogue, event)
                return
        self._place(state, text, event, origin, alone, raised)

    def resume(self, state: DetectorState, prompt: int, origin: Origin, raised: Raised) -> None:
        """Go on with a conversation that was set aside, and restore any decision that its loop had raised."""
        if dialogue := interruptions.resume(state, prompt, origin):
            turns.add_dialogue(state, dialogue)
            self._decider.after_round(state, dialogue.history, origin, raised)

    def _place(
        self, state: DetectorState, text: int, event: TurnStart, origin: Origin, alone: bool, raised: Raised
    ) -> None:
        history = event.history
        context, instructions = short(history[-1]) if history else 0, short(event.instructions)
        trace = short(event.run or origin.trace_id)
        turn = Turn(0, text, event.index, trace, origin.start, context, instructions, event.opens)
        turn.echoes, turn.media = len(history) > 2 and history[-1] == history[-3], event.media
        if not (event.text or origin.asking):
            turns.supply_text(state, turn)
        turn.in_request = is_in_request(state, turn, event, origin)
        # A log record that comes by itself may be any old message of the history.
        stray = alone and origin.span_id and origin.cost is None and not origin.asking and event.index
        if stray and turn.text >> 32 in state.prompts:
            turn.opens = False

        rule = self._rules.loop
        where, carried = turns.place(state, turn, rule), None
        # A call that will be refused neither ends a break nor makes it last longer.
        stopped = state.stop is not None and origin.asking
        if stopped and where == "new" and retries_stopped_turn(state, turn, event.text, self._texts, rule):
            where = "same"
        if where == "new" or (where == "aside" and turn.opens and self._resumes(state, event)):
            carried = self._begin(state, turn, event, origin)
        elif where == "same":
            self._complete(state.recent[-1], turn, event)
        elif where == "earlier":
            turns.count_turn(state, turn)
        elif turn.opens and (carried := carry_on(state, state.finished, turn, event, rule)):
            state.finished = None
            turns.add_dialogue(state, carried)
        if instructions:
            turns.count_instructions(state, instructions)
        if not stray:
            drop_answer(state, origin.start)

        unseen = bool(carried) or turns.enter_dialogue(state, turn, short(origin.parent_id))
        dialogue = state.dialogues[-1]
        if carried:
            if not (stopped and state.stop):
                self._decider.after_round(state, dialogue.history, origin, raised)
        elif dialogue.history.streak and not stray:
            self._look_for_change(state, dialogue, event)
        dialogue.index = dialogue.index or turn.index
        if unseen and (blocked := self._guardrail.judge(event.text, "input")):
            self._decider.block(dialogue, blocked, origin, raised)

    def _resumes(self, state: DetectorState, event: TurnStart) -> bool:
        """Whether what looks like another agent's system prompt is the old one with a summary in it."""
        summary = self._texts.read(state.recent[-1].key).summary
        return bool(summary) and summary in event.instructions and state.recent[-1].answered is not None

    def _look_for_change(self, state: DetectorState, dialogue: Dialogue, event: TurnStart) -> None:
        """While calls repeat, see whether the rest of the prompt shows the agent anything new."""
        messages = "\n".join(event.history)
        summary = self._texts.read(state.recent[-1].key).summary if state.recent else ""
        if summary and (summary in messages or summary in event.instructions):
            dialogue.earlier, dialogue.history.instructions = 0, []
        earlier, dialogue.earlier = dialogue.earlier, short(messages) or 1
        if earlier not in (0, dialogue.earlier) or (event.media and event.opens):
            dialogue.history.see_change()
        dialogue.history.see_instructions(event.instructions)

    def _complete(self, current: Turn, turn: Turn, event: TurnStart) -> None:
        """Add what a later report knows of the current turn."""
        if not current.index:
            current.index, current.instructions, current.context = turn.index, turn.instructions, turn.context
        current.trace = current.trace or turn.trace
        if event.text and current.key not in self._texts.entries:
            current.key = current.key or digest(f"{turn.trace} {turn.start} {turn.text}")
            self._keep_text(current, event)

    def _begin(self, state: DetectorState, turn: Turn, event: TurnStart, origin: Origin) -> Dialogue | None:
        earlier, carried = state.turn, None
        turn.subject = turn.key = digest(f"{origin.session} {state.turns} {turn.start} {turn.text}")
        turn.task, turn.skips_code = Task(event.text), not origin.named and skips_code(event)
        if earlier:
            carried = carry_on(state, state.user_dialogue, turn, event, self._rules.loop, self._texts)
        if earlier or event.history or not origin.named:
            turn.objects = objects(event.text)
            # Only a message that follows an answer can be taken for a second request.
            follows_answer = not (origin.named and earlier and earlier.answered is None)
            turn.moves_on = follows_answer and moves_on(event.text)
        self._keep_text(turn, event, earlier)
        turns.begin(state, turn, carried, self._rules.failure.turns)
        state.tokens = 0
        if earlier is None and turn.objects and len(event.history) > 1:
            # Where each turn is a session of its own, only the prompt's history shows the corrected task.
            asked = next((text for text in event.history[-2::-2] if not objects(text)), event.history[-2])
            earlier = Turn(0, 0, 0, 0, 0, task=Task(asked), subject=digest(asked))
            self._texts.keep_prompt(earlier.subject, asked[: self._max_chars])
        if earlier and not (carried and carried.history.streak):
            self._feedback.implicit(state, earlier, turn)
        return carried

    def _keep_text(self, turn: Turn, event: TurnStart, earlier: Turn | None = None) -> None:
        history, most = event.history, self._max_chars
        if earlier and not event.index and not history:
            before = self._texts.read(earlier.key)
            history = [*before.history, *filter(None, (before.text, before.answer))][-HISTORY:]
        self._texts.keep_prompt(
            turn.key, excerpt(event.text, most), [text[:most] for text in history], event.instructions[:most]
        )
