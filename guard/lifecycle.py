"""The life of every guarded call: entering its block checks it, and leaving the block settles it."""

import asyncio
import logging
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, TypeVar

from msgspec.structs import replace

from ..regulator.admission import Admission, name_of_call, short_name
from ..regulator.decisions import COST_CAP, CircuitBreak, Continue, Decision
from ..regulator.events import Cost, Event
from ..regulator.owner_keys import SERVICE, SESSION, UNATTRIBUTED, USER
from ..regulator.runtime import log_once
from ..regulator.text import estimate_tokens
from ..semconv.providers import AdviceNote, ProviderRequest
from ..semconv.providers.reply import unanswered_usage
from .allowance import UncheckedCall
from .background import background
from .brake import OUTAGE_ERRORS, FinishedCall, RejectedError, UnreachableError
from .caller import CallerNames, find_owner
from .error import BrakeError
from .open_spans import mark_unsent
from .options import GuardOptions
from .settlement import Settlement
from .unnamed_runs import with_run
from .waiting import Activity, Wait

Outcome = tuple[Cost, Sequence[Event]] | None
"""None where the call cost nothing."""
_T = TypeVar("_T")

_SLOW_FAILURE_SECONDS = 0.09
"""A brake that takes longer than this to fail is not asked again until it has answered in the background."""
_NO_RESERVATION = "0" * 32
_MAX_WAITING_WITH_TEXT = 1000


