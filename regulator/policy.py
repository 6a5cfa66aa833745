"""A config, made ready for use."""

from collections.abc import Mapping

from .budgets.rule import Rule
from .conduct import Watcher
from .config import Config
from .events import SESSION, USER, Cost, Usage
from .ids import bounded
from .prices import Prices
from .sessions.session import Entry

_NO_USAGE = Usage()


class Policy:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.prices = Prices(config)
        self.watcher = Watcher(config, self.prices)
        self.rules = [Rule(budget) for budget in config.budgets]
        self.rule_named = {rule.name: rule for rule in self.rules}
        self.dimensions = (SESSION, USER, *config.attributes)
        """What an ancestor can name."""
        self.span_ttl = max(1, int(config.retention.spans))
        self.reservation_ttl = self.span_ttl + int(config.retention.reservations)
        self.session_ttl = max(1, int(config.retention.sessions))
        self.assumed = Usage(config.pricing.unknown_input_tokens, config.pricing.unknown_output_tokens)

    def names(self, attributes: Mapping[str, str], session: str, user: str) -> dict[str, str]:
        """What a caller gives, as a span would name it."""
        given = {**attributes, SESSION: session, USER: user}
        return {key: bounded(str(given[key])) for key in self.dimensions if given.get(key)}

    def entry(self, cost: Cost, start: int, end: int, calls: int) -> Entry:
        quote, metered = self.prices.quote(cost, start), cost.metered
        # A call that timed out may still have been billed, which its reporter says with a guess.
        unmetered = not metered and (not cost.error or (cost.firsthand and cost.guess is not None))
        estimate = 0
        if unmetered:
            estimate = self.worst(cost, cost.guess or self.assumed, start)
        elif metered and not quote:
            estimate = self.prices.fallback(cost.usage or _NO_USAGE)
        return Entry(
            cost.model or cost.request_model or "unknown",
            quote.provider if quote else cost.provider,
            cost.usage or _NO_USAGE,
            quote.pico if quote and metered else 0,
            estimate,
            quote.saved_pico if quote else 0,
            calls,
            not quote and (metered or unmetered),
            unmetered,
            cost.error,
            end - start,
        )

    def worst(self, cost: Cost, usage: Usage, time: int) -> int:
        """The price of `usage` on this call's model, or the cautious stand-in for it."""
        like = Cost(cost.model, usage, cost.provider, cost.request_model, service_tier=cost.service_tier)
        quote = self.prices.quote(like, time)
        return quote.pico if quote else self.prices.fallback(usage)
