"""The one way in: a span or some log records to what they tell the regulator."""

import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, Final

from msgspec.structs import replace

from ..regulator.events import SECOND, Observation, TurnStart
from ..regulator.owner_keys import AGENT
from ..regulator.runtime import log_once
from .dialects import CONVENTIONS, DIALECTS, RECORD_DIALECTS, Dialect
from .gaps import report_gap
from .identity import Identity
from .logs.of_spans import LOG_EVENTS, LOG_MARKERS, as_spans, event_name
from .logs.standalone import as_span, dialect_of
from .messages.decoded_prompts import PromptCache
from .messages.events import ATTRIBUTE_EVENTS
from .raw import Attributes, RawLog, RawSpan, derived_ids
from .spans.calls import read_call
from .spans.errors import error_kind, is_refusal
from .spans.evaluations import SCORE, read_scores
from .spans.reading_plans import Planner, ReadingPlan
from .spans.tools import read_tool
from .unread_usage import KeyFilter, looks_like_usage, note_unread
from .values import content, first, label, unquoted

_EARLIEST: Final = 1_420_070_400 * SECOND  # 2015
_LATEST: Final = 4_102_444_800 * SECOND  # 2100
_SAMPLED: Final = re.compile(r"\bot=(?:[^,]{0,256};)?(?:th:0*[1-9a-f]|p:[1-9])")
"""A sampling threshold above zero, as OpenTelemetry's samplers write it in the trace state."""
_CONVERSATION_KEYS: Final = ("session.id", "gen_ai.conversation.id", "conversation.id")
_RECORD_EVENTS: Final = frozenset(
    each.event_prefix + name for each in RECORD_DIALECTS for name in each.events
)


