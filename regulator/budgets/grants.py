"""What an operator has granted one key of a budget: a limit of its own, and credit."""

from typing import Final

from msgspec import Struct

from ..events import SECOND
from ..stores.table import Lifetimes, Placement, Table

_WINDOWS_KEPT = 3


class Grant(Struct, omit_defaults=True, gc=False):
    """One key's own limit and credit. Amounts are picodollars, tokens or calls."""

    limit: int | None = None
    """Takes the place of the config's cap."""
    credit: int = 0
    """All that was given, less what earlier windows used."""
    used: dict[int, int] = {}
    """The credit that each of the latest windows has used, by the second at which the window ends."""
    updated: int = 0

    def available(self, window_ends: int) -> int:
        """The credit that one window may use."""
        return self.credit - sum(used for ends, used in self.used.items() if ends != window_ends)

    def use(self, window_ends: int, excess: int) -> None:
        """Note by how much a window's spend is now over its limit. Credit pays for that, while it lasts."""
        if 0 < window_ends * SECOND <= self.updated:
            return  # A late span must not spend credit that was given after its window had ended.
        if used := max(0, min(excess, self.available(window_ends))):
            self.used[window_ends] = used
        else:
            self.used.pop(window_ends, None)
        if len(self.used) > _WINDOWS_KEPT:
            self.credit -= self.used.pop(min(self.used.keys() - {window_ends}))

    def move_used(self, window_starts: int, window_ends: int, excess: int) -> None:
        """After a change of window, count credit that overlapping windows used towards this one's excess.

        Both hold the same calls, which must be paid for once. What is beyond the excess stays used.
        """
        for ends in sorted(self.used.keys() - {window_ends}, reverse=True):
            paid = self.used.get(window_ends, 0)
            if not 0 < ends <= window_starts and (moved := min(self.used[ends], excess - paid)) > 0:
                self.used[window_ends] = paid + moved
                if rest := self.used.pop(ends) - moved:
                    self.used[ends] = rest


def _place(grant: Grant, _: Lifetimes) -> Placement:
    # An emptied grant is kept, so that it replaces the one under its budget's earlier name in a rollback.
    return None if grant.updated else 0, BY_UPDATE, grant.updated / SECOND


BY_UPDATE: Final = "grants"
GRANTS = Table("g", Grant, lambda _: Grant(), _place, capacity=None)
