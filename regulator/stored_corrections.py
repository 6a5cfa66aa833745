"""Where each user's remembered corrections are stored. The detectors read and change them."""

from .detectors import UserMemory
from .events import SECOND
from .stores.table import MIB, Lifetimes, Placement, Table
from .stores.transaction import Transaction

_RANKING = "memory"
_PAGE = 500


def _place(memory: UserMemory, _: Lifetimes) -> Placement:
    return memory.keep_seconds if memory.kinds else 0, _RANKING, memory.updated // SECOND


MEMORIES = Table("memory", UserMemory, lambda _: UserMemory(), _place, capacity=16 * MIB)


def stored_memories(tx: Transaction, user: str | None) -> dict[str, UserMemory]:
    """One user's memory, or everyone's."""
    if user is not None:
        return {user: memory} if (memory := tx[MEMORIES][user]).kinds else {}
    users: dict[str, UserMemory] = {}
    offset = 0
    while page := tx.top(MEMORIES, _RANKING, offset, _PAGE):
        users.update(page)
        offset += _PAGE
    return users


def replace_memories(tx: Transaction, users: dict[str, UserMemory]) -> int:
    """Returns how many users' memories were replaced."""
    for user, memory in users.items():
        tx[MEMORIES].overwrite(user, memory)
    return len(users)


def erase_memory(tx: Transaction, user: str) -> bool:
    """False if the user had none."""
    stored, tx[MEMORIES][user] = tx[MEMORIES][user].kinds, UserMemory()
    return bool(stored)
