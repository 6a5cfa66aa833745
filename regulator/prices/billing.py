"""What a call is charged: its price where one is known, and an estimate for the rest."""

from decimal import Decimal
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from ..config import Config
from ..events import CACHE_SECONDS, Cost, SideCall, Usage
from ..money import PICO, to_pico
from .names import MAX_NAME, canonical_model
from .price_choice import CallNames, Tariff, TariffFinder
from .price_list import BUNDLED, PriceList
from .rates import Rates, TokenRates, configured

_NO_USAGE: Final = Usage()
_MAX_TARIFFS: Final = 4096


class Quote(Struct, frozen=True, gc=False):
    """The known price of a call, in picodollars."""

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
    """The cost of all that has a known price."""
    estimated_pico: int
    """What budgets are charged on top, in place of a cost that is not known."""
    saved_pico: int
    unpriced: bool
    """The call, or a part of it such as a search, has no known price."""
    unmetered: bool
    """The call's report does not say what it used."""


class Prices:
    """Prices calls. It is safe to share between threads, and loads the price list on first use."""

    def __init__(self, config: Config) -> None:
        pricing = config.pricing
        self.assumed = Usage(pricing.unknown_input_tokens, pricing.unknown_output_tokens)
        """The size of a call of which nothing is known."""
        self._unknown = Rates(configured(pricing.unknown_price, estimating=True))
        self._finder = TariffFinder(config)
        self._tariffs: dict[tuple[str, ...], Tariff | None] = {}
        self._list = PriceList(pricing, self._forget_tariffs)

    def bill(self, cost: Cost, time: int) -> Bill:
        """What a call made at `time` is charged. What is unknown gets an estimate."""
        usage = cost.usage
        tariff = self._tariffs.get(
            (cost.model, cost.request_model, cost.provider, cost.service_tier, cost.host, cost.region)
        )
        # Nearly every call is plain text, for a model and a period that were seen just before.
        if (
            tariff
            and usage
            and usage.input_tokens
            and not (usage.extras or cost.side_calls or cost.cut_short)
        ):
            since, until, rates = tariff.latest
            stated = cost.usd is not None or cost.billed_usd is not None
            if rates and rates.prices_tokens and since <= time < until and not stated:
                pico, saved = rates.charge(usage)
                return Bill(tariff.provider, pico, 0, saved, False, False)
        if cost.metered:
            quote, estimate = self._price(cost, usage or _NO_USAGE, time)
            rest = self._unreported(cost, time)
            if quote is None:
                return Bill(cost.provider, 0, estimate + rest, 0, True, rest > 0)
            return Bill(quote.provider, quote.pico, estimate + rest, quote.saved_pico, estimate > 0, rest > 0)
        quote, estimate = self._by_usage(cost, self.guessed(cost), time)
        provider = quote.provider if quote else cost.provider
        # A failed call is free, unless the model may have worked on it, which a guess then says.
        if cost.error and cost.guess is None:
            return Bill(provider, 0, 0, 0, False, False)
        # With neither a model nor counts, there is no price that the user could add.
        unpriced = quote is None and bool(cost.model or cost.request_model)
        return Bill(provider, 0, estimate + (quote.pico if quote else 0), 0, unpriced, True)

    def guessed(self, cost: Cost) -> Usage:
        """What a call is taken to have used, where its report does not say all of that."""
        guess = cost.guess or self.assumed
        if guess.input_tokens or guess.extras or (cost.firsthand and not cost.error):
            return guess
        return Usage(self.assumed.input_tokens, guess.output_tokens)

    def quote(self, cost: Cost, time: int) -> Quote | None:
        """The price of a call made at `time`, or None if its model has none. It holds no estimate."""
        return self._price(cost, cost.usage or _NO_USAGE, time)[0]

    def has_price(self, cost: Cost, time: int) -> bool:
        """Whether this call's model has rates at `time`."""
        return bool((tariff := self._tariff(_names(cost))) and tariff.rates_at(time))

    def worst_case(self, cost: Cost, usage: Usage, time: int) -> int:
        """The price of `usage` on this call's model, with a cautious estimate for what has none."""
        quote, estimate = self._by_usage(cost, usage, time)
        return estimate + (quote.pico if quote else 0)

    def reserved(self, cost: Cost, usage: Usage, time: int, cache_seconds: int) -> int:
        """The most that a call can cost, which may be with its whole prompt written to the cache."""
        plain = self.worst_case(cost, usage, time)
        if not cache_seconds:
            return plain
        hourly = usage.input_tokens if cache_seconds > CACHE_SECONDS else 0
        written = replace(usage, cache_write_tokens=usage.input_tokens, cache_write_1h_tokens=hourly)
        return max(plain, self.worst_case(cost, written, time))

    def canonical(self, model: str) -> str:
        """The one name under which budgets know a model, whatever its alias, route or date."""
        aliases = self._finder.aliases
        return canonical_model(aliases.get(model.lower(), model) if aliases else model)

    def fallback(self, usage: Usage) -> int:
        """What a budget is charged, in picodollars, where no price is known."""
        return self._unknown.charge(usage)[0]

    def context_window(self, model: str, provider: str = "") -> int | None:
        """The most tokens that the model takes, if known."""
        names = (model, "", provider, "", "", "")
        tariff = self._tariffs.get(names) or self._tariff(names)
        return tariff.context_window if tariff else None

    def token_rates(self, model: str, provider: str, time: int) -> TokenRates | None:
        """A model's standard rates at `time`, if known."""
        tariff = self._tariff((model, "", provider, "", "", ""))
        rates = tariff and tariff.rates_at(time)
        return rates.per_token if rates else None

    def preload(self) -> None:
        """Start loading the price list on another thread, as a call will soon need it. It never blocks."""
        BUNDLED.preload()

    def refresh_if_due(self, now: int) -> None:
        """Start a download of the current list, if the user asked for that. It never blocks."""
        self._list.refresh_if_due(now)

    def _price(self, cost: Cost, usage: Usage, time: int) -> tuple[Quote | None, int]:
        """The known price of a call by the order that `Cost` gives, and the estimate for what has none."""
        quote, estimate = self._by_usage(cost, usage, time)
        if (stated := self._stated(cost, quote)) is not None:
            saved = quote.saved_pico if quote and cost.usd is None else 0
            named = quote or cost
            return Quote(stated, saved, named.provider, named.model), 0
        for call in cost.side_calls:
            side, side_estimate = self._by_usage(_as_cost(call, cost), call.usage, time)
            estimate += side_estimate
            if side and quote:
                pico, saved = quote.pico + side.pico, quote.saved_pico + side.saved_pico
                quote = Quote(pico, saved, quote.provider, quote.model)
            elif side:
                estimate += side.pico
        return quote, estimate

    def _unreported(self, cost: Cost, time: int) -> int:
        """The estimate for the output or the input that a stream's figures lack."""
        if not (cost.cut_short and cost.guess and cost.usage):
            return 0
        whole = self.worst_case(cost, self.guessed(cost), time)
        return max(0, whole - self.worst_case(cost, cost.usage, time))

    def _stated(self, cost: Cost, by_usage: Quote | None) -> int | None:
        """The stated cost that outranks the price of the call's usage, if there is one."""
        if cost.usd is not None:
            return to_pico(cost.usd)
        if by_usage is None or cost.usage in (None, _NO_USAGE):
            # A library writes 0 for a model that it does not know.
            stated = cost.billed_usd if cost.billed_usd is not None else cost.library_usd or None
        else:
            # A gateway bills 0 for a call made with the user's own key, which its provider then bills.
            tariff = self._tariff(_names(cost))
            stated = None if tariff and tariff.own else cost.billed_usd or None
        return None if stated is None else _nearest_pico(stated)

    def _by_usage(self, cost: Cost, usage: Usage, time: int) -> tuple[Quote | None, int]:
        """The price of `usage` at the rates of this call's model, and the estimate for what has no rate."""
        tariff = self._tariff(_names(cost))
        if not (tariff and (rates := tariff.rates_at(time)) and rates.covers(usage)):
            return None, self.fallback(usage)
        estimate = self.fallback(rates.left_out(usage.extras)) if usage.extras else 0
        return Quote(*rates.charge(usage), tariff.provider, tariff.model), estimate

    def _tariff(self, names: tuple[str, ...]) -> Tariff | None:
        tariffs = self._tariffs
        try:
            return tariffs[names]
        except KeyError:
            tidy = CallNames(*(name[:MAX_NAME].strip().lower() for name in names))
            tariff = self._finder.find(tidy, self._list.catalog())
            if len(tariffs) >= _MAX_TARIFFS:
                tariffs.clear()
            if max(map(len, names)) <= MAX_NAME:
                tariffs[names] = tariff
            return tariff

    def _forget_tariffs(self) -> None:
        # A new dict, as another thread may be about to put a tariff from the old list into this one.
        self._tariffs = {}


def _names(cost: Cost) -> tuple[str, ...]:
    return cost.model, cost.request_model, cost.provider, cost.service_tier, cost.host, cost.region


def _as_cost(call: SideCall, main: Cost) -> Cost:
    """Another model's work is served from the same place as the call, but at its standard price."""
    return Cost(call.model, call.usage, main.provider, host=main.host, region=main.region)


def _nearest_pico(usd: Decimal) -> int:
    """A stated cost has been through a float, so rounding it up would charge for the float's error."""
    return round(usd * PICO)
