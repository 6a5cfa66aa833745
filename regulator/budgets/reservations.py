"""Reserving a call's worst case before it is made."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from ..admission import CallRequest
from ..decisions import AnyDecision, DegradeModel
from ..desk import Desk
from ..events import SECOND, Cost, Usage
from ..sessions.session import Session, Want
from ..stores import Table
from .accounts import ACCOUNTS, Account, Release
from .rule import UNATTRIBUTED, Place, Rule
from .spending import is_news, note_key
from .verdicts import exceeded, figure, halted

_SHORTEST_ANSWER = 64
_SHORTEST_PROMPT = 256
_STEPS = 1000


class Reservation(Struct, array_like=True):
    names: dict[str, str]
    service: str
    model: str
    provider: str
    usage: Usage
    trace_id: str
    span_id: str
    time: int
    holds: list[Place] = []


RESERVATIONS = Table("r", Reservation, capacity=100_000)


class _Claim(NamedTuple):
    rule: Rule
    key: str
    place: Place
    account: Account
    used: int
    """Spent and reserved."""
    amount: int

    @property
    def fits(self) -> bool:
        return self.used + self.amount <= self.place.limit and self.used < max(1, self.place.limit)


class Plan:
    """How one call can go ahead under every budget: as it is, cheaper, shorter, or not at all."""

    def __init__(self, desk: Desk, request: CallRequest, names: dict[str, str]) -> None:
        self._desk, self._request, self._names = desk, request, names
        self.model = request.model
        output = request.max_output_tokens
        self.usage = Usage(
            request.input_tokens, desk.policy.assumed.output_tokens if output is None else output
        )
        self.truncated = False
        self.found: list[tuple[_Claim, AnyDecision]] = []
        self._claims: list[_Claim] = []
        self._degrade()
        if any(self._over("truncate")):
            self._truncate()
        for claim in self._claims:
            rule = claim.rule
            if not claim.fits and rule.enforces and not self._is_cheap(rule):
                self.found.append(
                    (claim, halted(rule, claim.key, claim.account.spent, desk.now, **_need(claim)))
                )

    def hold(self, reservation: str) -> list[Place]:
        desk = self._desk
        lapses = desk.now + int(desk.policy.config.retention.reservations * SECOND)
        places: list[Place] = []
        for rule, _, place, account, _, amount in self._claims:
            if rule.per != "request":
                account.holds = {name: held for name, held in account.holds.items() if held[1] > desk.now}
                account.holds[reservation] = (amount, lapses)
                share = account.spent / max(place.limit, 1)
                desk.tx.put(ACCOUNTS, place.account, account, place.ttl, place.ranking, share)
                places.append(place)
        return places

    def news(self, session: Session) -> list[AnyDecision]:
        """Remember in the session what did not fit, and return the decisions that it has not had yet."""
        session.wanting = {}
        fresh: list[AnyDecision] = []
        for claim, decision in self.found:
            rule = claim.rule
            if rule.per != "request":
                note_key(session, rule, claim.key, 0)
                if decision.stops or isinstance(decision, DegradeModel):
                    session.wanting[rule.name] = Want(
                        claim.amount, self._request.model, decision.stops, self._desk.now
                    )
            if is_news(session, rule, claim.place, claim.account, decision.kind):
                fresh.append(decision)
        return fresh

    def _is_cheap(self, rule: Rule) -> bool:
        """Whether a budget that degrades lets this model by: it is, or costs no more than, a last resort."""
        desk, models = self._desk, rule.budget.degrade_to

        def price(model: str) -> int:
            return desk.policy.worst(Cost(model), self.usage, desk.now)

        resorts = (rule.cheaper(model) or model for model in models)
        return bool(rule.cheaper(self.model)) or any(price(self.model) <= price(model) for model in resorts)

    def _degrade(self) -> None:
        tried = {self.model}
        while True:
            self._claims = self._claims_for(self.usage)
            steps = ((claim, claim.rule.cheaper(self.model)) for claim in self._over("degrade_model"))
            claim, cheaper = next((step for step in steps if step[1] and step[1] not in tried), (None, None))
            if not (claim and cheaper):
                return
            decision = exceeded(claim.rule, claim.key, claim.account.spent, self._desk.now, self.model)
            self.found = [(claim, decision)]
            self.model = cheaper
            tried.add(cheaper)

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
            self._claims = self._claims_for(cut(step))
            return not any(self._over("truncate"))

        over = list(self._over("truncate"))
        step = bisect_left(range(_STEPS + 1), True, key=fits)
        if fits(min(step, _STEPS)):
            self.usage, self.truncated = cut(step), True
            sizes = {
                "max_input_tokens": self.usage.input_tokens,
                "max_output_tokens": self.usage.output_tokens,
            }
            for claim in over:
                self.found.append(
                    (
                        claim,
                        exceeded(
                            claim.rule, claim.key, claim.account.spent, self._desk.now, self.model, **sizes
                        ),
                    )
                )

    def _over(self, action: str) -> Iterator[_Claim]:
        for claim in self._claims:
            if claim.rule.enforces and claim.rule.budget.on_exceed == action and not claim.fits:
                yield claim

    def _claims_for(self, usage: Usage) -> list[_Claim]:
        desk, cost = self._desk, Cost(self.model, None, self._request.provider)
        if not desk.policy.rules:
            return []
        pico, quote = desk.policy.worst(cost, usage, desk.now), desk.policy.prices.quote(cost, desk.now)
        names = self._names | {"model": self.model, "provider": quote.provider if quote else cost.provider}
        keys = [(rule, rule.key(names) or UNATTRIBUTED) for rule in desk.policy.rules if rule.covers(names)]
        places = [rule.place(key, desk.now, desk.now) for rule, key in keys]
        desk.tx.prefetch((ACCOUNTS, place.account) for place in places)
        claims: list[_Claim] = []
        for (rule, key), place in zip(keys, places, strict=True):
            account = desk.tx.get(ACCOUNTS, place.account) or Account()
            used = account.spent + account.reserved(desk.now)
            claims.append(_Claim(rule, key, place, account, used, rule.amount(pico, usage, 1)))
        return claims


def _need(claim: _Claim) -> dict[str, object]:
    reserved = claim.used - claim.account.spent
    return {"needed": figure(claim.rule, claim.amount), "reserved": figure(claim.rule, reserved)}


def free(desk: Desk, name: str, reservation: Reservation) -> None:
    for place in reservation.holds:
        desk.tx.amend(ACCOUNTS, place.account, Release(place, name))
    reservation.holds = []
    desk.tx.put(RESERVATIONS, name, reservation, desk.policy.reservation_ttl)
