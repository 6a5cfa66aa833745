"""What the ledger stores of each span and trace. None of it is prompt, answer or tool text.

Records are stored as arrays, so a new field goes last and needs a default.
"""

from itertools import product
from typing import Final, final

from msgspec import Struct

from ..admission import RETRIEVABLE_SECONDS
from ..decisions import AnyDecision
from ..events import SECOND, Cost, Progress, Source
from ..stores.paged_list import PagedList, Pages
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table
from ..updates import CostUpdate

# A span's state.
AWAITED: Final = 0
"""Known only as another span's parent, or from its log records."""
OPEN: Final = 1
ENDED: Final = 2

# The kinds of model call that can lie beneath a span, as bits.
UNMETERED: Final = 1
METERED: Final = 2
EMBEDDINGS: Final = 4

MAX_DEPTH: Final = 256

SpanKey = tuple[str, str]
"""A trace id and a span id."""


@final
class ToolCharge(Struct, frozen=True, array_like=True, gc=False):
    """What one span adds to its session's tool counts, or with `sign` -1 takes back."""

    sign: int
    call: str
    session: str
    service: str
    names: dict[str, str]
    time: int
    duration: int
    ran: str | None
    """The tool's name, on the tool's own span."""
    failed: bool
    requested: tuple[str, ...]
    """The tools that a model's reply asked for."""


class SpanRecord(Struct, array_like=True, gc=False):
    """One span: first what it reported, then what the ledger made of that."""

    trace: str
    id: str
    state: int = AWAITED
    parent: str = ""
    start: int = 0
    end: int = 0
    names: dict[str, str] | None = None
    """What the span itself names."""
    source: Source = "span"
    service: str = ""
    scope: str = ""
    cost: Cost | None = None
    tool: str = ""
    """`tool` or `mcp`, on a tool's own span."""
    tool_name: str = ""
    tool_failed: bool = False
    requested: tuple[str, ...] = ()
    """The tools that the reply asked for."""
    event_kinds: int = 0
    """The kinds of event that it holds, as bits."""
    logs: "LogRecords | None" = None

    below: tuple[str, ...] = ()
    """The first few model calls and tools beneath it, with no tool in between."""
    covers: int = 0
    """Which kinds of model call lie anywhere beneath it."""
    covers_by_time: bool = False
    """It is an agent's span, and a call whose ancestors are missing ran within it."""
    duplicates: tuple[SpanKey, ...] = ()
    """Other reports of the same call."""
    owner: dict[str, str] | None = None
    """The names that it had, its own and inherited, when it was last charged."""
    dependents: PagedList[str] | None = None
    """Descendants whose names depend on this span, which has not ended."""
    charge: CostUpdate | None = None
    tool_charge: ToolCharge | None = None
    reported: int = 0
    """The kinds of event that the detectors have had from it."""
    shown_pico: int | None = None
    decisions: tuple[AnyDecision, ...] = ()
    """With `shown_pico`, what was added to the span, so that a resend gets the same."""
    match: str = ""
    """As `Observation.match`."""
    avoidable: tuple[tuple[str, str, int], ...] = ()
    """What findings claim of its charge: for each, the kind, the tool and picodollars."""
    prompt: int = 0
    """As `Observation.prompt`."""
    conversation: str = ""
    """As `Observation.conversation`."""
    asked: int = 0
    answered: int = 0
    """With `asked`, the fingerprints of the user's latest message and of the final answer."""
    reusable: int | None = None
    """The tokens of the earlier prompt that its own extends, if any. None for an agent's first call."""
    sub_agent: int = 0
    """The hash of `Observation.sub_agent`."""
    progress: Progress = ""

    @property
    def cause(self) -> str:
        """The span that a decision on this report points to. A settlement or a log record is no span."""
        return self.id if self.source == "span" else self.parent or self.id


class LogRecords(Struct, array_like=True, gc=False):
    """What a span's log records said."""

    events: tuple[tuple[int, str], ...] = ()
    """The hash of each of the latest events, and the tool's name if the event asks for one."""
    requested: tuple[str, ...] = ()
    reported: int = 0
    decisions: tuple[AnyDecision, ...] = ()


