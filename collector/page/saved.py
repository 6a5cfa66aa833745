"""What a saved page holds: the answers that the sidecar's API would give, worked out for a replay."""

from datetime import datetime, timedelta
from typing import Any

from ...regulator import SpendReport
from ...regulator.decisions import iso_time
from ..replay import Replay
from .config import page_settings

MAX_SESSIONS = 10_000
_ROWS = 100
_BUDGET_KEYS = 50
_PERIODS = {"24h": timedelta(hours=24), "7d": timedelta(days=7), "30d": timedelta(days=30)}
_LAST_MINUTES = timedelta(minutes=15)


def contents(replay: Replay) -> dict[str, Any]:
    """Periods count back from the last span. Of very many sessions, those that matter most are kept."""
    settings, end = page_settings(replay.regulator.config), iso_time(replay.latest)
    everything = replay.spend()
    first, last = datetime.fromisoformat(everything["since"]), datetime.fromisoformat(end)

    def reports(since: datetime, *units: str) -> dict[str, SpendReport]:
        period = (since.isoformat(), (last + timedelta(seconds=1)).isoformat())
        found = {by: replay.spend(*period, by=by, limit=_ROWS) for by in settings["dimensions"]}
        return found | {unit: replay.spend(*period, by=unit) for unit in units}

    starts = {name: last - length for name, length in _PERIODS.items() if last - length > first}
    spend = {
        name: reports(since, "hour" if last - since <= timedelta(days=2) else "day")
        for name, since in ({"all": min(first, last)} | starts).items()
    }
    kept: list[dict[str, Any]] = []
    place = 0
    for place, record in enumerate(replay.sessions(), 1):
        if place <= MAX_SESSIONS or (record["decisions"] and len(kept) < 2 * MAX_SESSIONS):
            kept.append(record)
    return {
        "settings": settings | {"now": end},
        "spans": replay.spans,
        "spend": spend | {"15m": reports(max(last - _LAST_MINUTES, min(first, last)))},
        "budgets": [state.to_dict() for state in replay.budgets(_BUDGET_KEYS)],
        "sessions": kept,
        "left_out": place - len(kept),
    }
