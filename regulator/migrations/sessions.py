"""Format 1's sessions with their steps and decisions, and each user's corrections."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec

from ..budgets.session_budgets import SessionBudgets
from ..decisions import AnyDecision, CircuitBreak
from ..detectors import DetectorState, UserMemory
from ..owner_keys import MODEL
from ..sessions.session import DECISIONS, MAX_STOPS, SESSIONS, STEPS, STOPS, PastStop, Session, Step
from ..sessions.stopped import STOPPED, StoppedSession
from ..stored_corrections import MEMORIES
from ..stores.backend import Write
from ..stores.paged_list import PagedList
from ..stores.table import Table
from .conversion import Conversion
from .detector_state import from_format_1
from .format_1 import OldSession
from .history import Backfill

_UNCHANGED: tuple[tuple[str, Any, Table[Any]], ...] = (
    ("sd:", list[AnyDecision], DECISIONS.table),
    ("sb:", int, STOPS),
    ("memory:", UserMemory, MEMORIES),
)
_PARTS = 4
"""Each page of steps becomes this many."""

_log = logging.getLogger("spanbrake")


def convert(conversion: Conversion, history: Backfill) -> Iterator[Write]:
    """The writes for all sessions, their pages, and the correction memories."""
    for id, old, ttl in conversion.scan("s:", OldSession):
        session = _session(conversion, old)
        yield from conversion.write(SESSIONS, id, session, ttl)
        yield from conversion.write(STOPPED, id, StoppedSession(session.break_at, session.pico), ttl)
        yield from history.add_session(old)
    for key, steps, ttl in conversion.scan("ss:", list[Step]):
        page, _, owner = key.partition(":")
        for part in range(_PARTS):
            some = steps[part * len(steps) // _PARTS : (part + 1) * len(steps) // _PARTS]
            yield from conversion.write(STEPS.table, f"{int(page) * _PARTS + part}:{owner}", some, ttl)
    for prefix, kind, table in _UNCHANGED:
        for key, record, ttl in conversion.scan(prefix, kind):
            yield from conversion.write(table, key, record, ttl)


def _session(conversion: Conversion, old: OldSession) -> Session:
    keys = {budget: _keys(conversion, budget, counts) for budget, counts in old.accounts.items()}
    decisions = _decisions(conversion, old)
    stops = [PastStop(each) for each in decisions if isinstance(each, CircuitBreak)]
    del stops[1 : 1 - MAX_STOPS]
    # A break may be older than the oldest decision that is kept.
    break_at = (stops[0].decision.time or 1) if stops else conversion.get("sb:" + old.id, int) or 0
    detectors = _detector_state(old)
    for name, totals in old.tools.items():
        totals.quoted, totals.quoted_errors = detectors.quoted.get(name) or (0, 0)
    return Session(
        id=old.id,
        named=old.named,
        user=old.user,
        service=old.service,
        started=old.started,
        updated=old.updated,
        pico=old.pico,
        duration=old.duration,
        models=old.counters,
        tools=old.tools,
        has_replies=old.has_replies,
        break_at=break_at,
        last_model=next((step.name for step in reversed(old.steps.head) if step.kind == "model"), ""),
        steps=PagedList(old.steps.head, old.steps.pages * _PARTS),
        decisions=old.decisions,
        decided=list(dict.fromkeys((each.kind, each.reason) for each in decisions)),
        stops=stops,
        budgets=SessionBudgets(keys, old.wanting, old.raised),
        detectors=detectors,
    )


def _decisions(conversion: Conversion, old: OldSession) -> list[AnyDecision]:
    keys = DECISIONS.keys(old.id, old.decisions)
    pages = (conversion.get("sd:" + key, list[AnyDecision]) or [] for key in keys)
    return [*chain.from_iterable(pages), *old.decisions.head]


def _keys(conversion: Conversion, budget: str, counts: dict[str, int]) -> dict[str, int]:
    if conversion.per.get(budget) != MODEL:
        return counts
    merged = Counter[str]()
    for model, count in counts.items():
        merged[conversion.policy.prices.canonical(model)] += count
    return dict(merged)


def _detector_state(old: OldSession) -> DetectorState:
    try:
        return from_format_1(old.conduct)
    except (msgspec.ValidationError, ValueError, TypeError, LookupError) as error:
        _log.error("The detectors' state of session %r is damaged (%s); they start afresh", old.id, error)
        return DetectorState()
