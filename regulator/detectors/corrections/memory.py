"""Each user's corrections and quality, by kind of task."""

from collections.abc import Sequence
from typing import Annotated, Final

import msgspec
from msgspec import Meta, Struct

from ...config.detectors import CorrectionRule
from ...events import SECOND
from ...text import mask
from ..tasks import TASK_TERMS, similar

EXAMPLE_CHARS: Final = 200
_VERSION = 1
_MAX_KINDS = 32
_MAX_TASKS = 4
_MAX_CORRECTIONS = 10
_SMOOTHING = 0.3

_Time = Annotated[int, Meta(ge=0)]
_Task = Annotated[list[int], Meta(min_length=1, max_length=TASK_TERMS)]


class PendingFeedback(Struct, array_like=True):
    """A correction or a score, on its way to the memory of a user who may not be named yet."""

    task: Sequence[int]
    time: int
    text: int = 0
    """Finds the correction's text in the cache; 0 if no example of it is to be kept."""
    score: float | None = None
    mark: int = 0
    """The same in two reports of one correction."""


class Correction(Struct, forbid_unknown_fields=True):
    """One time that a user corrected an answer."""

    time: _Time
    example: Annotated[str, Meta(max_length=EXAMPLE_CHARS)] = ""
    mark: int = 0
    """Where not 0, the same in two reports of one correction."""


class TaskKind(Struct, forbid_unknown_fields=True):
    """One kind of task, with what the user thought of the answers to it."""

    tasks: Annotated[list[_Task], Meta(min_length=1, max_length=_MAX_TASKS)]
    """The first wording of the task, and the latest few others."""
    updated: _Time
    corrections: Annotated[list[Correction], Meta(max_length=_MAX_CORRECTIONS)] = []
    quality: Annotated[float, Meta(ge=0, le=1)] | None = None
    """An exponential moving average."""


class UserMemory(Struct, forbid_unknown_fields=True):
    """One user's corrections and quality. With no `kinds`, there is nothing to store."""

    keep_seconds: Annotated[int, Meta(ge=1, le=3650 * 86400)] = 30 * 86400
    kinds: Annotated[list[TaskKind], Meta(max_length=_MAX_KINDS)] = []

    @property
    def updated(self) -> int:
        """When it last took a correction or a score, in nanoseconds."""
        return max((kind.updated for kind in self.kinds), default=0)


class _Versioned(Struct):
    version: int


class _Export(_Versioned, forbid_unknown_fields=True):
    users: dict[Annotated[str, Meta(min_length=1)], UserMemory]


def recall(memory: UserMemory, task: Sequence[int], now: int, rule: CorrectionRule) -> TaskKind | None:
    """What is remembered of this kind of task."""
    if not memory.kinds:
        return None
    _expire(memory, now, rule)
    return _closest(memory, task)


def learn(
    memory: UserMemory, task: list[int], news: Correction | float, now: int, rule: CorrectionRule
) -> None:
    """Remember a correction, or a score."""
    memory.keep_seconds = max(1, int(rule.keep))
    _expire(memory, now, rule)
    if (kind := _closest(memory, task)) is None:
        if len(memory.kinds) >= _MAX_KINDS:
            memory.kinds.remove(min(memory.kinds, key=lambda old: (bool(old.corrections), old.updated)))
        memory.kinds.append(kind := TaskKind([task], now))
    elif task not in kind.tasks:
        kind.tasks = [kind.tasks[0], *[*kind.tasks[1:], task][1 - _MAX_TASKS :]]
    kind.updated = max(kind.updated, now)
    if isinstance(news, Correction):
        if known := next((old for old in kind.corrections if news.mark and old.mark == news.mark), None):
            known.example = known.example or news.example
        else:
            kind.corrections = [*kind.corrections[1 - _MAX_CORRECTIONS :], news]
    else:
        kind.quality = (
            news if kind.quality is None else round(kind.quality + _SMOOTHING * (news - kind.quality), 4)
        )


def encode_export(users: dict[str, UserMemory]) -> str:
    """Users' memories as versioned JSON."""
    return msgspec.json.encode(_Export(_VERSION, users)).decode()


def decode_export(text: str) -> dict[str, UserMemory]:
    """The memories in an export, with their examples masked. Raises `ValueError` if it is malformed."""
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        users = msgspec.json.decode(text, type=_Export).users if version == _VERSION else None
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ValueError(f"not a correction memory: {error}; import what an export wrote") from None
    if users is None:
        raise ValueError(f"the correction memory has version {version}, and this release reads {_VERSION}")
    for memory in users.values():
        for kind in memory.kinds:
            for correction in kind.corrections:
                correction.example = mask(correction.example)[:EXAMPLE_CHARS]
    return users


def _closest(memory: UserMemory, task: Sequence[int]) -> TaskKind | None:
    alike = [kind for kind in memory.kinds if any(similar(task, known) for known in kind.tasks)]
    return max(alike, key=lambda kind: len(kind.corrections), default=None)


def _expire(memory: UserMemory, now: int, rule: CorrectionRule) -> None:
    """Drop what is too old, and the examples if they are switched off."""
    oldest = now - int(rule.keep * SECOND)
    memory.kinds = [kind for kind in memory.kinds if kind.updated > oldest]
    for kind in memory.kinds:
        kind.corrections = [
            old if rule.examples else Correction(old.time, "", old.mark)
            for old in kind.corrections
            if old.time > oldest
        ]
