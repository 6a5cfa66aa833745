"""The answer to a question about spend, as users read it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any, NotRequired, TypedDict

from msgspec import Struct

from ..counters import Counters, total, usage_fields
from ..money import usd_text
from ..owner_keys import AGENT
from ..prices import Prices
from ..stores.transaction import Transaction
from . import comparison
from .finding_kinds import Finding, finding
from .periods import ALL, CALENDAR, Moment, QueryError, ReportPeriod, read_period
from .query import BUILT_IN, Group, Sums, Where, add_up
from .reading import HistoryReader
from .records import QUARTER, QUARTERS_A_DAY
from .series import MARK

Row = dict[str, Any]
"""The counters of a session record's `models`, with each name that was grouped by as a further key."""

_MAX_FINDINGS = 100
_ROUNDED = (
    "Some days are too old to be kept by the hour, so each counts whole, at its noon in UTC. "
    "Raise history.keep_hours to keep more."
)
_BACKFILLED = "Spend from before the history was kept is worked out from sessions, and placed at their start."
_NOT_KEPT = (
    'Some of this period\'s spend was recorded while the history did not keep "{}". '
    "That spend has no value for it, and a filter on a value leaves it out."
)
_OVERFLOWED = (
    'Some days had more series than history.max_series. The rest are under "other", '
    "which a filter on a user or an attribute leaves out."
)


class SpendChange(TypedDict):
    """How spend differs from that of the period before. Amounts are signed, exact USD."""

    since: str
    until: str
    totals: Row
    """Those of the period before."""
    change_usd: str
    causes: dict[str, str]
    """The parts of the change: `calls`, `prompt_length`, `answer_length`, `model`, `cache`, `price` and
    `unknown_price`."""
    by: list[str]
    rows: list[Row]
    """Who accounts for the change, the largest first, with `before_usd`, `cost_usd` and `change_usd`."""


class SpendReport(TypedDict):
    """Where the money went in one period, and how much of it was avoidable. All values are JSON."""

    since: str
    until: str
    timezone: str
    by: list[str]
    totals: Row
    rows: list[Row]
    """In the order of time, and then the most expensive first."""
    more_rows: int
    """How many rows a `limit` left out. The totals include them."""
    findings: list[Finding]
    """The most expensive first."""
    approximate: bool
    notes: list[str]
    """Why the figures are approximate, or not all kept apart."""
    compare: NotRequired[SpendChange]


class SpendQuery(Struct, frozen=True):
    """The arguments of `Regulator.spend`."""

    since: Moment
    until: Moment
    by: Sequence[str]
    where: Where
    timezone: str
    compare: bool
    limit: int | None


