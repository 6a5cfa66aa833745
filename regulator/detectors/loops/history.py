"""What each round of one conversation brought. A round is the exchanges of one model reply."""

from typing import Final

from msgspec import Struct

from ...config.detectors import LoopRule
from ...events import SECOND
from ...message_cues import reads_as_error
from ..hashes import short
from .exchanges import Exchange
from .repeat_clues import without_volatile

# What a round can bring, from best to worst. A round of parallel calls is as good as its best call.
NEW: Final = "n"
NEW_ERROR: Final = "f"
SAME_ERROR: Final = "s"
"""A different call that ended in a known error."""
WAIT: Final = "w"
SHORT_WAIT: Final = "p"
"""A pause that may be chance. It excuses a repeat, but not the failures around it."""
UNSURE: Final = "u"
"""A repeat of a call that another agent may have made."""
REPEAT: Final = "r"
HEAVY_REPEAT: Final = "h"
EMPTY_REPEAT: Final = "o"
FAILED_REPEAT: Final = "e"

QUICK_REPEATS: Final = REPEAT + HEAVY_REPEAT + EMPTY_REPEAT + FAILED_REPEAT
REPEATS: Final = WAIT + SHORT_WAIT + UNSURE + QUICK_REPEATS
_BEST_FIRST = NEW + NEW_ERROR + SAME_ERROR + REPEATS

REPLAYABLE: Final = 4
"""A provisional session keeps up to this many exchanges whole, to add them to its real session."""
_MAX_SEEN = 64
_MAX_CALLS = 16
_MAX_ERRORS = 8
_MAX_ROUNDS = 200
"""The highest limit that a setting can give, apart from `patient_repeats`."""


