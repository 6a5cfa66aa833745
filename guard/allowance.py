"""Which calls may go ahead while the brake is unreachable."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from typing import Final, NamedTuple

from cachetools import LRUCache

from ..regulator.admission import Admission, CallRequest, Cap, Caps
from ..regulator.budgets.rule import Rule, call_names
from ..regulator.config.budgets import Budget, Unit, split_key
from ..regulator.decisions import OPERATOR_STOP, Decision
from ..regulator.events import Usage
from ..regulator.ids import bounded
from ..regulator.owner_keys import FALLBACK_SESSION, MODEL, PROVIDER, SERVICE, SESSION, USER, first_given
from ..regulator.prices.names import canonical_model
from ..regulator.runtime import watch_forks
from ..semconv.providers.reply import worst_usage

BLIND_CALLS: Final = 20
"""How many calls go ahead where the guard cannot tell what a cap has left, or what they cost."""
_REMEMBERED: Final = 10_000
"""How many sessions, stops and keys of each budget."""
_OUTPUT_TO_INPUT_PRICE: Final = (1, 10)
"""The range of that ratio among models. Where a model's is unknown, the end that costs more counts."""

CallerKey = tuple[str, str]
"""A session and a user. Either is "" where the guard does not know it."""


Amounts = dict[Unit, Decimal]
"""So much of each unit that a cap may be in. Empty for a call that cost nothing."""


@dataclass(slots=True)
class _Account:
    """One key of one budget."""

    unit: Unit
    left: Decimal
    """As the brake last said."""
    exceeded: bool = False
    """Its last check did not fit, so a call of unknown price may not either."""
    spent: Decimal = Decimal(0)
    """By the unchecked calls that `left` does not include."""
    undelivered: Decimal = Decimal(0)
    """By those that the brake has not heard of, which its next answer will not include either."""

    def fits(self, spend: Amounts, is_priced: bool) -> bool:
        has_room = self.spent < self.left and self.spent + spend[self.unit] <= self.left
        return has_room and (is_priced or not self.exceeded)

    def add(self, spend: Amounts, sign: int = 1) -> None:
        amount = sign * spend.get(self.unit, Decimal(0))
        self.spent, self.undelivered = self.spent + amount, self.undelivered + amount


class UncheckedCall(NamedTuple):
    """What a call is counted as, and against which accounts."""

    spend: Amounts
    accounts: list[_Account]
    is_blind: bool
    """It is one of the `BLIND_CALLS`."""


class Quote(NamedTuple):
    """The worst case of a call, and the price that the brake reserved for it."""

    usage: Usage
    usd: Decimal
    output_to_input: float | None

    def scaled_to(self, usage: Usage, *, same_model: bool) -> Decimal:
        """The price of another call."""
        known = self.output_to_input if same_model else None
        return max(
            self.usd * _weight(usage, ratio) / max(_weight(self.usage, ratio), 1)
            for ratio in (_OUTPUT_TO_INPUT_PRICE if known is None else [known])
        )


def quote_for(request: CallRequest, admission: Admission) -> Quote | None:
    """What an admission says of the price of the model that was asked for. None if degraded or truncated."""
    caps = admission.caps
    if caps is None or caps.reserved_usd is None:
        return None
    if admission.model != request.model or admission.max_input_tokens is not None:
        return None
    # A limit that was lowered is what the brake priced. One that was added is not.
    limit = request.max_output_tokens and (admission.max_output_tokens or request.max_output_tokens)
    return Quote(worst_usage(request.input_tokens, limit), caps.reserved_usd, caps.output_to_input)


