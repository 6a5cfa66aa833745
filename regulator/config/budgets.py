"""A budget as the user writes it."""

import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from difflib import get_close_matches
from typing import Annotated, Literal, cast
from zoneinfo import ZoneInfo

from .section import Section
from .values import Before, listed, not_empty, to_seconds, within

Amount = Annotated[Decimal, within(0, 10**15)]
Count = Annotated[int, within(0, 10**15)]
Unit = Literal["usd", "tokens", "calls"]
SCOPES = ("request", "session", "user", "service", "global", "model", "provider")
CALENDAR_WINDOWS = ("hour", "day", "week", "month")
KEY_SEPARATOR = "|"
"""Joins the parts of a compound `per`, and of its keys."""
_LONGEST_ROLLING = 31 * 86400


def join_key(values: Iterable[str]) -> str:
    """A compound key. Values are escaped, so that different ones never make the same key."""
    return KEY_SEPARATOR.join(value.replace("%", "%25").replace(KEY_SEPARATOR, "%7C") for value in values)


def split_key(key: str) -> list[str]:
    """The values that `join_key` joined."""
    return [part.replace("%7C", KEY_SEPARATOR).replace("%25", "%") for part in key.split(KEY_SEPARATOR)]


def known_zone(name: str) -> str:
    """The name of a time zone, or `ValueError`."""
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise ValueError(f'unknown time zone "{name}"; use an IANA name such as Asia/Tokyo') from None
    return name


def _joined(per: object) -> object:
    return KEY_SEPARATOR.join(map(str, cast(list[object], per))) if isinstance(per, list | tuple) else per


def _sound_per(per: str) -> str:
    parts = per.split(KEY_SEPARATOR)
    if len(parts) > 1 and (len(set(parts)) < len(parts) or {"", "request", "global"}.intersection(parts)):
        raise ValueError("a list takes different keys, and neither request nor global")
    for part in parts:
        # Any attribute is allowed, so a mistyped scope would put every call under one key.
        plain = unicodedata.normalize("NFKC", part).strip(". ").lower()
        if part not in SCOPES and "." not in plain and (close := get_close_matches(plain, SCOPES, 1, 0.85)):
            raise ValueError(f'did you mean "{close[0]}"?')
    return per


def _sound_window(window: str) -> str:
    if window not in CALENDAR_WINDOWS:
        try:
            seconds = cast(float, to_seconds(window))
        except ValueError:
            raise ValueError(
                f'expected hour, day, week, month or a duration such as 10m, not "{window[:40]}"'
            ) from None
        if not 1 <= seconds <= _LONGEST_ROLLING:
            raise ValueError("a rolling window is from 1s to 31d")
    return window


def _share_of_cap(share: Decimal) -> Decimal:
    if not 0 < share <= 1:
        raise ValueError("expected a share of the cap above 0 and up to 1, such as 0.8 for 80%")
    return share


class Budget(Section):
    """A cap on dollars, tokens or calls, and what happens when it is reached."""

    name: Annotated[str, not_empty(100)]
    per: Annotated[str, Before(_joined), not_empty(), _sound_per] = "session"
    """`request`, `session`, `user`, `service`, `global` or any attribute. A list of them is held joined."""
    usd: Amount | None = None
    tokens: Count | None = None
    calls: Count | None = None
    window: Annotated[str, _sound_window] | None = None
    """A period of the calendar, or the duration of a rolling window."""
    timezone: Annotated[str, known_zone] = "UTC"
    where: dict[str, Annotated[list[str], Before(listed)]] = {}
    """Count only calls whose model, provider, service, user or attribute matches. `*` is a wildcard."""
    overrides: dict[str, Amount] = {}
    """Another cap for single keys, in the budget's own unit."""
    alert_at: Annotated[list[Annotated[Decimal, _share_of_cap]], Before(listed)] = []
    on_exceed: Literal["halt", "truncate", "degrade_model", "warn"] = "halt"
    degrade_to: dict[str, str] = {}
    shadow: bool = False
    """Report, and never enforce."""
    learned: Annotated[float, within(0.5, 0.99)] | None = None
    """Lower a session's cap to this quantile of its agent's recent runs."""

    @property
    def parts(self) -> tuple[str, ...]:
        """What the budget is kept by: one name, or several for a compound key."""
        return tuple(self.per.split(KEY_SEPARATOR))

    @property
    def rolling_seconds(self) -> int:
        """The length of a rolling window, or 0."""
        rolls = self.window and self.window not in CALENDAR_WINDOWS
        return int(cast(float, to_seconds(self.window))) if rolls else 0

    @property
    def unit(self) -> Unit:
        """What the cap counts."""
        return "usd" if self.usd is not None else "tokens" if self.tokens is not None else "calls"

    @property
    def cap(self) -> Decimal:
        """The cap, in its unit."""
        return Decimal(getattr(self, self.unit))

    def check(self) -> None:
        if [self.usd, self.tokens, self.calls].count(None) != 2:
            raise ValueError("give exactly one of usd, tokens and calls")
        if self.per == "request" and self.window:
            raise ValueError("a per-request budget has no window")
        if self.learned and (self.per != "session" or self.window or self.where):
            raise ValueError("a learned cap is of a whole session; give per: session, and no window or where")
        if (self.on_exceed == "degrade_model") != bool(self.degrade_to):
            raise ValueError("on_exceed: degrade_model and degrade_to go together; give both or neither")
        for key in self.overrides if len(self.parts) > 1 else ():
            if len(split_key(key)) != len(self.parts):
                raise ValueError(f'overrides: write "{key}" with one value for each of {self.per}')
        for model in self.degrade_to:
            chain = [model]
            while chain[-1] in self.degrade_to:
                chain.append(self.degrade_to[chain[-1]])
                if chain[-1] in chain[:-1]:
                    raise ValueError(f"degrade_to has a cycle: {' -> '.join(chain)}")
