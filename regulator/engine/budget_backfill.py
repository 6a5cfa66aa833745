"""Starting a new or changed budget from what its present window has already spent.

The history says what each key spent. The budget that is replaced, if there is one, says what an operator
reset or granted, and what the history does not keep apart, such as a session's spend.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cache, partial
from typing import NamedTuple, TypeVar

from ..budgets.accounts import Account
from ..budgets.balance import Balance
from ..budgets.grants import BY_UPDATE, GRANTS
from ..budgets.rule import Rule, call_names
from ..budgets.shared import ApplicationScope
from ..budgets.spending import Budgets
from ..budgets.windows import window_at
from ..config import Budget
from ..counters import Counters
from ..events import SECOND
from ..history.reading import HistoryReader
from ..history.records import QUARTER
from ..history.series import APPROXIMATE, FORGOTTEN, OTHER, OVERFLOWED, UNDECIDED, series_names
from ..operations import copy_credit_ids, credit_ids
from ..owner_keys import MODEL, PROVIDER, SERVICE, SESSION, USER
from ..policy import Policy
from ..stores import Store, Transaction
from ..stores.table import DamagedRecordError

_KEYS_AT_ONCE = 1000
_ALWAYS = 1
"""The `since` of an account that holds calls from before it was made."""

_T = TypeVar("_T")

_log = logging.getLogger("spanbrake")


class _Adjustment(NamedTuple):
    """How to change one key's account. Charges that come meanwhile are kept."""

    key: str
    seen: Account
    """The account as it was when the history was read."""
    target: Account
    """What it should have been at that moment."""


def take_over(
    store: Store,
    policy: Policy,
    known: Sequence[Budget],
    in_use: Iterable[str],
    now: int,
    scope: ApplicationScope | None = None,
) -> list[str]:
    """Fill each new or changed budget that has a window, and return their names.

    `known` are the budgets that the store has had. Those named `in_use` were counting until now.
    """
    counting, names, started = set(in_use), {rule.name for rule in policy.rules}, list[str]()
    for rule in (rule for rule in policy.rules if rule.budget.window):
        candidates = [each for each in known if each.name == rule.name or each.name not in names]
        old = _replaced(rule.budget, candidates, counting)
        if old and old.name == rule.name and old.name in counting and _same_accounts(old, rule.budget):
            continue
        takeover = _Takeover(rule, old and Rule(old, policy.prices.canonical), scope, now)
        takeover.log(takeover.run(store))
        started.append(rule.name)
    return started


def catch_up(store: Store, policy: Policy, names: Sequence[str], scope: ApplicationScope, now: int) -> None:
    """Add to these budgets what processes that lack them have spent since they took over."""
    for rule in policy.rules:
        if rule.name in names and rule.budget.window:
            _Takeover(rule, None, scope, now).run(store)


def _same_calls(a: Budget, b: Budget) -> bool:
    """Whether two budgets count the same calls, by the same keys and in the same unit."""
    return (a.per, a.unit, a.where) == (b.per, b.unit, b.where)


def _same_accounts(a: Budget, b: Budget) -> bool:
    return _same_calls(a, b) and (a.window, a.timezone) == (b.window, b.timezone)


def _services_differ(a: Budget, b: Budget) -> bool:
    """Whether `where` gives two budgets to different applications."""
    first, second = a.where.get(SERVICE), b.where.get(SERVICE)
    return bool(first and second and set(first).isdisjoint(second))


def _replaced(budget: Budget, candidates: list[Budget], counting: set[str]) -> Budget | None:
    """The earlier form of a budget: one of its name, or one that has left the config and was much like it."""
    alike = [
        old
        for old in candidates
        if old.per == budget.per
        and (old.name == budget.name or (old.window == budget.window and not _services_differ(old, budget)))
    ]
    return max(
        alike,
        key=lambda old: (old.name in counting, old.name == budget.name, _same_calls(old, budget)),
        default=None,
    )


