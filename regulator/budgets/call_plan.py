"""How a call can go ahead under every budget: as it is, cheaper, shorter, or not at all."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence

from ..admission import Caps, short_name
from ..config.root import IdentitySettings
from ..decisions import AnyDecision, DegradeModel
from ..events import Usage
from .call_claims import CallClaims
from .claim import Claim
from .decisions import exceeded, halted
from .long_answers import AnswerPlan, AnswerSizes, Room
from .session_budgets import RefusedRequest, SessionBudgets
from .wait_order import Shortage, behind_waiter, note_wait

_SHORTEST_ANSWER = 64
_SHORTEST_PROMPT = 256
_STEPS = 1000


class CallPlan:
    """Changes the model and the size of a `call` until it fits, and gives the `decisions` that this took.

    Only `note_wait` changes any account.
    """

    def __init__(self, call: CallClaims) -> None:
        self.call, sizes = call, call.sizes
        self.limits: tuple[int | None, int | None] = (None, None)
        """What the call must lower its input and its output to."""
        self.wait_for: tuple[str, ...] = ()
        """As in an `Admission`. If there are any, the rest of the plan does not count."""
        self._shortages: Sequence[Shortage] = ()
        self._found: list[tuple[Claim, AnyDecision]] = []
        if not all(claim.fits for claim in call.claims):
            self._enforce()
        if self.wait_for or any(decision.stops for _, decision in self._found):
            return
        may_wait = call.request.may_wait and self._is_beside_others()
        if may_wait or sizes.limit != "kept" or sizes.longest > sizes.assumed:
            self._plan_answer()
        if may_wait and not self.wait_for:
            awaited = [
                each for each in call.claims if each.balance.account.waiter and call.may_act(each.rule)
            ]
            self.wait_for = _short_names(behind_waiter(claim, call.request) for claim in awaited)

    def _enforce(self) -> None:
        """Degrade, truncate or refuse a call that does not fit, unless it is to wait."""
        call = self.call
        self._degrade()
        if call.request.may_wait:
            over = [claim for claim in call.claims if not claim.fits and call.binds(claim.rule)]
            shortages = [*map(self._shortage, over)]
            if shortages and all(each.in_the_way for each in shortages):
                self._wait(shortages)
                return
        if any(self._over("truncate")):
            self._truncate()
        for claim in call.claims:
            if not claim.fits and call.binds(claim.rule):
                reserved = claim.used - claim.balance.account.spent
                output = call.usage.output_tokens if self._output_limit_is_the_cause(claim) else 0
                stop = halted(
                    claim.balance,
                    claim.amount,
                    reserved,
                    model=call.model,
                    guessed=call.is_guessed(claim),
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
                        claim.amount, self.call.request.model, decision.stops, self.call.now
                    )
            if state.announce(claim.balance, decision.kind):
                fresh.append(decision)
        return fresh

    def note_wait(self) -> None:
        """Have later calls leave this one room in the accounts that it waits for."""
        note_wait(self.call.claims, self._shortages, self.call.request)

    def caps(self, identity: IdentitySettings, *, reserved: bool) -> Caps:
        """Each enforcing budget, with what it has left for this call's key."""
        return self.call.caps(identity, [claim for claim, _ in self._found], reserved=reserved)

    def _output_limit_is_the_cause(self, claim: Claim) -> bool:
        """Whether the longest answer alone is more than the whole cap, while a short one would fit."""
        call = self.call
        return (
            call.amount(claim, call.usage.output_tokens, 0) > claim.balance.terms.limit
            and claim._replace(amount=call.amount(claim, _SHORTEST_ANSWER)).fits
        )

    def _shortage(self, claim: Claim) -> Shortage:
        """No call is in the way if the claim would not fit once they had all ended at no cost."""
        call = self.call
        used = claim.used - sum(hold.amount for hold in claim.not_overdue.values())
        amount = call.amount(claim, call.usage.output_tokens)
        alone = Claim(claim.balance, used, amount, open_ended=call.request.unknown_size)
        if claim.rule.unit == "calls" or not alone.fits:
            return Shortage(alone, ())
        return Shortage(
            alone, claim.in_the_way(lambda hold: not alone._replace(used=used + hold.amount).fits)
        )

    def _degrade(self) -> None:
        """Step down to cheaper models while a budget that degrades has no room."""
        call = self.call
        tried = {call.model}
        while True:
            steps = ((claim, claim.rule.cheaper(call.model)) for claim in self._over("degrade_model"))
            claim, cheaper = next((step for step in steps if step[1] and step[1] not in tried), (None, None))
            if not (claim and cheaper):
                return
            self._found = [(claim, exceeded(claim.balance, call.model))]
            call.model = cheaper
            tried.add(cheaper)
            call.claims = call.claims_for(call.usage)

    def _truncate(self) -> None:
        """Shrink the prompt and the answer by the same share, as little as will fit."""
        call = self.call
        full, least = call.usage, call.request.min_input_tokens
        least_input = min(full.input_tokens, _SHORTEST_PROMPT if least is None else least)
        least_output = min(full.output_tokens, _SHORTEST_ANSWER)

        def cut(step: int) -> Usage:
            kept = _STEPS - step
            return Usage(
                max(least_input, full.input_tokens * kept // _STEPS),
                max(least_output, full.output_tokens * kept // _STEPS),
            )

        def fits(step: int) -> bool:
            call.claims = call.claims_for(cut(step))
            return not any(self._over("truncate"))

        over = list(self._over("truncate"))
        step = bisect_left(range(_STEPS + 1), True, key=fits)
        if fits(min(step, _STEPS)):
            call.usage = cut(step)
            self.limits = (call.usage.input_tokens, call.usage.output_tokens)
            sizes = {
                "max_input_tokens": call.usage.input_tokens,
                "max_output_tokens": call.usage.output_tokens,
            }
            for claim in over:
                self._found.append((claim, exceeded(claim.balance, call.model, **sizes)))

    def _plan_answer(self) -> None:
        """Hold room for a long answer, and set an output limit or wait where there is too little."""
        call = self.call
        request, assumed = call.request, call.usage.output_tokens
        sizes = call.sizes if self.limits[0] is None else AnswerSizes(assumed, assumed, assumed)
        if sizes.limit == "added" and request.deployment and any(map(call.awaits_price, call.claims)):
            # A limit at the assumed price would cut answers that the cap can pay for.
            sizes = AnswerSizes(assumed, sizes.longest, sizes.longest)
        rooms = {
            at: Room(
                claim,
                call.amount if self._holds_extra(claim, sizes) else lambda _claim, _answer: 0,
                assumed,
                call.amount(claim, assumed) if request.unknown_size else claim.amount,
            )
            for at, claim in enumerate(call.claims)
            if claim.rule.unit != "calls" and call.may_act(claim.rule)
        }
        answer = AnswerPlan(sizes, [*rooms.values()], may_wait=request.may_wait)
        if answer.blocked:
            self._wait(answer.blocked)
            return
        for at, room in rooms.items():
            call.claims[at] = room.claim_for(answer.longest)
        if sizes.limit == "lowered":
            call.usage = Usage(call.usage.input_tokens, answer.longest)
        if answer.limit:
            self.limits = (None, answer.limit)

    def _holds_extra(self, claim: Claim, sizes: AnswerSizes) -> bool:
        """Whether the call holds room for a long answer. If not, it still waits for what other calls hold."""
        if sizes.limit == "lowered":
            return True
        # A guessed price is so high that room for a long answer leaves none for other calls.
        return claim.bounds_answer and (not self.call.is_guessed(claim) or self.call.awaits_price(claim))

    def _is_beside_others(self) -> bool:
        """Whether other calls may hold money in the same accounts, or wait for it."""
        return any(claim.balance.account.holds or claim.balance.account.waiter for claim in self.call.claims)

    def _wait(self, shortages: Sequence[Shortage]) -> None:
        self._shortages = shortages
        self.wait_for = _short_names(each.in_the_way for each in shortages)

    def _over(self, action: str) -> Iterator[Claim]:
        """The claims that do not fit, of the budgets whose `on_exceed` is `action`."""
        for claim in self.call.claims:
            if claim.rule.enforces and claim.rule.budget.on_exceed == action and not claim.fits:
                yield claim


def _short_names(by_account: Iterable[Collection[str]]) -> tuple[str, ...]:
    return tuple({short_name(name): None for names in by_account for name in names})