class Reader:
    """Reads every dialect. Safe to share between threads."""

    def __init__(
        self,
        session_keys: Sequence[str] = (),
        user_keys: Sequence[str] = (),
        attributes: Sequence[str] = (),
        dialects: Sequence[Dialect] = (),
    ) -> None:
        """`dialects` are the user's own, which go before the built-in ones."""
        self._identity = identity = Identity(session_keys, user_keys, attributes)
        self._span_plans = Planner((*dialects, *DIALECTS), identity)
        self._log_plans = Planner(DIALECTS, identity, "log")
        self._record_dialects = (*dialects, *RECORD_DIALECTS)
        self._record_plans = {each: Planner((each,), identity, "record") for each in self._record_dialects}
        self._log_filter = KeyFilter(LOG_MARKERS.union(*(dialect.markers for dialect in dialects)))
        self._prompts = PromptCache()
        self._resource: tuple[Attributes | None, str, dict[str, str] | None] = (None, "", None)
        """The latest resource, its service, and what it names."""
        self.markers = identity.keys.union({SCORE}, *(each.markers for each in (*dialects, *DIALECTS)))
        """A span with none of these attributes, and no events, gives nothing to count."""
        self.span_filter = KeyFilter(self.markers)
        """Passes the spans that have no marker, and nothing that looks like usage either."""

    def names(self, attributes: Attributes, scope: str = "") -> dict[str, str] | None:
        """The session, user, agent and configured attributes that a span itself names."""
        return self._identity.read(attributes, scope)

    def span(self, raw: RawSpan, planner: Planner | None = None) -> Observation:
        """Never raises: a malformed field is left out and named in `faults`. `planner` is for log records."""
        observation = Observation(raw.trace_id, raw.span_id, raw.parent_id, raw.start, raw.end)
        if not (raw.trace_id and raw.span_id):
            # Spans with no id would pass for resends of each other, and go uncharged.
            observation.trace_id, observation.span_id = derived_ids(raw.trace_id, raw)
        if not _EARLIEST <= raw.start <= raw.end < _LATEST:
            _drop_bad_times(observation)
        try:
            if raw.events:
                raw = _with_event_attributes(raw)
            plan = (self._span_plans if planner is None else planner).plan(raw)
            if raw.events and plan.dialect.fails_by_exception and "exception" in dict(raw.events):
                raw = replace(raw, failed=True)
            resource, observation.service, observation.names = self._resource
            if raw.resource is not resource:
                observation.service, observation.names = self._read_resource(raw.resource)
            if plan.read_names and (names := plan.read_names(raw.attributes, plan.name_keys)):
                if plan.dialect.quotes_labels:
                    names = {name: unquoted(value) for name, value in names.items()}
                observation.names = names if observation.names is None else observation.names | names
            observation.scope = plan.scope
            if plan.constants.kind:
                self._read_fields(plan, raw, observation)
            if plan.unread_keys:
                note_unread(observation, raw.attributes, plan.unread_keys)
            if raw.events or SCORE in raw.attributes:
                read_scores(raw, observation)
        except Exception as error:
            observation.faults = [*observation.faults, "span"]
            # The error's text may quote a prompt.
            kind = type(error).__name__
            log_once(
                "unreadable span", logging.WARNING, "A span could not be read (%s); please report this", kind
            )
        return observation

    def wants_log(self, name: str, keys: Collection[str]) -> bool:
        """Whether a log record with this name and these attributes may tell anything."""
        return name in LOG_EVENTS or name in _RECORD_EVENTS or not self._log_filter.is_plain(keys)

    def logs(self, records: Sequence[RawLog]) -> list[Observation]:
        """One observation for each record that stands alone, and one for the records of each span."""
        observations: list[Observation] = []
        of_spans: list[RawLog] = []
        for record in records:
            if dialect := dialect_of(record, self._record_dialects):
                observations += self._read_standalone(as_span(record, dialect), dialect)
            elif event_name(record) in LOG_EVENTS:
                of_spans.append(record)
            elif (keys := [*filter(looks_like_usage, record.attributes)]) and not _is_known(record.scope):
                span = as_span(record, CONVENTIONS)
                observation = Observation(
                    span.trace_id, span.span_id, source="record", scope=label(span.scope)
                )
                note_unread(observation, span.attributes, keys)
                if observation.unread:
                    observations.append(observation)
        return observations + [self._read_logs_of(span) for span in as_spans(of_spans)]

    def _read_standalone(self, span: RawSpan, dialect: Dialect) -> list[Observation]:
        observation = self.span(span, self._record_plans[dialect])
        observation.source = "transcript" if dialect.from_transcript else "record"
        if dialect.progress and (progress := dialect.progress(span)):
            if observation.end and (conversation := label(first(span.attributes, _CONVERSATION_KEYS))):
                observation.conversation, observation.progress = conversation, progress
                observation.sub_agent = dialect.sub_agent(span) if dialect.sub_agent else ""
            if progress == "sent":
                # Its answer tells of the call. Only the ledger knows whether there was none.
                observation.dialect, observation.gaps = "", ()
                return [observation] if observation.progress else []
        tells = observation.cost or observation.events or observation.unread or observation.progress
        return [observation] if tells else []

    def _read_logs_of(self, span: RawSpan) -> Observation:
        observation = self.span(span, self._log_plans)
        # The span itself says whether there was a call, and what it lacks.
        observation.source, observation.gaps = "log", ()
        if observation.cost and not observation.cost.metered:
            observation.cost = None
        elif observation.cost and observation.cost.repeats:
            # A cache hit, a batch and a retrieval are each known by their span's times, which records lack.
            observation.cost = replace(observation.cost, repeats="")
        if not (span.start or span.end):  # A record need not have a time.
            observation.faults = [fault for fault in observation.faults if fault != "time"] or ()
        return observation

    def _read_resource(self, resource: Attributes) -> tuple[str, dict[str, str] | None]:
        service, names = label(resource.get("service.name")), self._identity.read(resource)
        self._resource = (resource, service, names)
        return service, names

    def _read_fields(self, plan: ReadingPlan, span: RawSpan, observation: Observation) -> None:
        fields, dialect = plan.fields_of(span.attributes), plan.dialect
        if span.failed and not fields.error:
            fields.error = error_kind(span)
        kind = fields.kind
        if kind == "tool" or kind == "mcp":
            agent = observation.names.get(AGENT, "") if observation.names else ""
            observation.tool, observation.events = kind, (read_tool(fields, dialect, span, agent),)
            if fields.gap:
                observation.gaps = report_gap(fields.gap)
            if dialect.reports_twice and fields.tool_call_id:
                observation.match = f"{dialect.name} {label(fields.tool_call_id)}"
        elif kind == "turn":
            observation.events = (TurnStart(content(fields.user_message) or ""),)
        elif kind and not (fields.error and kind != "agent" and is_refusal(fields.error, span)):
            read_call(kind, fields, dialect, span, self._prompts, observation)
        if dialect.reports_twice:
            observation.conversation = label(first(span.attributes, _CONVERSATION_KEYS))
        if fields.faults:
            observation.faults = sorted({*observation.faults, *fields.faults})
        if observation.cost or observation.events:
            observation.dialect = dialect.name
            if span.trace_state and _SAMPLED.search(span.trace_state):
                observation.gaps = [*observation.gaps, "sampled"]


def _is_known(scope: str) -> bool:
    """A library that has a dialect may repeat its usage in records that we have no need of."""
    return any(scope.startswith(dialect.scopes) for dialect in DIALECTS)


def _drop_bad_times(observation: Observation) -> None:
    start, end = observation.start, observation.end
    observation.end = end = end if _EARLIEST <= end < _LATEST else 0
    observation.start = min(start, end or start) if _EARLIEST <= start < _LATEST else 0
    observation.faults = ["time"]


def _with_event_attributes(span: RawSpan) -> RawSpan:
    more: dict[str, Any] = {}
    for name, attributes in span.events:
        if name in ATTRIBUTE_EVENTS:
            more.update(attributes)
    return replace(span, attributes={**more, **span.attributes}) if more else span
