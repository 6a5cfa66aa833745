"""A config, made ready for use."""

from collections.abc import Mapping
from functools import cached_property

from msgspec import json
from msgspec.structs import replace

from .budgets.rule import Rule
from .config import Config, as_data
from .decisions import AnyDecision
from .detectors import Detectors, TextCache
from .events import SECOND
from .ids import bounded
from .ledger import LedgerRules
from .owner_keys import AGENT, SESSION, USER
from .prices import Prices
from .stores.table import Lifetimes

_DECIDES_CHARGES = {"budgets", "history", "prices", "pricing", "retention"}


class Policy:
    def __init__(self, config: Config, texts: TextCache) -> None:
        self.config, retention = config, config.retention
        self.prices = Prices(config)
        self.detectors = Detectors(config, self.prices, texts)
        self.rules = [Rule(budget, self.prices.canonical) for budget in config.budgets]
        self.needs_model = any(rule.needs_model for rule in self.rules)
        self.learns_caps = any(budget.learned for budget in config.budgets)
        self.has_alerts = any(rule.budget.alert_at or not rule.enforces for rule in self.rules)
        self.services: set[str] = set()
        """Those whose calls this process has charged under this config."""
        self.webhooks = {webhook.id: webhook.kinds for webhook in config.notify if webhook.address}
        self.history_attributes = config.history_attributes
        inherited = tuple(dict.fromkeys((SESSION, USER, AGENT, *config.attributes)))
        self.ledger = LedgerRules(
            self.prices,
            inherited,
            tuple(key for key in inherited if any(key in rule.parts for rule in self.rules)),
            int((retention.spans / 2 - retention.open_traces) * SECOND),
        )
        periods = (retention.spans, retention.resends, retention.sessions, retention.reservations)
        self.lifetimes = Lifetimes(0, *(max(1, int(seconds)) for seconds in periods))

    @cached_property
    def journal_header(self) -> bytes:
        """The settings that another process needs to charge this one's journal as this one would."""
        pricing = replace(self.config.pricing, refresh=None, refresh_url=None)  # It may hold a credential.
        settings = as_data(replace(self.config, pricing=pricing))
        return json.encode({key: value for key, value in settings.items() if key in _DECIDES_CHARGES})

    def names(self, attributes: Mapping[str, str], session: str, user: str) -> dict[str, str]:
        """What a caller gives, as a span would name it."""
        given = {**attributes, SESSION: session, USER: user}
        return {key: bounded(given[key]) for key in self.ledger.inherited if given.get(key)}

    def storable(self, decision: AnyDecision) -> AnyDecision:
        """A decision without the text that it quotes, unless the user opted in to storing that."""
        return (
            replace(decision, content={}) if decision.content and not self.config.content.emit else decision
        )
