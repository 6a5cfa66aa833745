"""The shapes of the replies, for the OpenAPI document. Later versions may add fields."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...regulator.decisions import KINDS


class Reply(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Decision(Reply):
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
    decision: Decision


class Admission(Decided):
    reservation: str | None
    """Null where the call is refused, or nothing was to be reserved."""
    model: str
    """The model to call, which `degrade_model` changes."""
    max_input_tokens: int | None
    max_output_tokens: int | None
    """With `max_input_tokens`, set where the call must be truncated to fit."""


class Session(Reply):
    id: str
    user: str | None
    state: str = Field(json_schema_extra={"enum": list(KINDS)})
    turns: int
    llm_calls: int
    tool_calls: int
    tool_errors: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    reasoning_tokens: int
    cost_usd: str
    estimated_usd: str
    """What budgets were charged for the unpriced and unmetered calls."""
    unpriced_calls: int
    unmetered_calls: int
    decisions: list[Decision]


class Sessions(Reply):
    sessions: list[Session]
    next_offset: int | None


class Budget(Reply):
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


class Budgets(Reply):
    budgets: list[Budget]


class Changed(Reply):
    changed: bool
    """False where there was nothing to change."""


class Imported(Reply):
    imported: int


class Document(Reply):
    """A JSON object."""


class Failure(Reply):
    error: str