class OfflineAllowance:
    """Remembers what the brake last said of each budget's keys, and keeps unchecked calls within that."""

    def __init__(self) -> None:
        self._caps: Caps | None = None
        self._accounts = defaultdict[tuple[str, str, Unit], LRUCache[str, _Account]](
            lambda: LRUCache(_REMEMBERED)
        )
        """Apart for each budget, so that a stream of new sessions cannot push out a tenant."""
        self._sessions = LRUCache[str, dict[str, str]](_REMEMBERED)
        """The names that the brake last found for a session, some of which only it may know."""
        self._models = LRUCache[tuple[str, str, str], Caps](256)
        """The last answer about a model, provider and host, for the names that budgets know them by."""
        self._stops = LRUCache[str, Decision](_REMEMBERED)
        self._quotes = LRUCache[tuple[str, str], Quote](256)
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._undelivered = self._blind = 0

    @property
    def caps_sessions(self) -> bool:
        """Whether the brake's last answer had a budget that is kept per session."""
        caps = self._caps
        return caps is not None and any(SESSION in split_key(cap.per) for cap in caps.budgets)

    def note(self, caller: CallerKey, request: CallRequest, admission: Admission) -> None:
        """Remember the brake's answer to a check."""
        caps, decision = admission.caps, admission.decision
        assert caps, "the answer to a check always has its caps"
        names = caps.names
        with self._lock:
            self._caps = caps
            if session := self._caller(caller, request)[0]:
                self._sessions[session] = names
            if decision.reason == OPERATOR_STOP:
                self._stops[names[SESSION]] = decision
            else:
                self._stops.pop(names[SESSION], None)
            self._models[caps.model, request.provider, request.host] = caps
            if len(self._accounts) > len(caps.budgets):  # The config has changed.
                for gone in self._accounts.keys() - {(cap.budget, cap.per, cap.unit) for cap in caps.budgets}:
                    del self._accounts[gone]
            for cap in caps.budgets:
                if cap.key is not None:
                    account = self._account(cap, cap.key)
                    account.left, account.exceeded, account.spent = (
                        cap.left,
                        cap.exceeded,
                        account.undelivered,
                    )
            if quote := quote_for(request, admission):
                self._quotes[request.model, request.service_tier] = quote

    def note_stop(self, decision: Decision) -> None:
        """Remember an operator's stop, if that is what a settlement was answered with."""
        if decision.reason == OPERATOR_STOP:
            with self._lock:
                self._stops[decision.session] = decision

    def names(self, caller: CallerKey, request: CallRequest) -> dict[str, str]:
        """Whose call it is. Like the brake, it takes what the call leaves out from its session."""
        with self._lock:
            session, user = self._caller(caller, request)
            earlier = self._sessions.get(session, {})
        given = request.attributes | {USER: user, SERVICE: request.service}
        names = earlier | {name: bounded(value) for name, value in given.items() if value}
        return names | {SESSION: earlier.get(SESSION) or bounded(session) or request.reservation}

    def stop(self, session: str) -> Decision | None:
        """The operator's stop that stands for a session, if the guard has heard of one."""
        with self._lock:
            return self._stops.get(session)

    def take(
        self, names: dict[str, str], request: CallRequest, limit: int | None, may_be_capped: bool
    ) -> UncheckedCall | None:
        """Count one more unchecked call and return what it was counted as, or None if there is no room."""
        with self._lock:
            seen = self._models.get((request.model, request.provider, request.host))
            known = seen.names if seen else {}
            model, provider = known.get(MODEL, request.model), known.get(PROVIDER) or request.provider
            canonical = seen.canonical_model if seen else canonical_model(model)
            names = call_names(names, names[SESSION], names.get(SERVICE, ""), model, provider)
            exempt = {cap.budget for cap in seen.budgets if cap.exempt} if seen else set[str]()
            is_priced = (request.model, request.service_tier) in self._quotes and not request.unknown_size
            spend = self._priced(request, worst_usage(request.input_tokens, request.max_output_tokens))
            accounts, fits, is_blind = list[_Account](), True, may_be_capped and not self._caps
            for cap in self._caps.budgets if self._caps else ():
                rule = Rule(Budget(cap.budget, cap.per, calls=0, where=cap.where), lambda _: canonical)
                # The brake may know a model that it has not been asked about by another name or provider.
                is_blind |= not seen and (rule.needs_model or rule.needs_provider)
                if key := rule.key(names):
                    accounts.append(account := self._account(cap, key))
                    if cap.budget not in exempt:
                        fits, is_blind = fits and account.fits(spend, is_priced), is_blind or not is_priced
            if limit is not None:
                fits = self._undelivered < limit
            elif is_blind:
                fits = fits and self._blind < BLIND_CALLS
            if not fits:
                return None
            self._undelivered, self._blind = self._undelivered + 1, self._blind + is_blind
            for account in accounts:
                account.add(spend)
            return UncheckedCall(spend, accounts, is_blind)

    def correct(self, taken: UncheckedCall, used: tuple[CallRequest, Usage] | None) -> UncheckedCall:
        """Count a finished call as what it used, which is None if it cost nothing."""
        with self._lock:
            spend = self._priced(*used) if used else {}
            for account in taken.accounts:
                account.add(taken.spend, -1)
                account.add(spend)
            return taken._replace(spend=spend)

    def delivered(self, taken: UncheckedCall) -> None:
        """The brake has now heard of an unchecked call, so its later answers include it."""
        with self._lock:
            self._undelivered, self._blind = self._undelivered - 1, self._blind - taken.is_blind
            for account in taken.accounts:
                account.undelivered -= taken.spend.get(account.unit, 0)

    def _caller(self, caller: CallerKey, request: CallRequest) -> CallerKey:
        """The session and the user. A sidecar may read them from attributes that only its config names."""
        attributes, identity = request.attributes, self._caps.identity if self._caps else {}
        session = request.session or first_given(attributes, identity.get(SESSION, ())) or caller[0]
        user = request.user or first_given(attributes, identity.get(USER, ())) or caller[1]
        return session or attributes.get(FALLBACK_SESSION) or request.trace_id, user

    def _account(self, cap: Cap, key: str) -> _Account:
        accounts = self._accounts[cap.budget, cap.per, cap.unit]
        if (account := accounts.get(key)) is None:
            account = accounts[key] = _Account(cap.unit, cap.fresh)
        return account

    def _priced(self, request: CallRequest, usage: Usage) -> Amounts:
        """The guard has no prices, so it scales the last worst case that the brake gave for the model."""
        own = self._quotes.get((request.model, request.service_tier))
        quotes = [own] if own else self._quotes.values()
        prices = (quote.scaled_to(usage, same_model=quote is own) for quote in quotes)
        tokens = Decimal(usage.input_tokens + usage.output_tokens)
        return {"usd": max(prices, default=Decimal(0)), "tokens": tokens, "calls": Decimal(1)}


def _weight(usage: Usage, ratio: float) -> Decimal:
    return usage.input_tokens + Decimal(f"{ratio:.6f}") * usage.output_tokens