PlainSpan = tuple[str, str, int, dict[str, str] | None]
"""A span with no GenAI in it: its id, parent, start and names."""


class TraceRecord(Struct, array_like=True, gc=False):
    id: str
    plain: list[PlainSpan] | None
    """Most traces never hold a model call, so until one comes their spans are only listed here."""
    spans: dict[str, SpanRecord] = {}
    """Its open and its latest spans. The record is rewritten whole, so earlier ones move to `PAGES`."""
    overflows: bool = False
    """It has so many spans that each further one is a record of its own, in `OVERFLOW`."""
    ended: bool = False
    """Its root has come, or is no longer waited for."""
    unended: dict[str, None] = {}
    """Spans that have a call or a tool beneath them and are yet to end, and requests that await usage."""
    names: dict[str, str] = {}
    named_at: dict[str, int] = {}
    """With `names`, the value and the start of the earliest span that names each key."""
    ambiguous: dict[str, int] = {}
    """The keys for which a span's own ancestors decide, and the earliest start that this applies to.

    That is 0 where the trace has several values. Where the only value is that of a finished part of the
    trace, such as one agent, it is when that part ended.
    """
    inheriting: dict[str, PagedList[str]] = {}
    """For each key, the charged spans in `OVERFLOW` that may take the trace's value."""
    agents: tuple[str, ...] = ()
    """The latest agent spans that have usage but no known call beneath them."""
    guarded: bool = False
    """A call was reserved in it, so a span and a settlement may be siblings."""
    waiting_since: int = 0
    """Since when a charge has waited for a budget's key."""
    expired_spans: str = ""
    """The ids of spans whose records have expired, between spaces."""
    paged: dict[str, int] = {}
    """The page of each span that has moved out of `spans`."""
    charged: bool = True
    """False until its first span is charged. Up to then, a new name moves nothing."""
    timed: bool = False
    """Its calls are in `BY_TIME`, since one of its reports can be paired only by its time."""
    loosely_paired: bool = False
    """One of its calls is paired with a report in another trace, on evidence that a name would overrule."""

    @property
    def page_keys(self) -> list[str]:
        """Its keys in `PAGES`."""
        return [f"{self.id}:{page}" for page in range(max(self.paged.values(), default=-1) + 1)]


class ArchivedTrace(Struct, array_like=True, gc=False):
    """The little that outlives a finished trace's record: enough to know a resend and to name a late span."""

    spans: str = ""
    names: dict[str, str] = {}
    overflows: bool = False


Mention = tuple[str, str, int, int]
"""A report's trace id, span id, start and end."""


class ReportIndex(Struct, array_like=True, omit_defaults=True, gc=False):
    """The latest reports with one response id, one count of tokens or one parent."""

    spans: tuple[Mention, ...] = ()
    authoritative: tuple[Mention, ...] = ()
    """Reports that usually have a duplicate: the guard's, a provider SDK's and log records."""
    reporter: int = 0
    """For token counts, the hash of the one scope that all of `spans` have, or else `SEVERAL`."""


class CachedReply(Struct, array_like=True, gc=False):
    """A reply that a framework's cache may repeat."""

    was_called: bool = False
    """The call that gave it has been reported."""
    waiting: tuple[SpanKey, ...] = ()
    """Until then, the latest reports that may have had it from the cache."""


class ModelIds(Struct, array_like=True, gc=False):
    """The response ids of one model. A repeated id shows a cache only if its server gives several."""

    first: str = ""
    vary: bool = False
    """Another id than the first has been reported."""
    waiting: tuple[SpanKey, ...] = ()
    """Until then, the latest reports that repeat a known call."""


class Timed(Struct, frozen=True, array_like=True, gc=False):
    """Enough of a report to rule it out as a duplicate without reading its trace."""

    trace: str
    id: str
    start: int
    end: int
    alone: bool
    """It is a settlement, or no span was current as its call began. Its duplicates may be in other traces."""
    models: int
    """One bit for each name of its model, or all bits if it names none."""
    session: int
    """The hash of the session that the report itself names, or 0. It is 0 for a settlement."""
    detached: bool = False
    """As `Cost.detached`."""
    asked: int = 0
    """As `SpanRecord.asked`."""


