"""A call's reservation, from its check to its settlement."""

from collections.abc import Sequence

from msgspec import Struct

from ..events import Usage
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table
from ..stores.transaction import Transaction
from .accounts import ACCOUNTS, SESSION_ACCOUNTS, Account

HeldAccounts = Sequence[tuple[bool, str]]
"""The accounts that hold money for a call: whether each is a session's own, and its key in the store."""


class Reservation(Struct, array_like=True, gc=False):
    """A call that was admitted. It is blank, with no `time`, where none was made or it has expired."""

    names: dict[str, str] = {}
    service: str = ""
    model: str = ""
    provider: str = ""
    usage: Usage = Usage()
    trace_id: str = ""
    span_id: str = ""
    time: int = 0
    accounts: HeldAccounts = ()
    host: str = ""
    inherited: tuple[str, ...] = ()
    """The keys in `names` that came from its trace. A span that is yet to come may give them other values."""
    prompt: int = 0
    """As `Observation.prompt`."""
    deployment: bool = False


def read_accounts(tx: Transaction, accounts: HeldAccounts) -> list[Account]:
    """The live records of these accounts."""
    held = [(SESSION_ACCOUNTS if own else ACCOUNTS, key) for own, key in accounts]
    tx.prefetch(*[(table, [key]) for table, key in held])
    return [tx[table][key] for table, key in held]


def release_holds(tx: Transaction, name: str, accounts: HeldAccounts) -> None:
    """Give a reservation's money back to its accounts."""
    for account in read_accounts(tx, accounts):
        account.holds.pop(name, None)


def _place(reservation: Reservation, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.reservations + lifetimes.spans, None, 0) if reservation.time else NOT_STORED


RESERVATIONS = Table("r", Reservation, lambda _: Reservation(), _place, capacity=32 * MIB)
