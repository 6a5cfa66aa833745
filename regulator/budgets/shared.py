"""The budgets' settings as held in the store, so that all who share it go by the same caps.

For each budget's name, the process that last started or reloaded decides. No process is made to
enforce a budget that its own config lacks, unless it was given no config at all.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from ..config import Budget
from ..events import SECOND
from ..runtime import log_once
from ..stores.table import NOT_STORED, Lifetimes, Placement, Table
from ..stores.transaction import Transaction

_CONFIRM_EVERY = 60 * SECOND
_IN_USE = 150 * SECOND
_DIFFERS = "Another process's config has other settings for the budget %s. They apply here too."
_LACKS = "Another process on this store has the budget %s. This one's config lacks it, so it is off here."


class SharedBudgets(Struct, gc=False):
    settings: dict[str, str] = {}
    """Each budget's settings as JSON, by its name."""
    confirmed: dict[str, int] = {}
    """When a running process last said that it has each budget."""
    latest: list[str] = []
    """The budgets of the process that last started or reloaded."""

    def known(self) -> list[Budget]:
        """Every budget that the store has had, except any that only a later release can read."""
        budgets: list[Budget] = []
        for settings in self.settings.values():
            with suppress(ValueError):
                budgets.append(Budget.model_validate_json(settings))
        return budgets

    def in_use(self, now: int) -> list[str]:
        running = [name for name, time in self.confirmed.items() if time > now - _IN_USE]
        return list(dict.fromkeys([*self.latest, *running]))


def _place(shared: SharedBudgets, _: Lifetimes) -> Placement:
    return (None, None, 0) if shared.settings else NOT_STORED


SHARED = Table("b", SharedBudgets, lambda _: SharedBudgets(), _place, capacity=None)


class BudgetSharing:
    """One process's side of it. `own` is None for a process that has no config and follows the others."""

    def __init__(self, own: Sequence[Budget] | None, *, publishes: bool) -> None:
        self._follows_all = own is None
        self._own = {budget.name: budget.model_dump_json(exclude_defaults=True) for budget in own or ()}
        self._publishes = self.unpublished = publishes and own is not None
        self._in_force = self._own

    def must_write(self, shared: SharedBudgets, now: int) -> bool:
        own = self._own
        same = shared.latest == [*own] and own.items() <= shared.settings.items()
        self.unpublished = self.unpublished and not same
        due = any(shared.confirmed.get(name, 0) <= now - _CONFIRM_EVERY for name in own)
        return self.unpublished or (self._publishes and due)

    def write(self, tx: Transaction, now: int) -> SharedBudgets:
        """Publish this process's budgets, or confirm that it still has them."""
        shared = tx[SHARED][""]
        if self.unpublished:
            # A budget that has left the config comes back if a process that still has it confirms it.
            shared.settings |= self._own
            shared.latest, shared.confirmed = [*self._own], {}
        shared.settings = self._own | shared.settings
        shared.confirmed |= dict.fromkeys(self._own, now)
        return shared

    def changed_budgets(self, shared: SharedBudgets, now: int) -> list[Budget] | None:
        """The budgets to go by from now on, or None if they are as before."""
        self.unpublished, in_use, own = False, shared.in_use(now), self._own
        in_force = {
            name: shared.settings.get(name) or own[name] for name in (in_use if self._follows_all else own)
        }
        if not self._follows_all:
            _warn(_DIFFERS, [name for name in own if in_force[name] != own[name]])
            _warn(_LACKS, [name for name in in_use if name not in own])
        if in_force == self._in_force:
            return None
        budgets = [Budget.model_validate_json(settings) for settings in in_force.values()]
        self._in_force = in_force
        return budgets


def _warn(message: str, names: list[str]) -> None:
    if names:
        log_once(f"{message} {names}", logging.WARNING, message, ", ".join(map(repr, names)))
