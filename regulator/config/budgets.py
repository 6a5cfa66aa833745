"""A budget as the user writes it."""

import unicodedata
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from .section import Section

Amount = Annotated[Decimal, Field(ge=0, le=10**15)]
Count = Annotated[int, Field(ge=0, le=10**15)]
Unit = Literal["usd", "tokens", "calls"]
SCOPES = ("request", "session", "user", "service", "global", "model", "provider")


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | float) else value


def _known_zone(name: str) -> str:
    if name not in available_timezones():
        raise ValueError(f'unknown time zone "{name}"; use an IANA name such as Asia/Tokyo')
    return name


def _not_a_slip(per: str) -> str:
    """Any attribute is allowed, so a mistyped scope would put every call under one key."""
    plain = unicodedata.normalize("NFKC", per).strip(". ").lower()
    if per not in SCOPES and "." not in plain and (close := get_close_matches(plain, SCOPES, 1, 0.85)):
        raise ValueError(f'did you mean "{close[0]}"?')
    return per


class Budget(Section):
    name: str = Field(min_length=1, max_length=100)
    per: Annotated[str, Field(min_length=1), AfterValidator(_not_a_slip)] = "session"
    """`request`, `session`, `user`, `service`, `global`, or any attribute."""
    usd: Amount | None = None
    tokens: Count | None = None
    calls: Count | None = None
    window: Literal["hour", "day", "week", "month"] | None = None
    timezone: Annotated[str, AfterValidator(_known_zone)] = "UTC"
    where: dict[str, Annotated[list[str], BeforeValidator(_listed)]] = {}
    """Count only calls whose model, provider, service, user or attribute matches. `*` is a wildcard."""
    overrides: dict[str, Amount] = {}
    """Another cap for single keys, in the budget's own unit."""
    alert_at: Annotated[list[Annotated[Decimal, Field(gt=0, le=1)]], BeforeValidator(_listed)] = []
    on_exceed: Literal["halt", "truncate", "degrade_model", "warn"] = "halt"
    degrade_to: dict[str, str] = {}
    shadow: bool = False
    """Report, and never enforce."""

    @property
    def unit(self) -> Unit:
        return "usd" if self.usd is not None else "tokens" if self.tokens is not None else "calls"

    @property
    def cap(self) -> Decimal:
        return Decimal(getattr(self, self.unit))

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if [self.usd, self.tokens, self.calls].count(None) != 2:
            raise ValueError("give exactly one of usd, tokens and calls")
        if self.per == "request" and self.window:
            raise ValueError("a per-request budget has no window")
        if (self.on_exceed == "degrade_model") != bool(self.degrade_to):
            raise ValueError("on_exceed: degrade_model and degrade_to go together; give both or neither")
        for model in self.degrade_to:
            chain = [model]
            while chain[-1] in self.degrade_to:
                chain.append(self.degrade_to[chain[-1]])
                if chain[-1] in chain[:-1]:
                    raise ValueError(f"degrade_to has a cycle: {' -> '.join(chain)}")
        return self