class TimedReports(Struct, array_like=True, gc=False):
    """The latest reports of one trace or one service at one time, by the hash of their source and scope.

    Two complete ones are never paired, nor are two of one reporter.
    """

    partial: dict[int, list[Timed]] = {}
    complete: dict[int, list[Timed]] = {}


class Match(Struct, frozen=True, array_like=True, gc=False):
    """All that pairing needs of a report with a `match`. It outlives the report's own record."""

    key: SpanKey
    call: int
    """The same for all reports of one call."""
    source: Source
    end: int
    owners: tuple[int, ...]
    """The hashes of its conversation, its session and its user, with 0 for one that it does not name."""
    output: int | None
    """None for a tool, and for a call with no usage."""
    reasoning: int


def _place_trace(trace: TraceRecord, lifetimes: Lifetimes) -> Placement:
    if trace.unended:
        return max(lifetimes.sessions, lifetimes.spans), None, 0
    return (lifetimes.spans, None, 0) if trace.spans or trace.plain or trace.guarded else NOT_STORED


def _place_span(span: SpanRecord, lifetimes: Lifetimes) -> Placement:
    if span.owner is not None or span.below or span.covers or span.names or span.logs or span.dependents:
        return lifetimes.longest, None, 0
    return (lifetimes.spans, None, 0) if span.state != AWAITED else NOT_STORED


def _place_page(page: dict[str, SpanRecord], lifetimes: Lifetimes) -> Placement:
    return (lifetimes.longest, None, 0) if page else NOT_STORED


def _place_finished(pages: list[str], lifetimes: Lifetimes) -> Placement:
    return lifetimes.longest if pages else 0, BY_EXPIRY, lifetimes.now + lifetimes.spans


def _place_archive(archive: ArchivedTrace, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.resends, None, 0) if archive.spans else NOT_STORED


def _place_index(index: ReportIndex, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.spans, None, 0) if index.spans or index.authoritative else NOT_STORED


def _place_timed(index: TimedReports, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.spans, None, 0) if index.partial or index.complete else NOT_STORED


def _place_matches(matches: list[Match], lifetimes: Lifetimes) -> Placement:
    # A transcript may repeat a call days later, but only one that has usage.
    if any(each.output is not None for each in matches):
        return max(lifetimes.resends, lifetimes.spans), None, 0
    return (lifetimes.spans, None, 0) if matches else NOT_STORED


def _place_retrieved(is_charged: bool, _: Lifetimes) -> Placement:
    # The extra day allows for clocks that differ, and for a report that waits out an outage.
    return (RETRIEVABLE_SECONDS + 86400, None, 0) if is_charged else NOT_STORED


def _place_first_retrieval(first: SpanKey, lifetimes: Lifetimes) -> Placement:
    return _place_retrieved(all(first), lifetimes)


def _place_reply(reply: CachedReply, lifetimes: Lifetimes) -> Placement:
    if reply.was_called:
        return max(lifetimes.resends, lifetimes.spans), None, 0
    return (lifetimes.spans, None, 0) if reply.waiting else NOT_STORED


def _place_ids(ids: ModelIds, lifetimes: Lifetimes) -> Placement:
    return (max(lifetimes.resends, lifetimes.spans), None, 0) if ids.first else NOT_STORED


def _place_waiting(heard: int, _: Lifetimes) -> Placement:
    return None if heard else 0, BY_SILENCE, -heard / SECOND


def _merge_token_counts(base: ReportIndex, mine: ReportIndex, theirs: ReportIndex) -> ReportIndex | None:
    """Two spans of one scope are never paired by their token counts, so neither writer needed the other's."""
    if not (
        base.authoritative == mine.authoritative == theirs.authoritative
        and mine.reporter == theirs.reporter != SEVERAL
    ):
        return None
    added = tuple(mention for mention in mine.spans if mention not in base.spans)
    return ReportIndex((theirs.spans + added)[-MAX_MENTIONS:], theirs.authoritative, theirs.reporter)


