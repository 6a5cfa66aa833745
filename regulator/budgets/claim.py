"""What one call needs of one account."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from .accounts import Hold
from .balance import Balance
from .rule import Rule


class Claim(NamedTuple):
    """The fields from `amount` on are those of the `Hold` that it becomes."""

    balance: Balance
    used: int
    """Spent and reserved."""
    amount: int
    open_ended: bool = False
    extra: int = 0
    open_answer: bool = False

    @property
    def fits(self) -> bool:
        """Whether the account has room. One that is at its cap has none, even for a free call."""
        limit = self.balance.terms.limit
        return self.used + self.amount <= limit and self.used < max(1, limit)

    @property
    def rule(self) -> Rule:
        """The account's budget."""
        return self.balance.rule

    @property
    def bounds_answer(self) -> bool:
        """Whether a long answer could pass a cap that is meant to hold. A budget that degrades has none."""
        rule = self.balance.rule
        return rule.enforces and rule.unit != "calls" and not rule.budget.degrade_to

    @property
    def others(self) -> dict[str, Hold]:
        """The holds of the calls that are under way."""
        now = self.balance.time
        return {name: hold for name, hold in self.balance.account.holds.items() if hold.lapses > now}

    @property
    def not_overdue(self) -> dict[str, Hold]:
        """Those of the `others` that are worth waiting for."""
        return {name: hold for name, hold in self.others.items() if hold.due > self.balance.time}

    def in_the_way(self, is_cause: Callable[[Hold], bool]) -> Collection[str]:
        """The calls to wait for: those that keep this one out by themselves, or else all of them."""
        # If such a call is stuck, a steady flow of other calls must not keep the wait going.
        holds = self.not_overdue
        return [name for name, hold in holds.items() if is_cause(hold)] or holds

    def hold(self, lapses: int, due: int) -> Hold:
        """What the account keeps for the call."""
        return Hold(
            self.amount, lapses, self.open_ended, self.extra, self.open_answer, due, self.balance.time
        )