class _Takeover:
    """One budget's take-over. Doing it twice, or in two processes at once, counts nothing twice."""

    def __init__(self, rule: Rule, old: Rule | None, scope: ApplicationScope | None, now: int) -> None:
        self._rule, self._old, self._scope, self._now, budget = rule, old, scope, now, rule.budget
        self._same_calls = bool(old and _same_calls(old.budget, budget))
        if rule.rolling:
            self._start, self._end = now - rule.rolling * SECOND, now + QUARTER
        else:
            edges = window_at(budget.window or "", budget.timezone, now)
            self._start, self._end = (edge * SECOND for edge in edges)
        self._unattributable = 0

    def run(self, store: Store) -> list[_Adjustment]:
        """Plan from one reading of the store, and write in batches. Returns the changes that it made."""
        try:
            grants, ids, changes = store.view(self.plan)
        except DamagedRecordError as error:
            _log.error(
                'The budget "%s" is new or changed, and takes nothing over: %s', self._rule.name, error
            )
            return []
        if self._old and self._old.name != self._rule.name:
            _in_batches(store, partial(copy_credit_ids, self._old.name, self._rule.name), ids)
            _in_batches(store, self.copy_grants, grants)
        _in_batches(store, self.apply, changes)
        _in_batches(store, self.recount_credit, grants)
        return changes

    def plan(self, tx: Transaction) -> tuple[list[str], list[str], list[_Adjustment]]:
        """The keys whose grants move to this budget, their credits' ids, and the accounts to change."""
        rule, old, reader = self._rule, self._old, HistoryReader(tx)
        # Read straight after the list of the history's records, so that both hold the same calls.
        own, earlier = self._accounts(tx, rule), self._accounts(tx, old) if old else {}
        if not old and any(each.since == _ALWAYS and not each.taken_over for each in own.values()):
            return [], [], []  # It has been counting since a release that kept no history.
        resets = {
            key: reset
            for key in own.keys() | earlier.keys()
            if (reset := max(each[key].reset_at for each in (own, earlier) if key in each)) >= self._start
        }
        targets = self._from_history(reader, resets)
        same_keys = bool(old and old.ranking(self._now) == rule.ranking(self._now))
        refiltered, changes = same_keys and not self._same_calls, list[_Adjustment]()
        for key in targets.keys() | earlier.keys():
            seen, target, before = own.get(key) or Account(), targets[key], earlier.get(key)
            if before and not same_keys and self._holds_only_this_window(before, resets.get(key, 0)):
                target = max(target, _with_later(before, seen), key=lambda account: account.spent)
            target.reset_at = resets.get(key, 0)
            if target.spent > seen.spent or target.reset_at > seen.reset_at or refiltered:
                changes.append(_Adjustment(key, seen, target))
        granted = list(self._granted_keys(tx))
        return granted, credit_ids(tx, old.name) if old and granted else [], changes

    def copy_grants(self, keys: Sequence[str], tx: Transaction) -> None:
        """Keep operators' limits and credit under a new name."""
        rule, old, grants, tx.now = self._rule, self._old, tx[GRANTS], self._now
        assert old
        tx.prefetch((GRANTS, [each.identity + key for key in keys for each in (old, rule)]))
        for key in keys:
            if (grant := grants[old.identity + key]).updated >= grants[rule.identity + key].updated:
                grants[rule.identity + key] = deepcopy(grant)

    def recount_credit(self, keys: Sequence[str], tx: Transaction) -> None:
        """Work out afresh what credit the present window has used, even where its account did not change."""
        rule, budgets, tx.now = self._rule, Budgets(tx, [self._rule]), self._now
        budgets.prefetch((rule, key, self._now) for key in keys)
        for key in keys:
            self._use_credit(budgets.balance(rule, key, self._now))

    def apply(self, changes: Sequence[_Adjustment], tx: Transaction) -> None:
        """Add to each account what it lacked when it was read."""
        rule, budgets, tx.now = self._rule, Budgets(tx, [self._rule]), self._now
        budgets.prefetch((rule, key, self._now) for key, _, _ in changes)
        for key, seen, target in changes:
            balance = budgets.balance(rule, key, self._now)
            account = balance.account
            if (account.taken_over, account.resets) != (seen.taken_over, seen.resets):
                continue  # Another process or an operator got there first.
            account.spent = max(0, account.spent + target.spent - seen.spent)
            account.estimated = max(0, account.estimated + target.estimated - seen.estimated)
            account.requests = max(0, account.requests + target.requests - seen.requests)
            account.move_slots(seen, target)
            account.first_at = min(filter(None, (account.first_at, target.first_at)), default=0)
            account.alerted = [*account.alerted, *target.alerted]
            account.resets += target.reset_at > account.reset_at
            account.reset_at = max(account.reset_at, target.reset_at)
            account.since, account.taken_over = _ALWAYS, max(self._now, account.taken_over + 1)
            self._use_credit(balance)
            account.adopt(budgets.balance(rule, key, self._now).terms)

    def log(self, changes: Sequence[_Adjustment]) -> None:
        """Say what was taken over, and what had to be left out."""
        rule, start = self._rule, 'The budget "%s" is new or changed, and '
        if changes:
            taken = f"{rule.shown(sum(each.target.spent for each in changes)):f} {rule.unit}"
            _log.info(start + "takes over %s from its window (keys: %d)", rule.name, taken, len(changes))
        if self._unattributable > 0 and not self._same_calls:
            left = f"{rule.shown(self._unattributable):f} {rule.unit}"
            names = " or ".join(dict.fromkeys([*rule.parts, *rule.budget.where]))
            _log.warning(start + "leaves out %s, whose %s the history lacks", rule.name, left, names)

    def _use_credit(self, balance: Balance) -> None:
        if self._rule.takes_credit:
            excess = balance.account.spent - balance.own_limit
            balance.grant.move_used(self._start // SECOND, balance.terms.ends, excess)
            balance.use_credit()

    def _accounts(self, tx: Transaction, rule: Rule) -> dict[str, Account]:
        ranking = rule.ranking(self._now)
        accounts = {key.removeprefix(ranking): each for key, each in tx.top(rule.table, ranking)}
        for account in accounts.values():
            account.roll(rule.terms(self._now, 0), self._now)
        return accounts

    def _granted_keys(self, tx: Transaction) -> Iterator[str]:
        rule, old = self._rule, self._old
        if old and old.unit == rule.unit:
            keys = tx.ranked_keys(GRANTS, BY_UPDATE)
            yield from (key.removeprefix(old.identity) for key in keys if key.startswith(old.identity))

    def _holds_only_this_window(self, account: Account, reset_at: int) -> bool:
        """Whether all that the replaced budget counted of a key belongs in this one too."""
        assert self._old
        if not self._same_calls or account.reset_at < reset_at or self._old.rolling != self._rule.rolling:
            return False
        return bool(self._rule.rolling) or account.first_at >= self._start

    def _from_history(self, reader: HistoryReader, resets: dict[str, int]) -> defaultdict[str, Account]:
        """Each key's spend, without any quarter hour that a reset or a rolling window's start divides."""
        rule, self._unattributable, key_of = self._rule, 0, cache(self._key)
        accounts = defaultdict[str, Account](lambda: Account(rule.terms(self._now, 0)))
        scope, names_of = self._scope, cache(series_names)
        edges = [*resets.values(), scope.since if scope else 0]

        def uniform(first: int, last: int) -> bool:
            return not (rule.rolling or any(first <= time // QUARTER <= last for time in edges))

        for quarter, spend, _ in reader.slices(-(-self._start // QUARTER), self._end // QUARTER, uniform):
            for series, stored in spend.counters.items():
                used, key, time = Counters(*stored), key_of(series), quarter * QUARTER
                if scope and not scope.covers(names_of(series).get(SERVICE, ""), time + QUARTER):
                    continue
                tokens = used.input_tokens + used.output_tokens + used.estimated_tokens
                amount = rule.amount(used.pico + used.estimated_pico, tokens, used.llm_calls)
                if key == "":
                    self._unattributable += amount
                elif key and time >= resets.get(key, 0):
                    estimated = rule.amount(used.estimated_pico, used.estimated_tokens, 0)
                    _add(accounts[key], (amount, estimated, used.llm_calls), time)
        return accounts

    def _key(self, series: str) -> str | None:
        """A series' account. None if the budget does not count it, and empty if that cannot be told."""
        rule, names = self._rule, series_names(series)
        if set(names.get(UNDECIDED, "").split()) & set(rule.parts):
            return None  # It is added when its trace names the key.
        # An attribute with no value may only not have been kept at the time.
        known = {"global", SERVICE, USER, MODEL, *names, *(() if APPROXIMATE in names else [PROVIDER])}
        known -= {
            name for name, value in names.items() if value == (OTHER if OVERFLOWED in names else FORGOTTEN)
        }
        call = [names.get(name, "") for name in (SESSION, SERVICE, MODEL, PROVIDER)]
        key = rule.key(call_names(names, *call))
        if key is None:
            return None if known.issuperset(rule.budget.where) else ""
        return key if known.issuperset(rule.parts) else ""


def _in_batches(
    store: Store, write: Callable[[Sequence[_T], Transaction], None], items: Sequence[_T]
) -> None:
    for start in range(0, len(items), _KEYS_AT_ONCE):
        store.transact(partial(write, items[start : start + _KEYS_AT_ONCE]))


def _add(account: Account, sums: tuple[int, int, int], time: int) -> None:
    """Add the spend, its estimated part and the requests. Any of them may be a withdrawal."""
    account.spent += sums[0]
    account.estimated += sums[1]
    account.requests += sums[2]
    account.first_at = min(account.first_at or time, time)
    if account.terms and account.terms.rolling:
        end = account.terms.slot_end(time)
        spent, estimated, requests = account.slots.get(end, (0, 0, 0))
        account.slots[end] = (spent + sums[0], estimated + sums[1], requests + sums[2])


def _with_later(old: Account, new: Account) -> Account:
    """A replaced budget's account, plus the calls that only its successor has counted."""
    summed = deepcopy(old)
    if not new.taken_over and new.first_at > old.first_at and new.since > max(old.reset_at, old.taken_over):
        parts = {end - 1: sums for end, sums in new.slots.items()}
        for time, sums in (parts or {new.first_at: (new.spent, new.estimated, new.requests)}).items():
            _add(summed, sums, time)
    return summed