class CheckedCall(ABC):
    """Use it with `with` or `async with`. The async form waits for the brake off the event loop."""

    def __init__(self, options: GuardOptions, request: ProviderRequest) -> None:
        self.request = request
        self.decision: Decision = Continue()
        """The decision on this call; after the block, the one that then stands."""
        self._options, self._brake, self._state = options, options.brake, options.state
        # Holds one item from the check until the settlement. A list, because `pop` lets exactly one thread
        # settle without a lock, on which a finaliser could deadlock.
        self._unsettled: list[bool] = []
        self._kept_notes: list[AdviceNote] = []
        self._fresh_notes: list[AdviceNote] = []
        self._process = os.getpid()
        self._advises = options.advise and request.takes_advice
        self._outlives_block = False
        self._activity = Activity(self._process)
        self._in_the_way: Sequence[str] = ()
        self._new_call()

    def _new_call(self) -> None:
        self._reservation: str | None = None
        self._unchecked: UncheckedCall | None = None
        self._id = os.urandom(16).hex()
        # A settlement may arrive unanswered, and be charged again once its reservation is forgotten.
        self._name = name_of_call(self._id)

    @property
    def notes(self) -> list[AdviceNote]:
        """The advice that the request holds."""
        return [*self._kept_notes, *self._fresh_notes]

    @abstractmethod
    def _outcome(self, error: BaseException | None) -> Outcome:
        """What the call cost, given how its block ended."""

    def __enter__(self) -> Self:
        self._admit(self._check)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error or not self._outlives_block:
            self._settle(self._outcome(error))

    async def __aenter__(self) -> Self:
        await self._admit_async(self._check)
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, GeneratorExit):  # The coroutine is being collected, and may not wait.
            self._settle_later(self._outcome(error))
        elif error or not self._outlives_block:
            await self._settle_async(self._outcome(error))

    # Checking.

    def _admit(self, check: Callable[[], None]) -> None:
        """Run a check, and ask again for as long as other calls are in the way."""
        try:
            check()
            wait = None
            while self._in_the_way:
                wait = wait or Wait(self._state.under_way, blocks_thread=True)
                time.sleep(self._pause(wait))
                self._reserve_after(wait)
        except BaseException:
            mark_unsent()
            raise

    async def _admit_async(self, check: Callable[[], None]) -> None:
        self._activity.loop = asyncio.get_running_loop()
        try:
            await self._off_the_loop(check)
            wait = None
            while self._in_the_way:
                wait = wait or Wait(self._state.under_way, blocks_thread=False)
                await asyncio.sleep(self._pause(wait))
                await self._off_the_loop(partial(self._reserve_after, wait))
        except (Exception, asyncio.CancelledError):
            mark_unsent()
            raise

    def _pause(self, wait: Wait) -> float:
        """The seconds to sleep before the next check. Once the wait is over, that check is the last."""
        if (pause := wait.pause(self._in_the_way)) is None:
            self._asked = replace(self._asked, may_wait=False)
            if self.request.streams:
                self._activity.presume_stuck()
        return pause or 0

    def _check(self) -> None:
        """Reserve the call or raise `BrakeError`, and bring the request into line with the answer."""
        self._prepare()
        self._reserve()

    def _check_again(self) -> None:
        """Once it is settled, check the request anew as it now stands."""
        self._new_call()
        self._advises = False
        caller = {field: getattr(self._asked, field) for field in CallerNames.__annotations__}
        self._asked = self.request.call_request(**caller, reservation=self._name)
        self._reserve()

    async def _off_the_loop(self, check: Callable[[], None]) -> None:
        checking = background.run(check)
        try:
            await asyncio.wrap_future(checking)
        except BaseException:
            # If the task was cancelled, the check goes on without it and may yet reserve.
            checking.add_done_callback(lambda _: self._settle_later(None))
            raise

    def _reserve_after(self, wait: Wait) -> None:
        self._asked = replace(self._asked, waited=wait.seconds)
        self._reserve()

    def _reserve(self) -> None:
        self._start = time.time_ns()
        admission = self._admission()
        self._in_the_way = admission.wait_for
        if admission.wait_for:
            return
        if not self._obey(admission):
            self._settle(None)
            raise self._too_expensive(admission)
        self._state.under_way[short_name(self._name)] = self._activity
        if admission.caps and admission.reservation and (open_calls := self._state.backlog.open_calls):
            open_calls.add(admission.reservation, self._if_killed(admission.caps.names))

    def _if_killed(self, names: dict[str, str]) -> FinishedCall:
        """The call as it is charged if it never ends. Of its attributes, only budgets' `names` are kept."""
        session, user = names[SESSION], names.get(USER) or self._asked.user
        service = "" if (named := names.get(SERVICE, self._asked.service)) == UNATTRIBUTED else named
        asked = replace(self._asked, session=session, user=user, service=service, attributes=names)
        cost = Cost(self.request.model, guess=unanswered_usage(self.request))
        return FinishedCall(self._id, asked, cost, (), self._start, self._start)

    def _prepare(self) -> None:
        """Work out whose call it is, and what to ask the brake."""
        self._start = time.time_ns()
        names, self._caller = find_owner(self._options, self.request.end_user)
        if self._advises:
            self._kept_notes = self._state.advice.kept(self._caller, self.request)
            self.request.count_also(sum(estimate_tokens(note.text) for note in self._kept_notes))
        self._asked = with_run(self.request.call_request(**names, reservation=self._name))
        if not self._caller[0]:
            self._asked = self._state.unnamed_runs.join(self._asked, self.request, self._brake.may_be_capped)

    def _obey(self, admission: Admission) -> bool:
        """Take on the reservation, and change the request as it demands. False where that cannot be done."""
        request = self.request
        self._reservation, self.decision = admission.reservation, admission.decision
        self._unsettled.append(True)
        if not request.obey(admission):
            return False
        truncated = admission.max_input_tokens is not None
        self._state.has_truncated |= truncated
        if self._advises:
            if admission.advice and not truncated:
                self._fresh_notes = self._state.advice.fresh(
                    self._caller, request, self._kept_notes, admission.advice
                )
            request.advise(self.notes)
        request.ask_for_usage()
        return True

    def _keep_advice(self) -> None:
        """The provider has taken the request, so the conversation's later ones must hold its advice too."""
        if notes := self.notes:
            self._state.advice.remember(self._caller, notes)

    def _admission(self) -> Admission:
        """The brake's admission, or the allowance's while the brake is unreachable."""
        asked, allowance = self._asked, self._state.allowance
        try:
            admission = self._unless_hung(self._ask)
        except RejectedError as error:
            raise self._refusal("check_rejected", f"The call could not be checked: {error}.") from None
        except OUTAGE_ERRORS as error:
            return self._offline_admission(error)
        allowance.note(self._caller, asked, admission)
        if admission.reservation is None and not admission.wait_for:
            raise BrakeError(admission.decision)
        return admission

    def _ask(self) -> Admission:
        self._state.backlog.open(self._brake, self._state.allowance)
        if self._state.backlog.size:
            # If the brake is back, it must hear what was spent without it, or it would allow that again.
            self._brake.release(_NO_RESERVATION)  # Raises while it is not.
            self._state.backlog.catch_up()
        try:
            return self._brake.check(self._asked)
        except OUTAGE_ERRORS:
            self._reservation = self._name  # The brake may have reserved it all the same.
            raise

    def _offline_admission(self, error: Exception) -> Admission:
        asked, allowance = self._asked, self._state.allowance
        rules = (self._options.offline_calls, self._brake.may_be_capped)
        names = allowance.names(self._caller, asked)
        taken = lowered = None
        if not (stop := allowance.stop(names[SESSION])):
            taken = allowance.take(names, asked, *rules)
            if taken is None and asked.min_output_tokens:
                for lowered in (asked.limit_output_below, asked.min_output_tokens):
                    if taken := allowance.take(names, replace(asked, max_output_tokens=lowered), *rules):
                        break
        if taken is None:
            if self._reservation:
                self._state.backlog.add(self._settlement(None))
            if stop:
                raise self._refusal(stop.reason, stop.suggestion, stop) from None
            raise self._refusal(
                "regulator_unreachable",
                f"The regulator is unreachable ({error}), and this call does not fit in what may be spent "
                "without it. Bring it back, or allow more calls with offline_calls.",
            ) from None
        self._unchecked = taken
        message = "The regulator is unreachable (%s), so a call goes ahead unchecked. More may follow."
        log_once(f"unchecked {id(self._state)}", logging.WARNING, message, error, name="guard")
        decision = Continue(reason="unchecked", session=names[SESSION])
        return Admission(decision, self._reservation, asked.model, None, lowered)

    def _too_expensive(self, admission: Admission) -> BrakeError:
        suggestion = "The budget is used up, and this call cannot be made cheap enough to fit."
        return self._refusal(COST_CAP, suggestion, admission.decision)

    def _refusal(self, reason: str, suggestion: str, cause: Decision | None = None) -> BrakeError:
        asked = self._asked
        stop = CircuitBreak(
            reason, suggestion, trace_id=asked.trace_id, span_id=asked.span_id, time=self._start
        )
        if cause:
            return BrakeError(replace(stop, evidence=cause.evidence, session=cause.session))
        return BrakeError(replace(stop, session=self._caller[0]))

    def _unless_hung(self, ask: Callable[[], _T]) -> _T:
        """Only the first caller waits for a brake that hangs. The rest fail at once, until it answers."""
        backlog, started = self._state.backlog, time.monotonic()
        if backlog.hung:
            raise UnreachableError("it has not answered since a request timed out")
        try:
            return ask()
        except OUTAGE_ERRORS:
            if time.monotonic() - started > _SLOW_FAILURE_SECONDS:
                backlog.note_hang(partial(self._brake.release, _NO_RESERVATION))
            raise

    # Settling. Only the first of these to be called has any effect, and none raises.

    def _settle(self, outcome: Outcome) -> None:
        if settlement := self._claim(outcome):
            self._deliver(settlement)

    async def _settle_async(self, outcome: Outcome) -> None:
        if settlement := self._claim(outcome):
            await asyncio.shield(asyncio.wrap_future(background.run(partial(self._deliver, settlement))))

    def _settle_later(self, outcome: Outcome) -> None:
        """Safe in a finaliser."""
        if os.getpid() == self._process and (settlement := self._claim(outcome)):
            self._state.backlog.add(settlement)

    def _claim(self, outcome: Outcome) -> Settlement | None:
        """The settlement to send, or None if the call has one already or was never admitted."""
        try:
            self._unsettled.pop()
        except IndexError:
            return None
        self._state.under_way.pop(short_name(self._name), None)
        if open_calls := self._state.backlog.open_calls:
            open_calls.remove(self._id)
        if outcome and not self._caller[0]:
            self._state.unnamed_runs.note(self.decision.session, self._asked, self.request, outcome[1])
        return self._settlement(outcome)

    def _settlement(self, outcome: Outcome) -> Settlement:
        call = outcome and FinishedCall(self._id, self._asked, *outcome, self._start, self._end())
        return Settlement(self._brake, self._state.allowance, self._reservation, call, self._unchecked)

    def _end(self) -> int:
        """When the call ended."""
        return time.time_ns()

    def _deliver(self, settlement: Settlement) -> None:
        settlement.correct_allowance()
        try:
            self.decision = self._unless_hung(settlement.send) or self.decision
            self._state.allowance.note_stop(self.decision)
        except OUTAGE_ERRORS:
            if self._state.backlog.size > _MAX_WAITING_WITH_TEXT:
                settlement.drop_text()
            self._state.backlog.add(settlement)
