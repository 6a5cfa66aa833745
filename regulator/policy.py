"""A config, made ready for use."""

from collections.abc import Mapping

from .budgets.rule import Rule
from .config import Config
from .detectors import Detectors, TextCache
from .events import SESSION, USER, Cost, Usage
from .ids import bounded
from .prices import Prices
from .sessions.session import Entry

_NO_USAGE = Usage()


class Policy:
    def __init__(self, config: Config, texts: TextCache) -> None:
        self.config = config
        self.prices = Prices(config)
        self.detectors = Detectors(config, self.prices, texts)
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
        bill, model = self.prices.bill(cost, start), cost.model or cost.request_model or "unknown"
        amounts = (bill.pico, bill.estimated_pico, bill.saved_pico, calls, bill.unpriced, bill.unmetered)
        return Entry(model, bill.provider, cost.usage or _NO_USAGE, *amounts, cost.error, end - start)

    def worst(self, cost: Cost, usage: Usage, time: int) -> int:
        return self.prices.worst_case(cost, usage, time)
