"""Adding a provisional session, which held one trace, to the session that a late ancestor names."""

from msgspec.structs import replace

from ..config.detectors import DetectorSettings
from ..decisions import ProceduralWarning
from .corrections.feedback import FeedbackTracker
from .decider import Decider, Raised
from .failing_model import is_outage
from .loops.history import REPLAYABLE, RoundHistory
from .origin import Origin
from .state import DetectorState
from .tracking import interruptions, turns
from .tracking.nudges import carry_on
from .tracking.records import Turn
from .tracking.tools import MAX_AGENTS


class Merger:
    """Merges the detectors' state of two sessions."""

    def __init__(self, rules: DetectorSettings, decider: Decider, feedback: FeedbackTracker) -> None:
        self._rules, self._decider, self._feedback = rules, decider, feedback

    def merge(self, into: DetectorState, provisional: DetectorState, origin: Origin, raised: Raised) -> None:
        """Add the provisional session, which is used up, and judge what only the two together show."""
        self._add_counts(into, provisional)
        current = self._add_turns(into, provisional)
        into.latest = max(into.latest, provisional.latest)
        if not current:
            return
        _add_model_calls(into, provisional)
        _add_decisions(into, provisional, origin.session)
        for history in (*self._add_dialogues(into, provisional), *self._add_agents(into, provisional)):
            self._decider.after_round(into, history, origin, raised)
        turn = provisional.turn
        failed = turn and turn.failure and turn.answered is not None
        if failed or provisional.scores.by_evaluator or provisional.model.errors:
            self._decider.after_setback(into, origin, raised)

    def _add_counts(self, into: DetectorState, provisional: DetectorState) -> None:
        into.replies += provisional.replies
        for instructions in provisional.instructions:
            turns.count_instructions(into, instructions)
        for name, (results, errors) in provisional.quoted.items():
            into.count_quotes(name, results, errors)
        into.own_results += provisional.own_results
        into.quotes = provisional.quotes or into.quotes
        into.implicit_corrections += provisional.implicit_corrections
        into.explicit_corrections += provisional.explicit_corrections
        into.clock = max(into.clock, provisional.clock)
        if provisional.scores.time >= into.scores.time:
            into.scores.time = provisional.scores.time
            for evaluator, (best, scores) in provisional.scores.by_evaluator.items():
                into.scores.add(evaluator, best, scores, self._rules.quality)
        for feedback in provisional.pending_feedback:
            self._feedback.queue(into, feedback)

    def _add_turns(self, into: DetectorState, provisional: DetectorState) -> bool:
        """Place the provisional session's turns. False if the real one has moved on to a later turn."""
        recent = provisional.recent
        if older := provisional.turns - len(recent):
            if any(turn.trace == recent[-1].trace for turn in into.recent):
                # `check` has reported turns of this trace already.
                older -= sum(prompt in into.prompts for prompt in provisional.prompts[: -len(recent)])
            into.turns += older
        current = True
        for turn in recent:
            if turn.text == turns.unseen_text(turn.index):
                turns.supply_text(into, turn)
            latest = into.turn
            known = next((old for old in reversed(into.recent) if _same(old, turn)), None)
            where = "same" if known else turns.place(into, turn, self._rules.loop)
            if where == "new":
                self._begin(into, turn, alone=provisional.turns == 1)
            elif where == "earlier":
                turns.count_turn(into, turn)
            elif where == "same" and (known := known or latest):
                into.implicit_corrections -= known.corrects and turn.corrects
                _complete(known, turn)
            current = where == "new" or known is latest or (latest is not None and turn.start >= latest.start)
        return current

    def _begin(self, into: DetectorState, turn: Turn, *, alone: bool) -> None:
        # A trace with several turns has compared them itself, and its first is no longer known.
        latest, turn.nudge = into.turn, False
        carried = carry_on(into, into.user_dialogue, turn, None, self._rules.loop) if alone else None
        turns.begin(into, turn, carried, self._rules.failure.turns)
        if latest and not (carried and carried.history.streak):
            self._feedback.implicit(into, latest, turn)

    def _add_dialogues(self, into: DetectorState, provisional: DetectorState) -> list[RoundHistory]:
        """Returns the history, if any, whose rounds now come from both sessions."""
        joined: list[RoundHistory] = []
        own = into.user_dialogue
        interruptions.forget(into, {dialogue.prompt for dialogue in provisional.dialogues})
        for dialogue in provisional.dialogues:
            if own and dialogue.prompt == own.prompt:
                into.dialogues = [other for other in into.dialogues if other is not own]
                if 0 < dialogue.history.until <= own.history.until:
                    dialogue = own
                elif own.history.until:
                    # A tool's span may have told of the result that the next trace's prompt quotes.
                    counted = dialogue.joined_late and bool(own.calls) and not own.waiting
                    dialogue.history = self._replay(own.history, dialogue.history, skip=counted)
                    joined.append(dialogue.history)
                own = None
            turns.add_dialogue(into, dialogue)
        return joined

    def _add_agents(self, into: DetectorState, provisional: DetectorState) -> list[RoundHistory]:
        joined: list[RoundHistory] = []
        for key, agent in provisional.agents.items():
            known = into.agents.get(key)
            if known and not known.concluded:
                if agent.history.until <= known.history.until:
                    continue
                agent.history = self._replay(known.history, agent.history)
                joined.append(agent.history)
            if known or len(into.agents) < MAX_AGENTS:
                into.agents[key] = agent
        return joined

    def _replay(self, history: RoundHistory, later: RoundHistory, skip: bool = False) -> RoundHistory:
        """Join two stretches of one conversation, the later of which knew nothing of the earlier."""
        if len(later.first) >= REPLAYABLE:
            return later  # A long stretch is evidence enough by itself.
        for exchange in later.first[skip:]:
            history.add(exchange, self._rules.loop)
        return history


