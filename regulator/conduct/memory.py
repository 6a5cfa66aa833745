"""Each user's corrections and quality, by kind of task."""

from collections.abc import Sequence
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from ..config.conduct import CorrectionRule
from ..detectors.tasks import TASK_TERMS, similar
from ..events import SECOND
from ..stores.table import Table, Transaction
from ..text import mask
from .notes import forget_notes

EXAMPLE_CHARS: Final = 200
_VERSION = 1
_KINDS = 32
_TASKS = 4
_CORRECTIONS = 10
_SMOOTHING = 0.3
_RANKING = "memory"
_PAGE = 500

_Time = Annotated[int, Meta(ge=0)]
_Task = Annotated[list[int], Meta(min_length=1, max_length=TASK_TERMS)]


class Correction(Struct, forbid_unknown_fields=True):
    time: _Time
    example: Annotated[str, Meta(max_length=EXAMPLE_CHARS)] = ""
    mark: int = 0
    """Where not 0, the same in two reports of one correction."""


class Kind(Struct, forbid_unknown_fields=True):
    tasks: Annotated[list[_Task], Meta(min_length=1, max_length=_TASKS)]
    """The first wording of the task, and the latest few others."""
    updated: _Time
    corrections: Annotated[list[Correction], Meta(max_length=_CORRECTIONS)] = []
    quality: Annotated[float, Meta(ge=0, le=1)] | None = None
    """An exponential moving average."""


class Memory(Struct, forbid_unknown_fields=True):
    keep_seconds: Annotated[int, Meta(ge=1, le=3650 * 86400)]
    kinds: Annotated[list[Kind], Meta(max_length=_KINDS)] = []


class _Versioned(Struct):
    version: int


class _Export(_Versioned, forbid_unknown_fields=True):
    users: dict[Annotated[str, Meta(min_length=1)], Memory]


MEMORY: Final = Table("memory", Memory, capacity=10_000)


def recall(tx: Transaction, user: str, task: Sequence[int], now: int, rule: CorrectionRule) -> Kind | None:
    """What is remembered of this user and this kind of task."""
    memory = tx.get(MEMORY, user)
    if memory is None:
        return None
    if _expire(memory, now, rule):
        _save(tx, user, memory)
    return _closest(memory, task)


def learn(
    tx: Transaction, user: str, task: list[int], news: Correction | float, now: int, rule: CorrectionRule
) -> None:
    """Remember a correction, or a score."""
    memory = tx.get(MEMORY, user) or Memory(1)
    memory.keep_seconds = max(1, int(rule.keep))
    _expire(memory, now, rule)
    if (kind := _closest(memory, task)) is None:
        if len(memory.kinds) >= _KINDS:
            memory.kinds.remove(min(memory.kinds, key=lambda old: (bool(old.corrections), old.updated)))
        memory.kinds.append(kind := Kind([task], now))
    elif task not in kind.tasks:
        kind.tasks = [kind.tasks[0], *[*kind.tasks[1:], task][1 - _TASKS :]]
    kind.updated = max(kind.updated, now)
    if isinstance(news, Correction):
        if not (news.mark and any(old.mark == news.mark for old in kind.corrections)):
            kind.corrections = [*kind.corrections[1 - _CORRECTIONS :], news]
    else:
        kind.quality = (
            news if kind.quality is None else round(kind.quality + _SMOOTHING * (news - kind.quality), 4)
        )
    _save(tx, user, memory)


def export_memory(tx: Transaction, user: str | None = None) -> str:
    """One user's memory, or everyone's, as versioned JSON."""
    users: dict[str, Memory] = {}
    if user is None:
        offset = 0
        while page := tx.top(MEMORY, _RANKING, offset, _PAGE):
            users.update(page)
            offset += _PAGE
    elif memory := tx.get(MEMORY, user):
        users[user] = memory
    return msgspec.json.encode(_Export(_VERSION, users)).decode()


def import_memory(tx: Transaction, text: str) -> int:
    """Replace the memory of each user in an export, and return how many. A malformed one changes nothing."""
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        users = msgspec.json.decode(text, type=_Export).users if version == _VERSION else None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ValueError(f"not a correction memory: {error}; import what an export wrote") from None
    if users is None:
        raise ValueError(f"the correction memory has version {version}, and this release reads {_VERSION}")
    for user, memory in users.items():
        for kind in memory.kinds:
            for correction in kind.corrections:
                correction.example = mask(correction.example)[:EXAMPLE_CHARS]
        _save(tx, user, memory)
    return len(users)


def forget(tx: Transaction, user: str) -> bool:
    """Erase one user's memory, and their text in this process. False if the store held none."""
    forget_notes(user)
    if tx.get(MEMORY, user) is None:
        return False
    tx.delete(MEMORY, user, _RANKING)
    return True


def _closest(memory: Memory, task: Sequence[int]) -> Kind | None:
    alike = [kind for kind in memory.kinds if any(similar(task, known) for known in kind.tasks)]
    return max(alike, key=lambda kind: len(kind.corrections), default=None)


def _expire(memory: Memory, now: int, rule: CorrectionRule) -> bool:
    """Drop what is too old, and the examples if they are switched off. True if anything went."""
    oldest = now - int(rule.keep * SECOND)
    kinds = [kind for kind in memory.kinds if kind.updated > oldest]
    changed = len(kinds) < len(memory.kinds)
    memory.kinds = kinds
    for kind in kinds:
        kept = [
            old if rule.examples else Correction(old.time, "", old.mark)
            for old in kind.corrections
            if old.time > oldest
        ]
        changed = changed or kept != kind.corrections
        kind.corrections = kept
    return changed


def _save(tx: Transaction, user: str, memory: Memory) -> None:
    if memory.kinds:
        latest = max(kind.updated for kind in memory.kinds)
        tx.put(MEMORY, user, memory, memory.keep_seconds, _RANKING, latest // SECOND)
    else:
        tx.delete(MEMORY, user, _RANKING)
