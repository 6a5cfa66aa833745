"""How a call can go ahead under every budget: as it is, cheaper, shorter, or not at all."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial

from ..admission import CallRequest, Cap, Caps, short_name
from ..config.root import IdentitySettings
from ..decisions import AnyDecision, DegradeModel
from ..events import MAX_TOKENS, SECOND, Usage
from ..money import to_usd
from ..owner_keys import MODEL, SESSION, USER
from ..prices import Prices
from ..stores.transaction import Transaction
from .call_prices import CallPrices
from .claim import Claim
from .decisions import exceeded, halted
from .long_answers import AnswerPlan, AnswerSizes, Room
from .rule import Rule, call_names
from .session_budgets import RefusedRequest, SessionBudgets
from .spending import Budgets
from .wait_order import Shortage, behind_waiter, note_wait

_SHORTEST_ANSWER = 64
_SHORTEST_PROMPT = 256
_STEPS = 1000
_SLOWEST_START = 10 * SECOND
_SLOWEST_TOKEN = SECOND // 10


class CallPlan:
    """Works out the `model`, `usage` and `decisions` for one call.

    `names` has the call's session, user and attributes. Working it out changes no account.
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
        self._budgets, self._canonical, self._now = budgets, prices.canonical, now
        self.prices = CallPrices(tx, prices, request, now)
        self._request, self._names, self._service = request, names, service
        self._sizes = sizes = AnswerSizes.of(request, prices.assumed.output_tokens)
        self.model = request.model
        self.usage = Usage(request.input_tokens, sizes.assumed)
        self.limits: tuple[int | None, int | None] = (None, None)
        """What the call must lower its input and its output to."""
        self.wait_for: tuple[str, ...] = ()
        """As in an `Admission`. If there are any, the rest of the plan does not count."""
        self._shortages: Sequence[Shortage] = ()
        self._found: list[tuple[Claim, AnyDecision]] = []
        self._call_names: dict[str, str] = {SESSION: names[SESSION]}
        self.claims = self._claims_for(self.usage)
        if not all(claim.fits for claim in self.claims):
            self._enforce()
        if self.wait_for or any(decision.stops for _, decision in self._found):
            return
        may_wait = request.may_wait and self._is_beside_others()
        if may_wait or sizes.limit != "kept" or sizes.longest > sizes.assumed:
            self._plan_answer()
        if may_wait and not self.wait_for:
            acting = [claim for claim in self.claims if self._may_act(claim.rule)]
            self.wait_for = _short_names(behind_waiter(claim, request) for claim in acting)

    def _enforce(self) -> None:
        """Degrade, truncate or refuse a call that does not fit, unless it is to wait."""
        self._degrade()
        if self._request.may_wait:
            over = [claim for claim in self.claims if not claim.fits and self._binds(claim.rule)]
            shortages = [*map(self._shortage, over)]
            if shortages and all(each.in_the_way for each in shortages):
                self._wait(shortages)
                return
        if any(self._over("truncate")):
            self._truncate()
        for claim in self.claims:
            if not claim.fits and self._binds(claim.rule):
                reserved = claim.used - claim.balance.account.spent
                output = self.usage.output_tokens if self._output_limit_is_the_cause(claim) else 0
                stop = halted(
                    claim.balance,
                    claim.amount,
                    reserved,
                    model=self.model,
                    guessed=self._is_guessed(claim),
                    output_tokens=output,
                )
                self._found.append((claim, stop))

    @property
    def decisions(self) -> list[AnyDecision]:
        """One for each budget that the call, as it was asked for, does not fit."""
        return [decision for _, decision in self._found]

    def announce(self, state: SessionBudgets) -> list[AnyDecision]:
        """Remember in the session what did not fit, and return the decisions that it has not had yet."""
        state.refused = {}
        fresh: list[AnyDecision] = []
        for claim, decision in self._found:
            rule = claim.rule
            if rule.per != "request":
                state.count(rule, claim.balance.key, 0)
                if decision.stops or isinstance(decision, DegradeModel):
                    state.refused[rule.name] = RefusedRequest(
                        claim.amount, self._request.model, decision.stops, self._now
                    )
            if state.announce(claim.balance, decision.kind):
                fresh.append(decision)
        return fresh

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

    def note_wait(self) -> None:
        """Have later calls leave this one room in the accounts that it waits for."""
        note_wait(self.claims, self._shortages, self._request)

    def due(self, lapses: int) -> int:
        """When even a slow model will have answered. With no output limit, that is when the hold `lapses`."""
        if self._request.max_output_tokens is None:
            return lapses
        return self._now + _SLOWEST_START + self.usage.output_tokens * _SLOWEST_TOKEN

    def caps(self, identity: IdentitySettings, *, reserved: bool) -> Caps:
        """Each enforcing budget, with what it has left for this call's key."""
        claims = {claim.rule: claim for claim in self.claims}
        over = {(claim.rule, claim.balance.key) for claim, _ in self._found}
        found: list[Cap] = []
        for rule in self._budgets.rules:
            if not rule.enforces or rule.per == "request":
                continue
            key, left = None, 0
            if claim := claims.get(rule):
                key = claim.balance.key
                left = max(0, claim.balance.terms.limit - claim.used - reserved * claim.amount)
            exempt = self._is_cheap(rule) and not self._may_degrade(rule)
            settings = (rule.name, rule.per, rule.budget.where, rule.unit, rule.cap)
            found.append(Cap(*settings, key, rule.shown(left), (rule, key) in over, exempt))
        names, keys = self._call_names, {SESSION: identity.session, USER: identity.user}
        canonical = self._canonical(names.get(MODEL, self.model))
        usd = to_usd(self.prices.worst_case(self.model, self.usage)) if found and reserved else None
        return Caps(tuple(found), names, self.model, canonical, keys, usd)

    def _amount(self, claim: Claim, answer: int, prompt: int | None = None) -> int:
        """What the call needs of a claim's account with an answer, and perhaps a prompt, of this size."""
        prompt = self.usage.input_tokens if prompt is None else prompt
        pico = self.prices.worst_case(self.model, Usage(prompt, answer))
        return claim.rule.amount(pico, prompt + answer, 1)

    def _output_limit_is_the_cause(self, claim: Claim) -> bool:
        """Whether the longest answer alone is more than the whole cap, while a short one would fit."""
        return (
            self._amount(claim, self.usage.output_tokens, 0) > claim.balance.terms.limit
            and claim._replace(amount=self._amount(claim, _SHORTEST_ANSWER)).fits
        )

    def _is_guessed(self, claim: Claim) -> bool:
        """Whether the claim is in dollars, for a model that has no price."""
        return claim.rule.unit == "usd" and not self.prices.is_known(self.model)

    def _shortage(self, claim: Claim) -> Shortage:
        """No call is in the way if the claim would not fit once they had all ended at no cost."""
        used = claim.used - sum(hold.amount for hold in claim.not_overdue.values())
        amount = self._amount(claim, self.usage.output_tokens)
        alone = Claim(claim.balance, used, amount, open_ended=self._request.unknown_size)
        if claim.rule.unit == "calls" or not alone.fits:
            return Shortage(alone, ())
        return Shortage(
            alone, claim.in_the_way(lambda hold: not alone._replace(used=used + hold.amount).fits)
        )

    def _binds(self, rule: Rule) -> bool:
        return rule.enforces and not self._is_cheap(rule)

    def _is_cheap(self, rule: Rule) -> bool:
        """Whether a budget that degrades allows this model: one that it degrades to, or one no dearer."""
        if not rule.budget.degrade_to:
            return False
        resorts = (rule.cheaper(model) or model for model in rule.budget.degrade_to)
        price = partial(self.prices.worst_case, usage=self.usage)
        return bool(rule.cheaper(self.model)) or price(self.model) <= max(map(price, resorts))

    def _may_degrade(self, rule: Rule) -> bool:
        return rule.cheaper(self.model) not in (None, self.model)

    def _degrade(self) -> None:
        """Step down to cheaper models while a budget that degrades has no room."""
        tried = {self.model}
        while True:
            steps = ((claim, claim.rule.cheaper(self.model)) for claim in self._over("degrade_model"))
            claim, cheaper = next((step for step in steps if step[1] and step[1] not in tried), (None, None))
            if not (claim and cheaper):
                return
            self._found = [(claim, exceeded(claim.balance, self.model))]
            self.model = cheaper
            tried.add(cheaper)
            self.claims = self._claims_for(self.usage)

    def _truncate(self) -> None:
        """Shrink the prompt and the answer by the same share, as little as will fit."""
        full, least = self.usage, self._request.min_input_tokens
        least_input = min(full.input_tokens, _SHORTEST_PROMPT if least is None else least)
        least_output = min(full.output_tokens, _SHORTEST_ANSWER)

        def cut(step: int) -> Usage:
            kept = _STEPS - step
            return Usage(
                max(least_input, full.input_tokens * kept // _STEPS),
                max(least_output, full.output_tokens * kept // _STEPS),
            )

        def fits(step: int) -> bool:
            self.claims = self._claims_for(cut(step))
            return not any(self._over("truncate"))

        over = list(self._over("truncate"))
        step = bisect_left(range(_STEPS + 1), True, key=fits)
        if fits(min(step, _STEPS)):
            self.usage = cut(step)
            self.limits = (self.usage.input_tokens, self.usage.output_tokens)
            sizes = {
                "max_input_tokens": self.usage.input_tokens,
                "max_output_tokens": self.usage.output_tokens,
            }
            for claim in over:
                self._found.append((claim, exceeded(claim.balance, self.model, **sizes)))

    def _plan_answer(self) -> None:
        """Hold room for a long answer, and set an output limit or wait where there is too little."""
        request, assumed = self._request, self.usage.output_tokens
        sizes = self._sizes if self.limits[0] is None else AnswerSizes(assumed, assumed, assumed)
        if sizes.limit == "added" and request.deployment and any(map(self._awaits_price, self.claims)):
            # A limit at the assumed price would cut answers that the cap can pay for.
            sizes = AnswerSizes(assumed, sizes.longest, sizes.longest)
        rooms = {
            at: Room(
                claim,
                self._amount if self._holds_extra(claim, sizes) else lambda *_: 0,
                assumed,
                self._amount(claim, assumed) if request.unknown_size else claim.amount,
            )
            for at, claim in enumerate(self.claims)
            if claim.rule.unit != "calls" and self._may_act(claim.rule)
        }
        answer = AnswerPlan(sizes, [*rooms.values()], may_wait=request.may_wait)
        if answer.blocked:
            self._wait(answer.blocked)
            return
        for at, room in rooms.items():
            self.claims[at] = room.claim_for(answer.longest)
        if sizes.limit == "lowered":
            self.usage = Usage(self.usage.input_tokens, answer.longest)
        if answer.limit:
            self.limits = (None, answer.limit)

    def _may_act(self, rule: Rule) -> bool:
        """Whether a budget halts, truncates or degrades the call if it does not fit."""
        return self._binds(rule) or (rule.enforces and self._may_degrade(rule))

    def _holds_extra(self, claim: Claim, sizes: AnswerSizes) -> bool:
        """Whether the call holds room for a long answer. If not, it still waits for what other calls hold."""
        if sizes.limit == "lowered":
            return True
        # A guessed price is so high that room for a long answer leaves none for other calls.
        return claim.bounds_answer and (not self._is_guessed(claim) or self._awaits_price(claim))

    def _awaits_price(self, claim: Claim) -> bool:
        """Whether the claim's price is guessed only until a deployment's first reply names its model."""
        return claim.rule.unit == "usd" and claim.bounds_answer and self.prices.awaits_price(self.model)

    def _is_beside_others(self) -> bool:
        """Whether other calls may hold money in the same accounts, or wait for it."""
        return any(claim.balance.account.holds or claim.balance.account.waiter for claim in self.claims)

    def _wait(self, shortages: Sequence[Shortage]) -> None:
        self._shortages = shortages
        self.wait_for = _short_names(each.in_the_way for each in shortages)

    def _over(self, action: str) -> Iterator[Claim]:
        """The claims that do not fit, of the budgets whose `on_exceed` is `action`."""
        for claim in self.claims:
            if claim.rule.enforces and claim.rule.budget.on_exceed == action and not claim.fits:
                yield claim

    def _claims_for(self, usage: Usage) -> list[Claim]:
        rules, now, model = self._budgets.rules, self._now, self.model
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
            claims.append(self._for_unknown_size(claim, usage) if self._request.unknown_size else claim)
        return claims

    def _for_unknown_size(self, known: Claim, usage: Usage) -> Claim:
        """Claim a full context window. Where that does not fit, one such call at a time may go ahead."""
        prompt = min(max(self.prices.context_window(self.model), usage.input_tokens), MAX_TOKENS)
        whole = known._replace(amount=self._amount(known, usage.output_tokens, prompt))
        taken = any(hold.open_ended for hold in known.others.values())
        return whole if whole.fits or taken else known._replace(open_ended=True)


def _short_names(by_account: Iterable[Collection[str]]) -> tuple[str, ...]:
    return tuple({short_name(name): None for names in by_account for name in names})