class RoundHistory(Struct, omit_defaults=True, gc=False):
    """The loop detector's state for one conversation, or for one agent whose messages are not seen."""

    outcomes: str = ""
    """What each round has brought since the last that brought something new."""
    repeated: list[int] = []
    """What came back in each round of the latest unbroken run of repeats."""
    streak: int = 0
    """The length of that run, which the two fields above may cut short."""
    seen: list[int] = []
    """With `calls` and `errors`, the latest values of `Exchange.fingerprint`, `call` and `error`."""
    calls: list[int] = []
    errors: list[int] = []
    instructions: list[int] = []
    """The system prompts under which it has repeated itself."""
    tool: str = ""
    failed_call: int = 0
    """The hash of the latest call if its round failed, or 1 if the call was not captured."""
    rejected: int = 0
    until: int = 0
    """When the latest round ended."""
    inherited: list[int] = []
    """What was seen under other parent spans, and so perhaps by other agents."""
    first: list[Exchange] = []
    """A provisional session's first exchanges, up to `REPLAYABLE`."""

    def read(
        self, exchange: Exchange, arguments: str | None, result: str | None, failed: bool, provisional: bool
    ) -> None:
        """Fill in an exchange from its text, with no more work than this history calls for."""
        call = exchange.call
        replayable = provisional and len(self.first) < REPLAYABLE
        # Many agents catch a tool's exception and hand the model its text as an ordinary result.
        if failed or reads_as_error(result):
            exchange.read_error(arguments, result or "", failed)
        elif call and result is not None:
            exchange.fingerprint = short(result, call)
            if (replayable or call in self.calls) and exchange.fingerprint not in self.seen:
                exchange.fingerprint = short(without_volatile(result), call)
        if replayable or exchange.fingerprint in self.seen:
            exchange.read_wording(arguments, result or "")
        if replayable:
            self.first.append(exchange)

    def add(self, exchange: Exchange, rule: LoopRule, growth: int = 0) -> None:
        """Add an exchange. `growth` is how many tokens the round before added to the prompt."""
        fingerprint, error, joins = exchange.fingerprint, exchange.error, exchange.joins and self.outcomes
        known = fingerprint in self.seen
        if known or (exchange.rejected and self._keeps_rejected_part(exchange)):
            outcome = self._kind_of_repeat(exchange, rule, growth)
        else:
            outcome = NEW if not error else SAME_ERROR if error in self.errors else NEW_ERROR
        if outcome == NEW:
            self.outcomes, self.failed_call = NEW, 0
            if self.streak:
                self.repeated, self.streak = [], 0
        else:
            self._add_fruitless(outcome, error if exchange.rejected else fingerprint, bool(joins))
            self.failed_call = (exchange.call or 1) if error and (self.failed_call or not joins) else 0
            if error:
                self.errors = [*self.errors[1 - _MAX_ERRORS :], error]
        if fingerprint and not known:
            self.seen.append(fingerprint)
            del self.seen[:-_MAX_SEEN]
        if exchange.call:
            self.calls.append(exchange.call)
            del self.calls[:-_MAX_CALLS]
        self.tool, self.rejected = exchange.tool, exchange.rejected
        if exchange.end > self.until:
            self.until = exchange.end

    def see_instructions(self, text: str) -> None:
        """A system prompt that keeps changing, as with the state of a page, is something new to see."""
        if text and short(text) not in self.instructions:
            lasting = short(without_volatile(text))
            if lasting not in self.instructions:
                if self.instructions:
                    self.see_change()
                self.instructions = [*self.instructions[1 - _MAX_ERRORS :], lasting]

    def see_change(self) -> None:
        """Take a change elsewhere as what the latest call achieved, unless that call led nowhere."""
        if self.outcomes[-1:] in (WAIT, SHORT_WAIT, UNSURE, REPEAT, HEAVY_REPEAT):
            self.outcomes, self.repeated, self.streak = NEW, [], 0

    def _keeps_rejected_part(self, exchange: Exchange) -> bool:
        """Whether a call was rewritten everywhere but in the part that the error names."""
        # The same call with one word swapped is another item of a list, such as the next repository.
        return exchange.error in self.errors and (self.streak > 0 or self.rejected != exchange.rejected)

    def _kind_of_repeat(self, exchange: Exchange, rule: LoopRule, growth: int) -> str:
        if exchange.tool in rule.polling_tools:
            return WAIT
        if wait := self._kind_of_wait(exchange, rule.patience * SECOND):
            return wait
        if exchange.fingerprint in self.inherited:
            self.inherited.remove(exchange.fingerprint)
            return UNSURE
        if exchange.error:
            return FAILED_REPEAT
        if growth >= rule.heavy_tokens:
            return HEAVY_REPEAT
        return EMPTY_REPEAT if exchange.empty else REPEAT

    def _kind_of_wait(self, exchange: Exchange, patience: float) -> str:
        idle = exchange.start - self.until - exchange.thinking
        outside_model = idle + exchange.end - exchange.start
        # A sleep, or time that is known to be idle, counts as a wait even if it is brief.
        deliberate = outside_model if exchange.sleeps else idle if exchange.timed or exchange.polls else 0
        # A tool that is slow to succeed may be a blocking poll. One that is slow to fail has hung.
        hung = exchange.error and not exchange.polls
        if deliberate >= patience / 10 or (idle if hung else outside_model) >= patience:
            return WAIT
        dead_end = hung or (exchange.empty and not exchange.polls)
        # Where the tool has no span of its own, its time is part of the idle time.
        blocked = exchange.status_only and (exchange.end - exchange.start or idle) >= patience / 5
        return SHORT_WAIT if not dead_end and (blocked or outside_model >= patience / 3) else ""

    def _add_fruitless(self, outcome: str, fingerprint: int, joins: bool) -> None:
        if joins:
            outcome = min(outcome, self.outcomes[-1], key=_BEST_FIRST.index)
            self.outcomes = self.outcomes[:-1]
            if self.streak:
                # Parallel calls end in any order, so the lowest hash stands for the round.
                fingerprint, self.streak = min(fingerprint, self.repeated.pop()), self.streak - 1
        self.outcomes = self.outcomes[1 - _MAX_ROUNDS :] + outcome
        if outcome in REPEATS:
            self.repeated, self.streak = [*self.repeated[1 - _MAX_ROUNDS :], fingerprint], self.streak + 1
        else:
            self.repeated, self.streak = [], 0