def _add_model_calls(into: DetectorState, provisional: DetectorState) -> None:
    own, later = into.model, provisional.model
    if later.until <= own.until:
        return
    if later.replied and is_outage(into.stop):
        into.stop = None
    if later.errors == 1 and later.failed_models and not later.replied:
        own.add_failure(later.error, later.failed_models[-1], later.prompt, later.failed_from, later.until)
    else:
        own.errors, own.error, own.until = later.errors, later.error, later.until
        own.failed_models = later.failed_models


def _add_decisions(into: DetectorState, provisional: DetectorState, session: str) -> None:
    stop = provisional.stop
    if stop and (into.turn is None or stop.time >= into.turn.start):
        into.stop = into.stop or replace(stop, session=session)
        into.stop_until = max(into.stop_until, provisional.stop_until)
    if provisional.advised_user not in (0, into.advised_user):
        into.advice.pop(ProceduralWarning.kind, None)
        into.advised_user = provisional.advised_user
    for kind, decision in provisional.advice.items():
        into.advice.setdefault(kind, replace(decision, session=session))
    for dialogue in provisional.dialogues:
        dialogue.blocked = dialogue.blocked and replace(dialogue.blocked, session=session)
    if provisional.turn and provisional.turn.answered is not None:
        into.confidence, into.coverage = provisional.confidence, provisional.coverage
        into.drift = provisional.drift


def _same(one: Turn, other: Turn) -> bool:
    return one.text == other.text and one.trace == other.trace and one.index in (0, other.index)


def _complete(turn: Turn, later: Turn) -> None:
    """Add what the provisional session saw of a turn that the real one knew already."""
    if turn.progress is None:
        turn.progress = later.progress
    if later.answered is not None:
        turn.answered, turn.answer = later.answered, later.answer
    if later.failure or later.progress is not None:
        turn.failure, turn.failed_call = later.failure, later.failed_call
    turn.advised = turn.advised or later.advised
