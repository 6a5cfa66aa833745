"""One attempt of a client library at a provider's API. An adapter sends it, and hands over what comes back.

with Attempt(options, request) as attempt:
    response = send(request.body)
    attempt.answered(response.status, response.content)
"""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from ..regulator.runtime import log_once
from ..semconv.failures import CONNECTION_LOST, GATEWAY_TIMEOUTS, tokens_written_in
from ..semconv.providers import ProviderRequest, unread_api
from ..semconv.providers.bodies import decode
from .any_model import inside_guarded_call
from .background import background
from .error import failure_name, may_have_cost
from .lifecycle import CheckedCall, Outcome
from .options import GuardOptions
from .unanswered import with_answer_of_at_most

_Item = TypeVar("_Item")

BAD_REQUEST = (400, 422)


class Attempt(CheckedCall):
    """A checked call whose cost is read from the provider's own reply."""

    def __init__(self, options: GuardOptions, request: ProviderRequest) -> None:
        super().__init__(options, request)
        self.reply = request.reply()
        self._status, self._lost_limit = 0, False
        if options.cache_prompts:
            request.ask_for_caching()
        if request.previous_reply:
            stored = self._state.stored_sizes.get(request.previous_reply)
            request.unknown_size |= stored is None
            request.count_also(stored or 0)

    def should_resend(self, status: int, complaint: bytes | Exception) -> bool:
        """Take an error response, and say whether to send the request again. May raise `BrakeError`."""
        undone = self._take_error(status, complaint)
        if self._lost_limit:  # The request can now cost more.
            self._settle(None)
            self._admit(self._check_again)
        return undone

    async def should_resend_async(self, status: int, complaint: bytes | Exception) -> bool:
        """As `should_resend`, off the event loop."""
        undone = self._take_error(status, complaint)
        if self._lost_limit:
            await self._settle_async(None)
            await self._admit_async(self._check_again)
        return undone

    def _take_error(self, status: int, complaint: bytes | Exception) -> bool:
        words = complaint if isinstance(complaint, bytes) else str(complaint).encode(errors="replace")
        self._lost_limit = False
        undone = status in BAD_REQUEST and self._undo_change(words)
        self._status = 0 if undone else status
        return undone

    def _undo_change(self, complaint: bytes) -> bool:
        """The provider refused the request as malformed. Undo any change of ours that may be the cause."""
        request = self.request
        if request.withdraw_usage(complaint) or request.withdraw_caching(complaint):
            return True
        # Another process, or this one before it cut the prompt, may have sent what the thinking is bound to.
        if (self._options.advise or self._state.has_truncated) and request.withdraw_thinking(complaint):
            return True
        if self._fresh_notes:
            self._fresh_notes = []
            request.advise(self._kept_notes)
            return True
        self._lost_limit = request.withdraw_limit()
        return self._lost_limit

    def answered(self, status: int, body: bytes | str | dict[str, Any] = b"") -> None:
        """Take a whole response. The call is settled as the block ends."""
        self._status = status
        if 200 <= status < 300:
            self._keep_advice()
            self.reply.read_body(body if isinstance(body, dict) else decode(body))

    def retry(self, status: int, error: Exception | None) -> None:
        """The library is about to send the request again, after this status or error. May raise `BrakeError`.

        A failure that cost nothing leaves its reservation to the retry.
        """
        if outcome := self._failure_cost(status, error):
            self._settle(outcome)
            self.request.seal()  # The library can only send the same bytes again.
            self._admit(self._check_again)

    async def retry_async(self, status: int, error: Exception | None) -> None:
        """As `retry`, off the event loop."""
        if outcome := self._failure_cost(status, error):
            await self._settle_async(outcome)
            self.request.seal()
            await self._admit_async(self._check_again)

    def read_event(self, event: Any) -> Any:
        """For `metered`, where the library has decoded the stream's events."""
        self.reply.read_event(event)
        return event

    def streaming(self, holder: object) -> None:
        """The reply is a stream, which outlives the block and ends at the latest with its `holder`."""
        self._outlives_block = True
        self._activity.go_idle()
        self._keep_advice()
        background.watch(holder, self)

    def metered(self, items: Iterable[_Item], read: Callable[[_Item], _Item]) -> Iterator[_Item]:
        """A stream's items, each as `read` gives it back after adding it to the reply."""
        activity = self._activity
        activity.idle_since = None
        try:
            for item in items:
                shown = read(item)
                if self.reply.ended:  # So this call is charged before the caller makes the next.
                    self.close()
                activity.go_idle()
                yield shown
                activity.idle_since = None
        except Exception as error:
            self._settle(self._cost_so_far(failure_name(error)))
            raise

    async def metered_async(
        self, items: AsyncIterable[_Item], read: Callable[[_Item], _Item]
    ) -> AsyncIterator[_Item]:
        """As `metered`, for an async stream."""
        activity = self._activity
        activity.idle_since = None
        try:
            async for item in items:
                shown = read(item)
                if self.reply.ended:
                    await self.aclose()
                activity.go_idle()
                yield shown
                activity.idle_since = None
        except Exception as error:
            await self._settle_async(self._cost_so_far(failure_name(error)))
            raise

    def close(self) -> None:
        """The stream has ended, or the caller has closed it."""
        if self._unsettled:
            self._settle(self._cost_so_far())

    async def aclose(self) -> None:
        """As `close`, off the event loop."""
        if self._unsettled:
            await self._settle_async(self._cost_so_far())

    def abandon(self) -> None:
        """The caller has dropped the stream. Safe in a finaliser."""
        if self._unsettled:
            self._settle_later(self._cost_so_far())

    def _cost_so_far(self, error: str = "") -> Outcome:
        """What the reply says that the call cost, as far as it came."""
        cost, events = self.reply.outcome(error)
        if not self.request.streams and cost.operation == "chat":
            session, turn = self.decision.session, self._asked.turn
            cost = self._state.unanswered.adjust(session, self._model_at_host, turn, cost, self._end())
            if error in CONNECTION_LOST:
                # A provider may finish a request that its caller has left, but not one that it has dropped.
                cost = with_answer_of_at_most(cost, tokens_written_in(self._end() - self._start))
        if cost.usage and (self._asked.min_output_tokens or self.request.has_added_limit):
            self._report_if_limit_reached(cost.usage.output_tokens)
        if cost.response_id and cost.usage and self.request.previous_reply_field:
            self._state.stored_sizes.note(
                cost.response_id, cost.usage.input_tokens + cost.usage.output_tokens
            )
        if cost.response_id and self.request.body.get("background"):
            created = None if cost.metered else (replace(self._asked, turn=None), self._start)
            self._state.background_calls.note(cost.response_id, created)
        return cost, events

    def _report_if_limit_reached(self, written: int) -> None:
        limit = self.request.max_output_tokens or 0
        if limit != self._asked.max_output_tokens and written >= limit:
            message = (
                "An answer was cut off at %d tokens, since a budget had no room for more. Raise the cap."
            )
            log_once("lowered limit", logging.WARNING, message, written, name="guard")

    def _outcome(self, error: BaseException | None) -> Outcome:
        return self._cost_so_far() if self.reply.ended else self._failure_cost(self._status, error)

    def _failure_cost(self, status: int, error: BaseException | None) -> Outcome:
        if status in GATEWAY_TIMEOUTS:
            return self._unanswered_cost(str(status))
        if error is not None and not status and may_have_cost(error):
            return self._unanswered_cost(failure_name(error))
        return None

    def _unanswered_cost(self, error: str) -> Outcome:
        """What a call cost that was sent, and of whose answer nothing came."""
        outcome = self._cost_so_far(error)
        if outcome and self._state.unanswered.is_outage(self._model_at_host, error, self._start, self._end()):
            return replace(outcome[0], guess=None), ()
        return outcome

    @property
    def _model_at_host(self) -> str:
        return f"{self.request.model} {self.request.host}"


def attempt_for(options: GuardOptions, request: ProviderRequest | None) -> Attempt | None:
    """None for a request that is no model call, or that an enclosing `guarded_call` accounts for."""
    return None if request is None or inside_guarded_call() else Attempt(options, request)


def report_if_unread(method: str, path: str) -> None:
    """Log once for each API that costs money and that the guard cannot read."""
    if method.upper() == "POST" and (api := unread_api(path)):
        report_unread(api)


def report_unread(api: str) -> None:
    """Log once that calls to this API go unguarded."""
    if not inside_guarded_call():
        message = "Calls to %s go unguarded, since the guard cannot read them. Wrap them in guarded_call."
        log_once(f"unread {api}", logging.WARNING, message, api, name="guard")
