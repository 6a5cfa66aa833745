"""Guarding a call to any other model, with `with` or `async with`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any, Self

from ..regulator.decisions import Decision
from ..regulator.events import Cost, Event, Usage
from .answers import whole_usage
from .prompt import Prompt
from .ticket import ASSUMED_OUTPUT, OFFLINE_CALLS, Gate, Outcome, Ticket, may_have_cost

if TYPE_CHECKING:
    from .ticket import Brake


class guarded_call:
    """Entering reserves the call or raises `BrakeError`; leaving settles it.

    Give `messages` (text, or in OpenAI's or Anthropic's form), `input_tokens`, or both. In the block, call
    with this object's `model`, `messages` and `max_output_tokens`, then `record` the usage.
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
        offline_calls: int = OFFLINE_CALLS,
    ) -> None:
        if not messages and input_tokens is None:
            raise TypeError("give messages or input_tokens, so that the call's cost can be reserved")
        Usage(input_tokens or 0, max_output_tokens or 0)
        self.model = model
        self.messages: Any = messages
        self.max_output_tokens: int | None = max_output_tokens
        self._ticket = Ticket(Gate.of(brake, session, user, attributes, offline_calls))
        self._counted = input_tokens
        self._provider = provider
        self._prompt: Prompt | None = None
        self._recorded: list[Outcome] = []

    @property
    def decision(self) -> Decision:
        """The decision on this call; after the block, the one that then stands."""
        return self._ticket.decision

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
        self._recorded = [self._guessed()]
        usage = whole_usage(
            input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens
        )
        try:
            price = None if usd is None else Decimal(str(usd))
        except InvalidOperation:
            raise ValueError(f"usd must be a number, not {usd!r}") from None
        cost = Cost(
            model or self.model, usage, self._provider, self.model, response_id, price, firsthand=True
        )
        results = self._prompt.new_results() if self._prompt else []
        self._recorded = [(cost if cost.metered else self._guessed()[0], [*results, *events])]

    def release(self) -> None:
        """Note that the call was not made, or cost nothing."""
        self._recorded = [None]

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._ticket.end(self._outcome(error))

    async def __aenter__(self) -> Self:
        await self._ticket.open_off_loop(self._open)
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        await self._ticket.end_off_loop(self._outcome(error), error)

    def _open(self) -> None:
        if self._prompt is not None:
            raise RuntimeError("a guarded call is entered once; make another")
        text = isinstance(self.messages, str)
        self._prompt = prompt = Prompt(
            [{"role": "user", "content": self.messages}] if text else self.messages
        )
        self._tokens = prompt.tokens if self._counted is None else self._counted
        # What the caller counts beyond our estimate is in no message that could be dropped.
        beyond = max(self._tokens - prompt.tokens, 0)
        least = min(prompt.least_tokens + beyond, self._tokens)
        admission = self._ticket.open(
            model=self.model,
            provider=self._provider,
            input_tokens=self._tokens,
            min_input_tokens=least,
            max_output_tokens=self.max_output_tokens,
            turn=prompt.turn(),
        )
        self.model = admission.model
        if admission.max_output_tokens is not None:
            self.max_output_tokens = admission.max_output_tokens
        if (room := admission.max_input_tokens) is not None and room < self._tokens:
            self.messages = prompt.fit(room - beyond)
            self._tokens = room

    def _outcome(self, error: BaseException | None) -> Outcome:
        if self._recorded:
            return self._recorded[0]
        if error is not None and not may_have_cost(error):
            return None
        return self._guessed(type(error).__name__ if isinstance(error, Exception) else "")

    def _guessed(self, error: str = "") -> tuple[Cost, Sequence[Event]]:
        limit = self.max_output_tokens
        guess = Usage(self._tokens, ASSUMED_OUTPUT if limit is None else limit)
        return Cost(self.model, None, self._provider, self.model, error=error, guess=guess), ()
