"""Calendar windows in a time zone."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from ..events import SECOND

_QUARTER_HOUR = 900


def window_at(window: str, timezone: str, time: int) -> tuple[int, int]:
    """The start and end, in epoch seconds, of the window that holds `time`. Weeks start on Monday."""
    # Every zone's offset is a whole number of quarter hours.
    return _window(window, timezone, time // (_QUARTER_HOUR * SECOND) * _QUARTER_HOUR)


@lru_cache(maxsize=1024)
def _window(window: str, timezone: str, second: int) -> tuple[int, int]:
    local = datetime.fromtimestamp(second, ZoneInfo(timezone))
    if window == "hour":
        start = second - local.minute * 60
        return start, start + 3600
    first = local.replace(hour=0, minute=0, fold=0)
    if window == "day":
        following = first + timedelta(days=1)
    elif window == "week":
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=32)).replace(day=1)
    return int(first.timestamp()), int(following.timestamp())
