"""Choosing the price that applies to a model, from the names that a call gives."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from ..config import Config
from ..runtime import late_import
from .hosts import host_name, is_local, regional_provider, surcharge
from .names import canonical_model, prefix_of, routes, spellings, undated
from .rates import RatePeriod, Rates, configured

if TYPE_CHECKING:
    from .catalog import Catalog


class CallNames(NamedTuple):
    """The fields of a `Cost` on which its tariff depends, in lower case."""

    model: str
    request_model: str
    provider: str
    service_tier: str
    host: str
    region: str


class Tariff:
    """A model's rates over time, as served by one provider."""

    __slots__ = ("_period_at", "context_window", "latest", "model", "own", "provider")

    def __init__(
        self,
        rates: Rates | Callable[[int], RatePeriod],
        provider: str,
        model: str,
        context_window: int | None,
        *,
        own: bool = False,
    ) -> None:
        self.provider, self.model, self.context_window = provider, model, context_window
        self.own = own
        """The rates are from the user's config."""
        self._period_at = None if isinstance(rates, Rates) else rates
        self.latest = (
            RatePeriod(-math.inf, math.inf, rates) if isinstance(rates, Rates) else RatePeriod(0, 0, None)
        )
        """The period that was last asked for, in which the next call most likely falls too."""

    def rates_at(self, time: int) -> Rates | None:
        """The rates for a call made at `time`, or None if they are not known."""
        period = self.latest
        if self._period_at and not period.since <= time < period.until:
            period = self.latest = self._period_at(time)
        return period.rates


class TariffFinder:
    """Looks for a model among the user's own prices, then among local models, then in the list."""

    def __init__(self, config: Config) -> None:
        self._own = {name.strip().lower(): price for name, price in config.prices.items()}
        self.aliases = {
            name.strip().lower(): to.strip().lower() for name, to in config.pricing.aliases.items()
        }

    def find(self, names: CallNames, catalog: "Catalog") -> Tariff | None:
        """The tariff of the response model, else of the request model."""
        model, request = names.model, names.request_model
        # A response seldom repeats the request's route or region, on which the price may depend.
        if not prefix_of(model) and canonical_model(model) == canonical_model(request):
            model = prefix_of(request) + model
        for name in dict.fromkeys(filter(None, (model, request))):
            if tariff := self._named(name, names, catalog):
                return tariff
        return None

    def _named(self, name: str, names: CallNames, catalog: "Catalog") -> Tariff | None:
        with late_import:
            from .schedule import Schedule

        host = host_name(names.host)
        # An OpenAI client says `openai` whichever server it calls, so a known host overrules it.
        provider = regional_provider(host) or catalog.provider_at(host) or names.provider
        provider_id = catalog.provider_id(provider)
        prefixes = (host, provider_id, names.provider, catalog.provider_id(names.provider))
        alias = next((self.aliases[key] for key in _config_keys(name, prefixes) if key in self.aliases), "")
        listing = catalog.find(alias or name, provider)
        window = listing.model.context_window if listing else None
        for key in (*_config_keys(name, prefixes), *_config_keys(alias, prefixes)):
            if price := self._own.get(key):
                seller = listing.provider if listing else provider_id
                return Tariff(Rates(configured(price)), seller, key, price.context_window or window, own=True)
        if is_local(alias, "", "") if alias else is_local(name, provider, host):
            return Tariff(Rates({}), "ollama", alias or name, window)
        if provider_id == "openrouter" and name.endswith(":free"):
            return Tariff(Rates({}), provider_id, name, window)
        if listing is None:
            return None
        factor = surcharge(listing.provider, listing.model.id, host, names.region)
        schedule = Schedule(listing, names.service_tier, factor)
        return Tariff(schedule.period, listing.provider, listing.model.id, window)


def _config_keys(name: str, prefixes: tuple[str, ...]) -> Iterator[str]:
    """The keys of the config that can mean this model, the most specific first."""
    *routed, bare = (rest for _, rest in routes(name))
    for form in (*routed, *map(undated, routed), *spellings(bare)):
        yield from (f"{prefix}/{form}" for prefix in prefixes)
        yield form
