"""Periods as people write them, and the calendar that groups spend."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from ..config.budgets import known_zone
from ..events import SECOND
from .records import QUARTER, QUARTER_SECONDS

Moment = str | datetime | None

DEFAULT_SINCE: Final = "30d"
ALL: Final = "all"
CALENDAR: Final[dict[str, Callable[[datetime], str]]] = {
    "hour": lambda time: time.replace(minute=0).isoformat(timespec="minutes").replace("+00:00", "Z"),
    "day": lambda time: time.date().isoformat(),
    "week": lambda time: _start_of("week", time).date().isoformat(),
    "month": lambda time: time.date().isoformat()[:7],
}
"""What a row shows for each unit of time. A week is shown as its Monday."""

_AGO: Final = re.compile(r"(\d{1,6}) ?([mhdw])")
_UNIT_SECONDS: Final = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_NAMED: Final = re.compile(r"(this|last)[ _-](day|week|month|year)")
_SYNONYMS: Final = {"today": "this day", "yesterday": "last day"}
_FORMS: Final = (
    "write a date or a time such as 2026-07-01 or 2026-07-01T09:00, a month such as 2026-07, an age such as "
    '24h or 7d, "today", "yesterday", or "this" or "last" with "week", "month" or "year"'
)


class QueryError(ValueError):
    """A question to the history that cannot be answered as it is put. The message says how to put it."""


class ReportPeriod(NamedTuple):
    """From one quarter hour until just before another, each counted from the Unix epoch."""

    start: int
    end: int
    zone: ZoneInfo

    def local(self, quarter: int) -> datetime:
        """The start of a quarter hour, in the period's time zone."""
        return datetime.fromtimestamp(quarter * QUARTER_SECONDS, self.zone)

    def text(self, quarter: int) -> str:
        """The start of a quarter hour, in ISO 8601."""
        return self.local(quarter).isoformat().replace("+00:00", "Z")

    def before(self) -> "ReportPeriod":
        """The period to compare with: as many whole months or days before it, or else as long a time."""
        start, end = self.local(self.start), self.local(self.end)
        if start == _start_of("month", start) and end == _start_of("month", end):
            earlier = _add_months(start, (start.year - end.year) * 12 + start.month - end.month)
        elif start == _start_of("day", start) and end == _start_of("day", end):
            earlier = start - (end - start)  # By the wall clock, as both are in one zone.
        else:
            return ReportPeriod(2 * self.start - self.end, self.start, self.zone)
        return ReportPeriod(_quarter(earlier), self.start, self.zone)


def read_period(
    since: Moment, until: Moment, timezone: str, now: int, extent: tuple[int, int]
) -> ReportPeriod:
    """The period that a user asked for, rounded outwards to quarter hours. Raises `QueryError`.

    `extent` is the quarter hours between which the history has spend.
    """
    try:
        zone = ZoneInfo(known_zone(timezone))
    except ValueError as error:
        raise QueryError(f"timezone: {error}") from None
    present = datetime.fromtimestamp(now // SECOND, zone)
    last = _read("until", until, present)[0] if until else None
    if since == ALL:
        end = _quarter(last, up=True) if last else extent[1]
        return ReportPeriod(min(extent[0], end - 1), end, zone)
    first, natural_end = _read("since", since or DEFAULT_SINCE, present if since else last or present)
    last = last or natural_end
    if first >= last if last else first.timestamp() > max(now // SECOND, extent[1] * QUARTER_SECONDS):
        what = f"is not before until ({last.isoformat()})" if last else "is in the future"
        raise QueryError(f"since ({first.isoformat()}) {what}")
    start = _quarter(first)
    return ReportPeriod(start, _quarter(last, up=True) if last else max(now // QUARTER + 1, start + 1), zone)


def read_times(since: Moment, until: Moment, now: int) -> tuple[int, int]:
    """The start and end in nanoseconds of a period in UTC. Either is 0 where the period is open."""
    period = read_period(since or ALL, until, "UTC", now, (0, 1))
    return period.start * QUARTER, period.end * QUARTER if since not in (None, ALL) or until else 0


def _read(name: str, given: str | datetime, now: datetime) -> tuple[datetime, datetime | None]:
    """A moment, and with it the end of a period that is named as a whole, such as `last month`."""
    with suppress(ValueError, OverflowError):
        start, end = (given, None) if isinstance(given, datetime) else _parse(given.strip(), now)
        if 1970 <= start.year < 3000:
            return start if start.tzinfo else start.replace(tzinfo=now.tzinfo), end
    raise QueryError(f'{name}: "{given}" is not a time from 1970 on; {_FORMS}')


def _parse(text: str, now: datetime) -> tuple[datetime, datetime | None]:
    words = _SYNONYMS.get(text.lower(), text.lower())
    if words == "now":
        return now, None
    if ago := _AGO.fullmatch(words):
        return datetime.fromtimestamp(now.timestamp() - int(ago[1]) * _UNIT_SECONDS[ago[2]], now.tzinfo), None
    if named := _NAMED.fullmatch(words):
        start = _start_of(named[2], now)
        return (start, None) if named[1] == "this" else (_start_of(named[2], start - timedelta(1)), start)
    if re.fullmatch(r"\d{4}-\d\d", text):
        start = datetime.fromisoformat(text + "-01").replace(tzinfo=now.tzinfo)
        return start, _add_months(start, 1)
    return datetime.fromisoformat(text), None


def _start_of(unit: str, time: datetime) -> datetime:
    day = time.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if unit == "week":
        return day - timedelta(day.weekday())
    return day if unit == "day" else day.replace(day=1, month=1 if unit == "year" else day.month)


def _add_months(time: datetime, months: int) -> datetime:
    year, month = divmod(time.year * 12 + time.month - 1 + months, 12)
    return time.replace(year=year, month=month + 1)


def _quarter(time: datetime, *, up: bool = False) -> int:
    quarter, rest = divmod(time.timestamp(), QUARTER_SECONDS)
    return int(quarter) + (up and rest > 0)
