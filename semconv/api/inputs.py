"""The rules for every request, and what readers and operators send."""

from typing import Annotated, Any, Literal, Self, cast

from pydantic import AwareDatetime, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from . import MAX_PAGE

# Users and tenants are often numbered, and a span's number is read as its text too.
_NUMBERED = BeforeValidator(lambda given: str(given) if type(given) is int else given, str | int)
Name = Annotated[str, Field(max_length=1024), _NUMBERED]
Id = Annotated[str, Field(min_length=1, max_length=1024), _NUMBERED]
Amount = Annotated[
    str, BeforeValidator(lambda given: str(given) if type(given) in (int, float) else given, str | float)
]


class Input(BaseModel):
    """The base of every request. An unknown field is refused, and null stands for an absent one."""

    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict) or None not in given.values():
            return cast("Any", given)
        fields = cast("dict[str, Any]", given).items()
        return {name: value for name, value in fields if value is not None or not cls._may_omit(name)}

    @classmethod
    def _may_omit(cls, name: str) -> bool:
        return name in cls.model_fields


class Query(Input):
    """The parameters in a URL's query, which are all text."""

    model_config = ConfigDict(strict=False)


class OperatorChange(Input):
    """A change that an operator asks for."""

    by: Name = ""
    """Who asks, for the audit trail."""


class SessionChange(OperatorChange):
    """The session to stop, or whose stop to lift."""

    session: Id


class KeyChange(OperatorChange):
    """A change to one key of a budget."""

    budget: Id
    key: Id
    """As `/v1/budgets` gives it. The values of a compound key are joined by `|`."""


class SetLimit(KeyChange):
    """Gives one key a cap of its own."""

    limit: Amount | None
    """In the budget's unit. Null gives the key the config's cap again."""

    @classmethod
    def _may_omit(cls, name: str) -> bool:
        # A limit that was forgotten must not remove the one in force.
        return name != "limit" and super()._may_omit(name)


class Credit(KeyChange):
    """Adds to what one key may spend."""

    amount: Amount
    """In the budget's unit."""
    id: Id
    """Your own id for the credit, such as an order's. Sending it again credits nothing more."""


class Reset(OperatorChange):
    """The session, or the key of a budget, to start afresh."""

    session: Id | None = None
    budget: Id | None = None
    key: Name | None = None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.model_fields_set - {"by"} not in ({"session"}, {"budget", "key"}):
            raise ValueError("give either session, or budget and key")
        return self


class Forget(Input):
    """The user whose corrections are to be erased."""

    user: Id
    history: bool = False
    """Also move the user's spend in the history to the user `forgotten`."""


class OneSession(Query):
    """Names a session."""

    id: Id


class SessionLookup(OneSession):
    """The session to read."""

    follow: bool = False
    """If no session has this id but a trace does, give the session that the trace has named."""


class Page(Query):
    """Which part of a list to give."""

    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(100, ge=1, le=MAX_PAGE)


class SessionPage(Page):
    """Which sessions to list, and in what order."""

    stopped: bool = False
    """Only those whose own circuit break stands."""
    steps: bool = False
    """Include each session's latest steps."""
    q: Name = ""
    """Part of an id, a name, a model, a tool or a reason, or a trace's whole id. Exact matches come first."""
    where: list[Id] = Field([], max_length=100)
    """`NAME=VALUE`, as in `/v1/spend` but for the name `provider`. An empty value stands for none."""
    decision: Name = ""
    """Only those that have had this kind of decision, or `none`."""
    finding: Name = ""
    """Only those with this kind of finding, or `any`."""
    budget: Name = ""
    key: Name = ""
    """With `budget`, only those whose calls went to this key."""
    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    """With `since`, only those that were active in between."""
    sort: Literal["cost", "cheap", "tokens", "calls", "recent"] = "cost"

    @model_validator(mode="after")
    def _budget_has_its_key(self) -> Self:
        if bool(self.budget) != bool(self.key):
            raise ValueError("give both budget and key, or neither")
        return self


class BudgetFilter(Page):
    """Which budgets and keys to list."""

    name: Id | None = None
    key: Name | None = None
    limit: int = Field(20, ge=1, le=MAX_PAGE)
    """Keys for each budget, fullest first."""


class SpendFilter(Query):
    """The period, grouping and filters of a spend report."""

    since: Id | None = None
    """Such as `2026-07-01`, `7d` or `last month`. By default, 30 days before `until`."""
    until: Id | None = None
    by: list[Name] = Field([], max_length=32)
    """Names to group by, repeated or with commas: a unit of time, `service`, `agent`, `user` and so on."""
    where: list[Id] = Field([], max_length=100)
    """`NAME=VALUE`, where `*` is a wildcard. Values of one name are alternatives."""
    timezone: Id = "UTC"
    compare: bool = False
    """Explain the change from the period before."""
    limit: int | None = Field(None, ge=1, le=10**9)
    """Keep only so many rows, the most expensive."""


class MemoryFilter(Query):
    """Whose corrections to export. By default, every user's."""

    user: Id | None = None
