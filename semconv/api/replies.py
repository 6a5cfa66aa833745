"""The shapes of the replies. Later versions may add fields."""

from typing import Any, Literal, get_args, get_type_hints

from msgspec import Meta
from pydantic import BaseModel, ConfigDict, Field, create_model

from ...regulator.decisions import KINDS
from ...regulator.history.finding_kinds import Finding
from ...regulator.sessions.public import SessionRecord


class Reply(BaseModel):
    """The base of every reply."""

    model_config = ConfigDict(use_attribute_docstrings=True, defer_build=True)


def _fields_of(record: type, names: str = "") -> Any:
    """A base with the named fields of one of the engine's records, or with all of them."""
    hints, fields = get_type_hints(record, include_extras=True), dict[str, Any]()
    for name in names.split() or hints:
        notes = [note.description for note in get_args(hints[name]) if isinstance(note, Meta)]
        fields[name] = (hints[name], Field(description=notes[0] if notes else None))
    return create_model(record.__name__, __base__=Reply, **fields)


class DecisionReply(Reply):
    """A decision, and the span that caused it."""

    kind: str = Field(json_schema_extra={"enum": list(KINDS)})
    reason: str
    suggestion: str
    evidence: dict[str, Any]
    content: dict[str, Any] = {}
    """Masked evidence that quotes text, such as the corrections behind a `procedural_warning`."""
    session: str
    trace_id: str
    span_id: str
    time: str | None


class Decided(Reply):
    """The strictest decision that stands."""

    decision: DecisionReply


class CapReply(Reply):
    """An enforcing budget, as it stands for one call. Amounts are exact decimals in its unit."""

    budget: str
    per: str
    """A list of names is joined by `|`."""
    where: dict[str, list[str]]
    unit: str
    """`usd`, `tokens` or `calls`. A raw check gives `picodollars` in place of `usd`."""
    fresh: str
    """The cap of a key that has spent nothing and has no limit of its own."""
    key: str | None
    """Null where the budget does not cover the call."""
    left: str
    """What the key has left, after the call's reservation if it got one."""
    exceeded: bool
    """The call did not fit as it was asked for."""
    exempt: bool
    """The budget degrades, and lets this model go on beyond the cap."""


class CapsReply(Reply):
    """What a client needs to keep calls within their budgets while the sidecar is unreachable."""

    budgets: list[CapReply]
    """Every enforcing budget, except those that are per request."""
    names: dict[str, str]
    """What the keys were worked out from, with whatever the call's trace and session added."""
    model: str
    """The model that `names` and `exempt` are about. A raw check leaves it empty for a degraded call."""
    canonical_model: str
    """That model as it appears in a key. `where` matches this name or the one in `names`."""
    identity: dict[str, list[str]]
    """The attributes that name a `session` and a `user`: the configured ones, or all for a raw check."""
    reserved_usd: str | None
    """The worst case of the call. Null where it was refused, or `budgets` is empty."""
    output_to_input: float | None
    """The price of an output token over that of an input token, by which to scale `reserved_usd`."""


class AdmissionReply(Decided):
    """Whether a call may be made, and within what limits."""

    reservation: str | None
    """Null where the call is refused or must wait, or nothing was to be reserved."""
    model: str
    """The model to call, which `degrade_model` changes."""
    max_input_tokens: int | None
    max_output_tokens: int | None
    """With `max_input_tokens`, set where the call must be truncated to fit."""
    advice: list[DecisionReply]
    """What the model should hear: a loop warning, an enforcing budget's alert, remembered corrections."""
    caps: CapsReply | None
    """Also given with a refusal. Null where nothing was to be reserved."""
    wait_for: list[str]
    """The first 12 digits of each reservation in the call's way. Nothing is decided or reserved yet."""


class StopReply(DecisionReply):
    """The figures are null if the step had been dropped by the time the stop was heard of."""

    stands: bool
    step: int | None
    cost_usd: str | None
    """What the session had cost by then."""
    cost_since_usd: str | None


_SessionFields = _fields_of(
    SessionRecord,
    "id user state stopped turns llm_calls tool_calls tool_errors input_tokens cache_read_tokens "
    "cache_write_tokens output_tokens reasoning_tokens cost_usd estimated_usd unpriced_calls unmetered_calls",
)


class SessionReply(_SessionFields):
    """A session's totals and decisions."""

    state: str = Field(json_schema_extra={"enum": list(KINDS)})
    decisions: list[DecisionReply]
    stops: list[StopReply]
    """Its first circuit break and its latest seven, whether or not they still stand."""


class SessionsReply(Reply):
    """One page of sessions."""

    sessions: list[SessionReply]
    next_offset: int | None
    matches: int | None = None
    """How many sessions a search found, on all pages."""
    complete: bool = True
    """False if a search read only the 250,000 most expensive sessions."""


class PageReply(Reply):
    """The settings that the web page needs."""

    now: str
    trace_url: str | None
    dimensions: list[str]
    """The names that the page groups spend by."""


class BudgetReply(Reply):
    """Amounts are exact decimals in the budget's unit."""

    budget: str
    per: str
    key: str
    unit: Literal["usd", "tokens", "calls"]
    limit: str
    spent: str
    reserved: str
    remaining: str
    estimated: str
    last_request: str
    requests: int
    resets_at: str | None
    seconds_left: float | None
    """At the present burn rate."""
    shadow: bool
    credit: str
    """The part of `limit` that is credit."""
    limit_is_set: bool
    """An operator has set this key's limit, in place of the config's."""
    window: str | None


class BudgetsReply(Reply):
    """One page of the keys of each budget."""

    budgets: list[BudgetReply]
    next_offset: int | None
    """Set while any budget has more keys."""


class AuditEntryReply(Reply):
    """A field that does not apply to the action is empty."""

    time: str
    action: Literal["limit", "credit", "reset", "stop", "lift"]
    budget: str
    key: str
    session: str
    amount: str
    """The new limit or the credit. Empty for a limit that was removed."""
    id: str
    by: str


class AuditReply(Reply):
    """One page of operators' changes."""

    changes: list[AuditEntryReply]
    next_offset: int | None


class FindingReply(_fields_of(Finding)):
    """Spend that one fix would have avoided."""


class SpendReply(Reply):
    """The spend of a period."""

    since: str
    until: str
    timezone: str
    by: list[str]
    totals: dict[str, int | str]
    """The counters of a session's `models`, such as `llm_calls` and `cost_usd`."""
    rows: list[dict[str, int | str | None]]
    """The same counters, and each name in `by`."""
    more_rows: int
    findings: list[FindingReply]
    approximate: bool
    notes: list[str]
    compare: dict[str, Any] | None = None


class Changed(Reply):
    """Whether a change took effect."""

    changed: bool
    """False where there was nothing to change."""


class Imported(Reply):
    """How many users were imported."""

    imported: int


class Document(Reply):
    """A JSON object."""


class Failure(Reply):
    """Why a request was refused."""

    error: str