def _merge_timed(base: TimedReports, mine: TimedReports, theirs: TimedReports) -> TimedReports | None:
    """Neither writer needed the other's new reports, unless a partial one meets another reporter's."""
    my_partial, my_complete = _added(base.partial, mine.partial), _added(base.complete, mine.complete)
    partial, complete = _added(base.partial, theirs.partial), _added(base.complete, theirs.complete)
    meetings = (*product(my_partial, partial | complete), *product(my_complete, partial))
    if any(one != other for one, other in meetings):
        return None
    return TimedReports(_extended(theirs.partial, my_partial), _extended(theirs.complete, my_complete))


def _added(before: dict[int, list[Timed]], after: dict[int, list[Timed]]) -> dict[int, list[Timed]]:
    added: dict[int, list[Timed]] = {}
    for reporter, reports in after.items():
        known = set(before.get(reporter, ()))
        if new := [each for each in reports if each not in known]:
            added[reporter] = new
    return added


def _extended(stored: dict[int, list[Timed]], added: dict[int, list[Timed]]) -> dict[int, list[Timed]]:
    return stored | {key: (stored.get(key, []) + new)[-MAX_TIMED:] for key, new in added.items()}


def _blank_span(key: str) -> SpanRecord:
    trace_id, _, span_id = key.rpartition(":")
    return SpanRecord(trace_id, span_id)


def _blank_index(_: str) -> ReportIndex:
    return ReportIndex()


MAX_MENTIONS: Final = 64
MAX_AUTHORITATIVE: Final = 512
"""An exporter's whole batch of calls may be settled before the first of their spans comes."""
MAX_TIMED: Final = 512
SEVERAL: Final = -1
BY_SILENCE: Final = "waiting"
BY_EXPIRY: Final = "finished"

TRACES = Table("tr", TraceRecord, lambda id: TraceRecord(id, []), _place_trace, capacity=24 * MIB)
PAGES = Table("tp", dict[str, SpanRecord], lambda _: {}, _place_page, capacity=16 * MIB)
"""By `trace id:page`. A trace may go on for long, so its pages are deleted through `FINISHED`."""
FINISHED = Table("tf", list[str], lambda _: [], _place_finished, capacity=4 * MIB)
"""The keys of each finished trace's pages."""
OVERFLOW = Table("sp", SpanRecord, _blank_span, _place_span, capacity=16 * MIB)
"""By `trace id:span id`."""
ARCHIVE = Table("ar", ArchivedTrace, lambda _: ArchivedTrace(), _place_archive, capacity=16 * MIB)
SPAN_LISTS = Pages("sl", list[str], capacity=4 * MIB, size=64)

BY_RESPONSE_ID = Table("ri", ReportIndex, _blank_index, _place_index, capacity=4 * MIB)
BY_TOKEN_COUNTS = Table(
    "ru", ReportIndex, _blank_index, _place_index, capacity=4 * MIB, merge=_merge_token_counts
)
"""By `input:output:minute` for each minute that the call touches."""
BY_PARENT = Table("rp", ReportIndex, _blank_index, _place_index, capacity=4 * MIB)
"""By `trace id:parent id`, in guarded traces."""
BY_TIME = Table(
    "rs", TimedReports, lambda _: TimedReports(), _place_timed, capacity=4 * MIB, merge=_merge_timed
)
"""By `trace id:minute` for each minute that the call touches, and by `service/slot` at its start and end."""
BY_MATCH = Table("rm", list[Match], lambda _: [], _place_matches, capacity=6 * MIB)
"""By `match @hour`."""

RETRIEVALS = Table("rt", bool, lambda _: False, _place_retrieved, capacity=4 * MIB)
"""The background responses that have been charged, by the names of their calls."""
FIRST_RETRIEVALS = Table("rf", SpanKey, lambda _: ("", ""), _place_first_retrieval, capacity=4 * MIB)
"""The first span that had each background response's usage, by the response's id."""
CACHED_REPLIES = Table("rc", CachedReply, lambda _: CachedReply(), _place_reply, capacity=4 * MIB)
"""By `reply_key`."""
MODEL_IDS = Table("rv", ModelIds, lambda _: ModelIds(), _place_ids, capacity=MIB)
"""By `model_key`."""

WAITING = Table("w", int, lambda _: 0, _place_waiting, capacity=8 * MIB)
"""When each trace with an undecided budget key was last heard from."""
