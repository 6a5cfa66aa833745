"""Guarding a call to any other model, with `with` or `async with`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, Self

from ..regulator.events import Cost, Event, Usage
from ..semconv.providers.any_model import AnyModelRequest
from ..semconv.providers.reply import worst_usage
from ..semconv.usage import Counts, convert
from .error import failure_name, may_have_cost
from .lifecycle import CheckedCall, Outcome
from .options import guard_options
from .waiting import Activity

if TYPE_CHECKING:
    from .options import Brake

_entered: ContextVar[tuple[guarded_call, ...]] = ContextVar("spanbrake guarded_call", default=())


def inside_guarded_call() -> bool:
    """Whether a request that is made now is the one that a `guarded_call` block has checked already."""
    return any(call.awaits_reply for call in calls) if (calls := _entered.get()) else False


class guarded_call(CheckedCall):
    """Entering reserves the call or raises `BrakeError`; leaving settles it.

    Give `messages` (text, or in any provider's form), `input_tokens`, or both. In the block, call with
    this object's `model`, `messages` and `max_output_tokens`, then `record` the usage.
    """

    def __init__(
        self,
        brake: Brake,
        model: str,
        *,
        messages: str | Sequence[Any] = (),
        input_tokens: int | None = None,
        max_output_tokens: int | None = None,
        provider: str = "",
        session: str | int | None = None,
        user: str | int | None = None,
        attributes: Mapping[str, object] | None = None,
        offline_calls: int | None = None,
        advise: bool = False,
    ) -> None:
        if not messages and input_tokens is None:
            raise TypeError("give messages or input_tokens, so that the call's cost can be reserved")
        Usage(input_tokens or 0, max_output_tokens or 0)  # Raises for a figure that is no count of tokens.
        options = guard_options(brake, session, user, attributes, offline_calls, advise)
        super().__init__(options, AnyModelRequest(model, messages, input_tokens, max_output_tokens, provider))
        self.model = model
        self.messages: Any = messages
        self.max_output_tokens: int | None = max_output_tokens
        self._entered = False
        self._recorded: list[Outcome] = []

    @property
    def awaits_reply(self) -> bool:
        """The block is open, and nothing has been recorded yet."""
        return bool(self._unsettled) and not self._recorded

    def record(
        self,
        input_tokens: int = 0,
        output_tokens: int = 0,
        *,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
        reasoning_tokens: int = 0,
        usd: Decimal | str | float | None = None,
        model: str = "",
        response_id: str = "",
        events: Sequence[Event] = (),
    ) -> None:
        """Note what the call used. Input includes the cache; output includes reasoning. Never blocks."""
        # If a figure is refused below, the call was still made.
        self._recorded = [(self._guess(), ())]
        self._keep_advice()
        self._activity.go_idle()
        Usage(input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens)
        try:
            price = None if usd is None else Decimal(str(usd))
        except InvalidOperation:
            raise ValueError(f"usd must be a number, not {usd!r}") from None
        counts = Counts(
            input=input_tokens,
            output=output_tokens,
            cache_read=cache_read_tokens,
            cache_write=cache_write_tokens,
            reasoning=reasoning_tokens,
        )
        usage = convert(counts, self.model)
        cost = Cost(
            model or self.model, usage, self.request.provider, self.model, response_id, price, firsthand=True
        )
        self._recorded = [(cost if cost.metered else self._guess(), [*self.request.prompt.results, *events])]

    def release(self) -> None:
        """Note that the call was not made, or cost nothing."""
        self._recorded = [None]
        self._activity.go_idle()

    def __enter__(self) -> Self:
        self._begin()
        return super().__enter__()

    async def __aenter__(self) -> Self:
        self._begin()
        return await super().__aenter__()

    def _begin(self) -> None:
        if self._entered:
            raise RuntimeError("a guarded call is entered once; make another")
        self._entered, self._activity = True, Activity(self._process)
        _entered.set((*(outer for outer in _entered.get() if outer.awaits_reply), self))

    def _check(self) -> None:
        request = self.request
        unchanged = request.body["messages"]
        super()._check()
        self.model, self.max_output_tokens = request.model, request.max_output_tokens
        if request.body["messages"] is not unchanged:
            self.messages = request.body["messages"]

    def _outcome(self, error: BaseException | None) -> Outcome:
        if self._recorded:
            return self._recorded[0]
        if error is not None and not may_have_cost(error):
            return None
        return self._guess(failure_name(error)), ()

    def _guess(self, error: str = "") -> Cost:
        guess = worst_usage(self.request.input_tokens, self.max_output_tokens)
        return Cost(self.model, None, self.request.provider, self.model, error=error, guess=guess)
