"""The rules for every request, and what readers and operators send."""

from typing import Annotated, Any, Self, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

# Users and tenants are often numbered, and a span's number is read as its text too.
_NUMBERED = BeforeValidator(lambda given: str(given) if type(given) is int else given, str | int)
Name = Annotated[str, Field(max_length=1024), _NUMBERED]
Id = Annotated[str, Field(min_length=1, max_length=1024), _NUMBERED]


class Input(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        fields = cast("dict[str, Any]", given).items()
        return {name: value for name, value in fields if value is not None or name not in cls.model_fields}


class Query(Input):
    model_config = ConfigDict(strict=False)


class Lift(Input):
    session: Id


class Reset(Input):
    session: Id | None = None
    budget: Id | None = None
    key: Name | None = None

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.model_fields_set not in ({"session"}, {"budget", "key"}):
            raise ValueError("give either session, or budget and key")
        return self


class Forget(Input):
    user: Id


class OneSession(Query):
    id: Id


class SessionPage(Query):
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(100, ge=1, le=1000)
    steps: bool = False
    """Include each session's latest steps."""


class BudgetFilter(Query):
    name: Id | None = None
    key: Name | None = None
    limit: int = Field(20, ge=1, le=1000)
    """Keys for each budget, fullest first."""


class MemoryFilter(Query):
    user: Id | None = None