def report(
    tx: Transaction, query: SpendQuery, attributes: Iterable[str], prices: Prices, now: int
) -> SpendReport:
    """Answer a query, or raise `QueryError`. `attributes` are those that the config keeps."""
    reader, by = HistoryReader(tx), list(query.by)
    days = list(reader.days) or [now // QUARTER // QUARTERS_A_DAY]
    extent = (days[0] * QUARTERS_A_DAY, (days[-1] + 1) * QUARTERS_A_DAY)
    period = read_period(query.since, query.until, query.timezone, now, extent)
    if units := CALENDAR.keys() & query.where.keys():
        raise QueryError(f'where: "{units.pop()}" is a time; choose the period with since and until')
    if query.compare and query.since == ALL:
        period = _later_half(period)
    sums = add_up(reader, period, by, query.where, prices.canonical)
    known = {*BUILT_IN, AGENT, *attributes, *sums.names}
    if not known.issuperset([*by, *query.where]):
        latest = ReportPeriod(extent[1] - QUARTERS_A_DAY, extent[1], period.zone)
        _refuse_unknown(query, known | add_up(reader, latest, (), {}, prices.canonical).names)

    shown = sorted(sums.groups.items(), key=lambda item: (-item[1].pico, -item[1].llm_calls))[: query.limit]
    if times := [place for place, name in enumerate(by) if name in CALENDAR]:
        shown.sort(key=lambda item: [item[0][place] for place in times])
    ranked = sorted(sums.avoidable.items(), key=lambda item: -item[1].pico)[:_MAX_FINDINGS]
    found = SpendReport(
        since=period.text(period.start),
        until=period.text(period.end),
        timezone=query.timezone,
        by=by,
        totals=usage_fields(total(sums.groups.values())),
        rows=[dict(zip(by, group, strict=True)) | usage_fields(used) for group, used in shown] if by else [],
        more_rows=len(sums.groups) - len(shown) if by else 0,
        findings=[finding(*about, avoidable) for about, avoidable in ranked if avoidable.pico > 0],
        approximate=False,
        notes=[],
    )
    read = [sums]
    if query.compare:
        found["compare"], earlier = _compare(reader, period, query, prices)
        read.append(earlier)
    rounded, backfilled = any(each.rounded for each in read), any(each.backfilled for each in read)
    notes = {_ROUNDED: rounded, _BACKFILLED: backfilled, _OVERFLOWED: any(each.overflowed for each in read)}
    found["approximate"], found["notes"] = rounded or backfilled, [note for note in notes if notes[note]]
    found["notes"] += map(_NOT_KEPT.format, sorted({name for each in read for name in each.not_kept}))
    return found


def _later_half(period: ReportPeriod) -> ReportPeriod:
    """Nothing comes before all spend, so its later days are compared with its earlier ones."""
    days = (period.end - period.start) // QUARTERS_A_DAY
    if days < 2:
        raise QueryError("compare: all spend is within one day; give the later part with since and until")
    return period._replace(start=period.end - days // 2 * QUARTERS_A_DAY)


def _refuse_unknown(query: SpendQuery, known: set[str]) -> None:
    attributes = sorted(name for name in known - {*BUILT_IN, AGENT} if not name.startswith(MARK))
    names = [*BUILT_IN, *attributes]
    for argument, given in (("by", query.by), ("where", query.where)):
        for name in (name for name in given if name not in known):
            hint = "".join(f' Did you mean "{close}"?' for close in get_close_matches(name, names, 1))
            raise QueryError(
                f'{argument}: the history has no "{name}".{hint} It has {", ".join(names)}. '
                f'To keep an attribute from now on, add "history: {{attributes: [{name}]}}" to the config.'
            )


def _compare(
    reader: HistoryReader, period: ReportPeriod, query: SpendQuery, prices: Prices
) -> tuple[SpendChange, Sums]:
    """How a period differs from the one before, and that earlier period's sums."""
    who = [name for name in query.by if name not in CALENDAR] or ["service", "agent"]
    by, earlier = list(dict.fromkeys([*who, *comparison.BY])), period.before()
    before, after = (add_up(reader, each, by, query.where, prices.canonical) for each in (earlier, period))

    def regroup(sums: Sums, names: Sequence[str]) -> dict[Group, Counters]:
        places, groups = [by.index(name) for name in names], dict[Group, list[Counters]]()
        for group, counters in sums.groups.items():
            groups.setdefault(tuple(group[place] for place in places), []).append(counters)
        return {group: total(listed) for group, listed in groups.items()}

    causes = comparison.explain(
        regroup(before, comparison.BY),
        regroup(after, comparison.BY),
        lambda model, provider: prices.token_rates(model, provider, period.start * QUARTER),
    )
    old, new = ({group: used.pico for group, used in regroup(sums, who).items()} for sums in (before, after))
    changes = [(group, old.get(group, 0), new.get(group, 0)) for group in new | old]
    changes.sort(key=lambda change: -abs(change[2] - change[1]))
    rows: list[Row] = [
        dict(zip(who, group, strict=True))
        | {"before_usd": usd_text(was), "cost_usd": usd_text(now), "change_usd": usd_text(now - was)}
        for group, was, now in changes[: query.limit]
        if now != was
    ]
    change = SpendChange(
        since=earlier.text(earlier.start),
        until=earlier.text(earlier.end),
        totals=usage_fields(total(before.groups.values())),
        change_usd=usd_text(sum(causes.values())),
        causes={name: usd_text(pico) for name, pico in causes.items()},
        by=who,
        rows=rows,
    )
    return change, before
