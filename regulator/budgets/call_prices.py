"""What one request may cost, for each model and size that its plan tries."""

from msgspec.structs import replace

from ..admission import CallRequest
from ..events import Cost, Usage
from ..prices import Prices
from ..stores.table import Table
from ..stores.transaction import Transaction
from .served_models import PRICED_AS, SERVED_AS, model_to_price, name_at_host

_LARGEST_PROMPT = 1_000_000
"""Where a model's context window is not known."""


class CallPrices:
    """Each method takes a model's name as a request would give it."""

    def __init__(self, tx: Transaction, prices: Prices, request: CallRequest, now: int) -> None:
        self._tx, self._prices, self._request, self._now = tx, prices, request, now
        self.read: set[tuple[Table[str], str]] = set()
        """The records that the answers so far went by."""
        self._calls: dict[str, Cost] = {}
        self._unanswered: tuple[str, ...] = ()
        self._worst_cases: dict[tuple[str, Usage], int] = {}

    def worst_case(self, model: str, usage: Usage) -> int:
        """In picodollars."""
        if (pico := self._worst_cases.get((model, usage))) is None:
            pico = self._prices.reserved(self._call(model), usage, self._now, self._request.cache_seconds)
            self._worst_cases[model, usage] = pico
        return pico

    def is_known(self, model: str) -> bool:
        """If not, the worst case is at the assumed price."""
        return self._prices.has_price(self._call(model), self._now)

    def awaits_price(self, model: str) -> bool:
        """Whether it is a deployment with no price that has never answered."""
        self._call(model)
        return model in self._unanswered

    def output_to_input(self, model: str) -> float | None:
        """How many input tokens cost as much as one output token, where that is known."""
        rates = self._prices.token_rates(self._call(model).model, self._request.provider, self._now)
        return rates.output / rates.input if rates and rates.input else None

    def context_window(self, model: str) -> int:
        """The largest prompt that the model may take."""
        return self._prices.context_window(self._call(model).model, self._request.provider) or _LARGEST_PROMPT

    def provider(self, model: str) -> str:
        """The provider that the call will be charged to."""
        return self._prices.bill(self._call(model), self._now).provider

    def served_as(self, model: str) -> str:
        """The model that the call will be charged to."""
        return self._look_up(SERVED_AS, model) or model

    def _call(self, model: str) -> Cost:
        if (call := self._calls.get(model)) is None:
            request = self._request
            call = Cost(model, None, request.provider, host=request.host, service_tier=request.service_tier)
            if request.deployment and not self._prices.has_price(call, self._now):
                known = self._look_up(PRICED_AS, name_at_host(model, request.host))
                call = replace(call, model=model_to_price(model, known))
                self._unanswered += () if known else (model,)
            self._calls[model] = call
        return call

    def _look_up(self, table: Table[str], key: str) -> str:
        self.read.add((table, key))
        return self._tx[table][key]
