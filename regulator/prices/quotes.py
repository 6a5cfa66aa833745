"""Choosing the price for a call, once for each way that calls name their model."""

import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ..config import Config
from ..events import SECOND, Cost, Usage
from ..money import to_pico
from .names import MAX_NAME, canonical_model, prefix_of, routes, spellings, undated
from .rates import Rates

_log = logging.getLogger("spanbrake")
_NO_USAGE = Usage()
_REMEMBERED = 4096
_RETRY_SECONDS = 300


class Quote(Struct, frozen=True, gc=False):
    pico: int
    saved_pico: int
    """What the cache reads would have cost on top at the full input price."""
    provider: str
    model: str
    """The name that the price is listed or configured under."""


class Bill(Struct, frozen=True, gc=False):
    """What one call is charged, in picodollars."""

    provider: str
    pico: int
    """0 for an unpriced or unmetered call."""
    estimated_pico: int
    """What budgets are charged on top, in place of a cost that is not known."""
    saved_pico: int
    unpriced: bool
    unmetered: bool


class _Tariff(NamedTuple):
    rates_at: Callable[[int], Rates | None]
    provider: str
    model: str
    context_window: int | None


_Names = tuple[str, str, str, str]


class Prices:
    def __init__(self, config: Config) -> None:
        # The list takes a quarter of a second to load: too long for an import, and for the first span.
        from genai_prices.data import providers

        from .catalog import Catalog

        self._pricing = config.pricing
        self._own = {name.strip().lower(): price for name, price in config.prices.items()}
        self._aliases = {
            name.strip().lower(): to.strip().lower() for name, to in self._pricing.aliases.items()
        }
        self.assumed = Usage(self._pricing.unknown_input_tokens, self._pricing.unknown_output_tokens)
        """The size of a call of which nothing is known."""
        self._unknown = Rates.of(self._pricing.unknown_price)
        self._catalog = Catalog(providers)
        self._tariffs: dict[_Names, _Tariff | None] = {}
        self._refresh_at = 0

    def quote(self, cost: Cost, time: int) -> Quote | None:
        """The price of a call made at `time`, or None if none is known."""
        tariff = self._tariff((cost.model, cost.request_model, cost.provider, cost.service_tier))
        if cost.usd is not None:
            named = tariff or cost
            return Quote(to_pico(cost.usd), 0, named.provider, named.model)
        if tariff is None or (rates := tariff.rates_at(time)) is None:
            return None
        pico, saved = rates.charge(cost.usage or _NO_USAGE)
        return Quote(pico, saved, tariff.provider, tariff.model)

    def bill(self, cost: Cost, time: int) -> Bill:
        """What a call made at `time` is charged. What is unknown gets an estimate."""
        quote, metered = self.quote(cost, time), cost.metered
        if quote and metered:
            return Bill(quote.provider, quote.pico, 0, quote.saved_pico, False, False)
        # A call that timed out may still have been billed, which its reporter says with a guess.
        unmetered = not metered and (not cost.error or (cost.firsthand and cost.guess is not None))
        estimate = 0
        if unmetered:
            estimate = self.worst_case(cost, cost.guess or self.assumed, time)
        elif metered:
            estimate = self.fallback(cost.usage or _NO_USAGE)
        unpriced = not quote and (metered or unmetered)
        return Bill(quote.provider if quote else cost.provider, 0, estimate, 0, unpriced, unmetered)

    def worst_case(self, cost: Cost, usage: Usage, time: int) -> int:
        """The price of `usage` on this call's model, or the cautious stand-in for it."""
        quote = self.quote(replace(cost, usage=usage, usd=None), time)
        return quote.pico if quote else self.fallback(usage)

    def canonical(self, model: str) -> str:
        """The one name under which budgets know a model, whatever its alias, route or date."""
        return canonical_model(self._aliases.get(model.lower(), model) if self._aliases else model)

    def fallback(self, usage: Usage) -> int:
        """What a budget is charged, in picodollars, where no price is known."""
        return self._unknown.charge(usage)[0]

    def context_window(self, model: str, provider: str = "") -> int | None:
        tariff = self._tariff((model, "", provider, ""))
        return tariff.context_window if tariff else None

    def refresh_if_due(self, now: int) -> None:
        """Start a download of the current list, if the user asked for that. It never holds up the caller."""
        if (every := self._pricing.refresh) and now >= self._refresh_at:
            self._refresh_at = now + int(every * SECOND)
            threading.Thread(target=self._refresh, args=(now,), name="spanbrake-prices", daemon=True).start()

    def _refresh(self, now: int) -> None:
        from genai_prices import UpdatePrices

        from .catalog import Catalog

        url = self._pricing.refresh_url
        try:
            snapshot = (UpdatePrices(url=str(url)) if url else UpdatePrices()).fetch()
            if not (snapshot and snapshot.providers):
                raise ValueError("the list is empty")
        except Exception as error:
            self._refresh_at = min(self._refresh_at, now + _RETRY_SECONDS * SECOND)
            # The error's text may quote the URL, and with it a credential.
            _log.warning(
                "pricing.refresh: no price list was downloaded (%s); the last one stays in use",
                type(error).__name__,
            )
        else:
            self._catalog = Catalog(snapshot.providers)
            self._tariffs = {}

    def _tariff(self, names: _Names) -> _Tariff | None:
        tariffs = self._tariffs
        try:
            return tariffs[names]
        except KeyError:
            tariff = self._resolve(*(name[:MAX_NAME].strip().lower() for name in names))
            if len(tariffs) >= _REMEMBERED:
                tariffs.clear()
            if max(map(len, names)) <= MAX_NAME:
                tariffs[names] = tariff
            return tariff

    def _resolve(self, model: str, request: str, provider: str, tier: str) -> _Tariff | None:
        names = [model, request]
        # A response seldom repeats the request's route or region, on which the price may depend.
        if not prefix_of(model) and canonical_model(model) == canonical_model(request):
            names[0] = prefix_of(request) + model
        for name in dict.fromkeys(filter(None, names)):
            if tariff := self._named(name, provider, tier):
                return tariff
        return None

    def _named(self, name: str, provider: str, tier: str) -> _Tariff | None:
        from .schedule import Schedule

        host = self._catalog.provider_id(provider)
        alias = next((self._aliases[key] for key in _keys(name, provider, host) if key in self._aliases), "")
        listing = self._catalog.find(alias or name, provider)
        window = listing.model.context_window if listing else None
        keys = (*_keys(name, provider, host), *_keys(alias, provider, host))
        if own := next((key for key in keys if key in self._own), ""):
            rates, window = Rates.of(self._own[own]), self._own[own].context_window or window
            return _Tariff(rates.at, listing.provider if listing else host, own, window)
        return listing and _Tariff(Schedule(listing, tier).at, listing.provider, listing.model.id, window)


def _keys(name: str, *providers: str) -> Iterator[str]:
    """The keys of the config that can mean this model, the most particular first."""
    *routed, bare = (rest for _, rest in routes(name))
    for form in (*routed, *map(undated, routed), *spellings(bare)):
        yield from (f"{provider}/{form}" for provider in providers)
        yield form
