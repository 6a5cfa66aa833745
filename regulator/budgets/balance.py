"""One key of one budget at one moment: its cap, and what it has spent."""

from msgspec import Struct

from ..events import SECOND
from .accounts import Account, Terms
from .grants import Grant
from .rule import Rule


class Balance(Struct, gc=False):
    """A key's live account and grant, with the cap that follows from them at `time`."""

    rule: Rule
    key: str
    terms: Terms
    """Its `limit` is the cap in force: the key's own limit or the config's, plus credit."""
    account: Account
    grant: Grant
    time: int

    @property
    def own_limit(self) -> int:
        """The cap without credit."""
        if self.grant.limit is not None:
            return self.grant.limit
        return self.account.learned if self.is_learned else self.rule.limit(self.key)

    @property
    def is_learned(self) -> bool:
        """Whether a learned cap is in force. One that names this very key comes before it."""
        budget, learned = self.rule.budget, self.account.learned
        named = self.grant.limit is not None or self.key in self.rule.overrides
        return bool(budget.learned) and not named and 0 < learned < self.rule.limit(self.key)

    def resets_at(self, needed: int = 0) -> int | None:
        """When the window ends. For a rolling one, when enough has left it for `needed` more to fit."""
        terms, account = self.terms, self.account
        if not terms.rolling:
            return terms.ends * SECOND or None
        excess = account.spent + account.reserved(self.time) + needed - terms.limit
        if excess <= 0 or needed > terms.limit:
            return None
        # Calls in flight are taken to cost what they reserved, and leave the window last.
        return account.frees(terms, excess) or self.time + terms.rolling * SECOND + terms.slot

    def use_credit(self) -> None:
        """Pay from the key's credit for what the account has spent over its cap."""
        if self.grant.credit and self.rule.takes_credit:
            self.grant.use(self.terms.ends, self.account.spent - self.own_limit)
