"""Finding sessions by their names, their decisions and their times.

No index is written, since every span would pay for it. A search reads the sessions, and decodes only the
fields that it needs.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Final, Literal, NamedTuple

import msgspec
from msgspec import Raw, Struct

from ..counters import Counters
from ..filters import Canonical, Matcher, is_literal, query_matcher
from ..owner_keys import AGENT, MODEL, SERVICE, SESSION, USER
from ..stores.table import encode
from ..stores.transaction import Transaction
from .session import BY_COST, SESSIONS, Caller, FindingTotals

Order = Literal["cost", "cheap", "tokens", "calls", "recent"]

MAX_SEARCHED: Final = 250_000
"""A search reads this many of the most expensive sessions."""
NO_DECISION: Final = "none"
ANY_FINDING: Final = "any"


class SessionQuery(Struct, frozen=True):
    """Which sessions to list. A session must pass every part that is given."""

    text: str = ""
    """Part of an id, a name, a model, a tool or a decision's reason, in any case; or a whole trace id."""
    where: Mapping[str, Sequence[str]] = {}
    """For each name, the patterns of which a call must have matched one, as in a spend report."""
    decision: str = ""
    """A kind that the session has had, or `none`."""
    finding: str = ""
    """A kind, or `any`."""
    budget: str = ""
    key: str = ""
    """With `budget`, the account that its calls went to."""
    since: int = 0
    until: int = 0
    stopped: bool = False
    order: Order = "cost"


class Match(NamedTuple):
    """Matches sort into the order in which they are listed."""

    inexact: int
    """0 for the session's id, 1 for the whole of another name, 2 for a part of one."""
    rank: int
    id: str


class _BudgetKeys(Struct, array_like=True, gc=False):
    keys: dict[str, dict[str, int]] = {}


class _Summary(Struct, gc=False):
    """The fields of a stored `Session` that a search reads."""

    id: str
    user: str = ""
    service: str = ""
    started: int = 0
    updated: int = 0
    pico: int = 0
    break_at: int = 0
    only_checked: bool = False
    models: dict[str, Counters] = {}
    tools: dict[str, Raw] = {}
    callers: list[Caller] = []
    decided: list[tuple[str, str]] = []
    findings: list[FindingTotals] = []
    budgets: _BudgetKeys | None = None


_decode = msgspec.json.Decoder(_Summary).decode
_RANKS: Final[dict[Order, Callable[[_Summary], int]]] = {
    "cost": lambda session: -session.pico,
    "cheap": lambda session: session.pico,
    "tokens": lambda session: (
        -sum(used.input_tokens + used.output_tokens for used in session.models.values())
    ),
    "calls": lambda session: -sum(used.llm_calls for used in session.models.values()),
    "recent": lambda session: -session.updated,
}


def session_keys(tx: Transaction) -> list[str]:
    """The stored keys to search, and one more if there are too many."""
    assert tx.source
    return tx.source.top(BY_COST, 0, MAX_SEARCHED + 1)


def matches(
    tx: Transaction, keys: Sequence[str], query: SessionQuery, traced: str, canonical: Canonical
) -> list[Match]:
    """Those of some stored keys that match. `traced` is the session of the trace that the text names."""
    assert tx.source
    found, text, rank = list[Match](), query.text.lower(), _RANKS[query.order]
    where = {name: query_matcher(name, values, canonical) for name, values in query.where.items()}
    # A session that lacks the very bytes of a name need not be decoded.
    needed = [
        encode(values[0])
        for name, values in query.where.items()
        if len(values) == 1 and is_literal(name, values[0])
    ]
    for key, (_, data) in tx.source.read(keys).items():
        if needed and needed[0] not in data:
            continue
        try:
            session = _decode(data)
        except msgspec.DecodeError:
            SESSIONS.decode(key.removeprefix(SESSIONS.prefix), data)  # It raises the store's own error.
            raise
        if not _passes(session, query) or (where and not _has_names(session, where)):
            continue
        if not text or session.id == traced or session.id.lower() == text:
            found.append(Match(0, rank(session), session.id))
        elif text in (words := "\n".join(_words(session)).lower()):
            found.append(Match(1 if f"\n{text}\n" in f"\n{words}\n" else 2, rank(session), session.id))
    return found


def caller_names(callers: Iterable[Caller], user: str, service: str) -> list[dict[str, str]]:
    """Each set of names under which a session was charged, as `by` and `where` call them."""
    found = [
        {"agent" if name == AGENT else name: value for name, value in caller.names.items() if name != SESSION}
        | ({SERVICE: caller.service} if caller.service else {})
        for caller in callers
        if caller.charges > 0
    ]
    return found or [{name: value for name, value in ((USER, user), (SERVICE, service)) if value}]


def _passes(session: _Summary, query: SessionQuery) -> bool:
    if session.only_checked or session.updated < query.since or 0 < query.until <= session.started:
        return False
    if query.stopped and not session.break_at:
        return False
    if query.decision and query.decision not in ([kind for kind, _ in session.decided] or [NO_DECISION]):
        return False
    if query.finding and not any(
        each.pico > 0 and query.finding in (each.about[0], ANY_FINDING) for each in session.findings
    ):
        return False
    return not query.budget or bool(
        session.budgets and query.key in session.budgets.keys.get(query.budget, ())
    )


def _has_names(session: _Summary, where: Mapping[str, Matcher]) -> bool:
    callers = caller_names(session.callers, session.user, session.service)
    for name, accepts in where.items():
        if name == MODEL:
            callers = callers if any(map(accepts, _models(session))) else []
        else:
            callers = [names for names in callers if accepts(names.get(name, ""))]
    return bool(callers)


def _models(session: _Summary) -> list[str]:
    return [name for name, used in session.models.items() if used.llm_calls or used.input_tokens]


def _words(session: _Summary) -> list[str]:
    words = [session.id, session.user, session.service, *_models(session), *session.tools]
    for caller in session.callers:
        words += (caller.service, *caller.names.values()) if caller.charges > 0 else ()
    return words + [reason for _, reason in session.decided]
