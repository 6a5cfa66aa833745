"""What a saved page holds: the answers that the sidecar's API would give, worked out for a replay."""

from datetime import datetime, timedelta
from typing import Any

from ...regulator import SessionRecord, SpendReport
from ...regulator.decisions import iso_time
from ..replay import Replay
from .config import page_settings

MAX_SESSIONS = 10_000
_ROWS = 100
_BUDGET_KEYS = 50
_PERIODS = {"24h": timedelta(hours=24), "7d": timedelta(days=7), "30d": timedelta(days=30)}
_LONGEST_BY_HOUR = timedelta(days=2)
_LAST_MINUTES = timedelta(minutes=15)


def contents(replay: Replay) -> dict[str, Any]:
    """Periods count back from the last span. Of very many sessions, those that matter most are kept."""
    settings = page_settings(replay.regulator.config)
    spend = _spend(replay, settings["dimensions"])
    kept: list[SessionRecord] = []
    place = 0
    for place, record in enumerate(replay.sessions(), 1):
        if place <= MAX_SESSIONS or (record["decisions"] and len(kept) < 2 * MAX_SESSIONS):
            kept.append(record)
    return {
        "settings": settings | {"now": iso_time(replay.latest)},
        "spans": replay.spans,
        "spend": spend,
        "budgets": [state.to_dict() for state in replay.budgets(_BUDGET_KEYS)],
        "sessions": kept,
        "left_out": place - len(kept),
    }


def _spend(replay: Replay, dimensions: list[str]) -> dict[str, dict[str, SpendReport]]:
    """A report for each period and grouping. A period that would cover all the input is left out."""

    def grouped(*period: str) -> dict[str, SpendReport]:
        return {by: replay.spend(*period, by=by, limit=_ROWS) for by in dimensions}

    def over_time(since: datetime) -> dict[str, SpendReport]:
        unit = "hour" if last - since <= _LONGEST_BY_HOUR else "day"
        return {unit: replay.spend(since.isoformat(), until, by=unit)}

    everything, last = grouped(), datetime.fromisoformat(iso_time(replay.latest))
    first = min(datetime.fromisoformat(everything["user"]["since"]), last)
    until = (last + timedelta(seconds=1)).isoformat()
    found = {
        "all": everything | over_time(first),
        "15m": grouped(max(last - _LAST_MINUTES, first).isoformat(), until),
    }
    for name, length in _PERIODS.items():
        if (since := last - length) > first:
            found[name] = grouped(since.isoformat(), until) | over_time(since)
    return found
