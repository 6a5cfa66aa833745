"""What one call needs of every budget that covers it, and holding that."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial

from ..admission import CallRequest, Cap, Caps
from ..config.root import IdentitySettings
from ..events import MAX_TOKENS, SECOND, Usage
from ..money import to_usd
from ..owner_keys import MODEL, SESSION, UNATTRIBUTED, USER
from ..prices import Prices
from ..runtime import log_once
from ..stores.transaction import Transaction
from .call_prices import CallPrices
from .claim import Claim
from .long_answers import AnswerSizes
from .rule import Rule, call_names
from .spending import Budgets

_NO_KEY = (
    'A call is checked before anything names its %s, so the budget "%s" cannot hold it to its own cap. '
    "Name it before the call is made."
)
_SLOWEST_START = 10 * SECOND
_SLOWEST_TOKEN = SECOND // 10


class CallClaims:
    """A call's `model`, `usage` and `claims`. They begin as it asks, and its `CallPlan` may change them.

    `names` has the call's session, user and attributes. Only `hold` changes any account.
    """

    def __init__(
        self,
        tx: Transaction,
        budgets: Budgets,
        prices: Prices,
        request: CallRequest,
        names: Mapping[str, str],
        service: str,
        now: int,
    ) -> None:
        self.request, self.now = request, now
        self._budgets, self._canonical = budgets, prices.canonical
        self._names, self._service = names, service
        self._call_names: dict[str, str] = {SESSION: names[SESSION]}
        self.prices = CallPrices(tx, prices, request, now)
        self.sizes = AnswerSizes.of(request, prices.assumed.output_tokens)
        self.model = request.model
        self.usage = Usage(request.input_tokens, self.sizes.assumed)
        self.claims = self.claims_for(self.usage)

    def claims_for(self, usage: Usage) -> list[Claim]:
        """One for each budget that covers the call, if it were of this size."""
        rules, now, model = self._budgets.rules, self.now, self.model
        if not rules:
            return []
        needs_provider = any(rule.needs_provider for rule in rules)
        if any(rule.needs_model for rule in rules):
            model = self.prices.served_as(model)
        provider = self.prices.provider(model) if needs_provider else ""
        names = call_names(self._names, self._names[SESSION], self._service, model, provider)
        self._call_names = names
        keys = [(rule, key, now) for rule in rules if (key := rule.key(names))]
        self._budgets.prefetch(keys)
        pico = self.prices.worst_case(self.model, usage)
        claims: list[Claim] = []
        for rule, key, _ in keys:
            balance = self._budgets.balance(rule, key, now)
            amount = rule.amount(pico, usage.input_tokens + usage.output_tokens, 1)
            claim = Claim(balance, balance.account.spent + balance.account.reserved(now), amount)
            claims.append(self._for_unknown_size(claim, usage) if self.request.unknown_size else claim)
        return claims

    def amount(self, claim: Claim, answer: int, prompt: int | None = None) -> int:
        """What the call needs of a claim's account with an answer, and perhaps a prompt, of this size."""
        prompt = self.usage.input_tokens if prompt is None else prompt
        pico = self.prices.worst_case(self.model, Usage(prompt, answer))
        return claim.rule.amount(pico, prompt + answer, 1)

    def is_guessed(self, claim: Claim) -> bool:
        """Whether the claim is in dollars, for a model that has no price."""
        return claim.rule.unit == "usd" and not self.prices.is_known(self.model)

    def awaits_price(self, claim: Claim) -> bool:
        """Whether the claim's price is guessed only until a deployment's first reply names its model."""
        return claim.rule.unit == "usd" and claim.bounds_answer and self.prices.awaits_price(self.model)

    def binds(self, rule: Rule) -> bool:
        """Whether the call, with its present model, must fit a budget to go ahead."""
        return rule.enforces and not self._is_cheap(rule)

    def may_act(self, rule: Rule) -> bool:
        """Whether a budget halts, truncates or degrades the call if it does not fit."""
        return self.binds(rule) or (rule.enforces and self._may_degrade(rule))

    @property
    def accounts(self) -> list[tuple[bool, str]]:
        """The accounts that the call holds money in, as a `Reservation` lists them."""
        return [
            (SESSION in claim.rule.parts, claim.balance.terms.ranking + claim.balance.key)
            for claim in self.claims
            if claim.rule.per != "request"
        ]

    def hold(self, reservation: str, lapses: int) -> None:
        """Reserve under every budget."""
        due = self.due(lapses)
        for claim in self.claims:
            account = claim.balance.account
            account.terms = claim.balance.terms
            account.holds = claim.others
            account.holds[reservation] = claim.hold(lapses, due)
            if claim.balance.key == UNATTRIBUTED and (rule := claim.rule).enforces:
                log_once(f"checked unattributed {rule.name}", logging.WARNING, _NO_KEY, rule.per, rule.name)

    def due(self, lapses: int) -> int:
        """When even a slow model will have answered. With no output limit, that is when the hold `lapses`."""
        if self.request.max_output_tokens is None:
            return lapses
        return self.now + _SLOWEST_START + self.usage.output_tokens * _SLOWEST_TOKEN

    def caps(self, identity: IdentitySettings, unfit: Iterable[Claim], *, reserved: bool) -> Caps:
        """Each enforcing budget, with what it has left. `unfit` has the claims that led to a decision."""
        claims = {claim.rule: claim for claim in self.claims}
        over = {(claim.rule, claim.balance.key) for claim in unfit}
        found: list[Cap] = []
        for rule in self._budgets.rules:
            if not rule.enforces or rule.per == "request":
                continue
            key, left = None, 0
            if claim := claims.get(rule):
                key = claim.balance.key
                left = max(0, claim.balance.terms.limit - claim.used - reserved * claim.amount)
            exempt = not self.may_act(rule)
            settings = (rule.name, rule.per, rule.budget.where, rule.unit, rule.cap)
            found.append(Cap(*settings, key, rule.shown(left), (rule, key) in over, exempt))
        names, keys = self._call_names, {SESSION: identity.session, USER: identity.user}
        canonical = self._canonical(names.get(MODEL, self.model))
        if not (found and reserved):
            return Caps(tuple(found), names, self.model, canonical, keys)
        usd = to_usd(self.prices.worst_case(self.model, self.usage))
        ratio = self.prices.output_to_input(self.model)
        return Caps(tuple(found), names, self.model, canonical, keys, usd, ratio)

    def _is_cheap(self, rule: Rule) -> bool:
        """Whether a budget that degrades allows this model: one that it degrades to, or one no dearer."""
        if not rule.budget.degrade_to:
            return False
        resorts = (rule.cheaper(model) or model for model in rule.budget.degrade_to)
        price = partial(self.prices.worst_case, usage=self.usage)
        return bool(rule.cheaper(self.model)) or price(self.model) <= max(map(price, resorts))

    def _may_degrade(self, rule: Rule) -> bool:
        return rule.cheaper(self.model) not in (None, self.model)

    def _for_unknown_size(self, known: Claim, usage: Usage) -> Claim:
        """Claim a full context window. Where that does not fit, one such call at a time may go ahead."""
        prompt = min(max(self.prices.context_window(self.model), usage.input_tokens), MAX_TOKENS)
        whole = known._replace(amount=self.amount(known, usage.output_tokens, prompt))
        taken = any(hold.open_ended for hold in known.others.values())
        return whole if whole.fits or taken else known._replace(open_ended=True)
