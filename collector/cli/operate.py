"""An operator's commands, which read or change a ledger."""

import getpass
import json
import secrets
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, FileText, Option, Typer

from .formatting import amount as shown
from .formatting import counted
from .replay import AsJson
from .terminal import CommandError, plain, print_json

if TYPE_CHECKING:
    from ...regulator import AuditEntry, BudgetState

Url = Annotated[
    str | None, Option(help="The sidecar; else SPANBRAKE_URL, else http://127.0.0.1:4318.", metavar="URL")
]
Store = Annotated[str | None, Option(help="Open this store instead of asking a sidecar.", metavar="URL")]
StoreConfig = Annotated[
    Path | None,
    Option("--config", help="The config that goes with --store, or names the store.", metavar="FILE"),
]
SessionId = Annotated[str, Argument(metavar="SESSION")]
BudgetName = Annotated[str, Argument(metavar="BUDGET")]
Key = Annotated[
    str, Argument(metavar="KEY", help="As `budgets` shows it; a compound key's values joined by |.")
]
Offset = Annotated[int, Option(min=0, max=10**8, help="Skip this many first.")]
_MOST_ROWS = 10**8

memory = Typer(help="Export, import or erase what is remembered of users' corrections.", no_args_is_help=True)


def budgets(
    name: Annotated[str | None, Argument(help="Only this budget.")] = None,
    key: Annotated[str | None, Option(help="Only this user, session or other key.")] = None,
    top: Annotated[int, Option(min=1, max=_MOST_ROWS, help="How many of each budget's fullest keys.")] = 20,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Show what each budget has spent, reserved and left."""
    from .ledger import open_ledger
    from .print_ledger import print_budgets

    with open_ledger(url, store, config, needs_budgets=True, budget=name) as ledger:
        states = _as_json(ledger.budgets(name, key, offset=offset, limit=top))
    if as_json:
        print_json({"budgets": states})
    else:
        print_budgets(states)


def sessions(
    stopped: Annotated[bool, Option("--stopped", help="Only those under a circuit break now.")] = False,
    top: Annotated[int, Option(min=1, max=_MOST_ROWS, help="How many sessions.")] = 20,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """List sessions, the most expensive first."""
    from .ledger import open_ledger
    from .print_ledger import print_sessions

    with open_ledger(url, store, config) as ledger:
        found = ledger.sessions(offset, top, stopped=stopped)
    if as_json:
        print_json({"sessions": found})
    else:
        print_sessions(found)


def session(
    session: SessionId,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Show one session: its spend, its latest steps, and why it was stopped."""
    from .ledger import open_ledger
    from .print_ledger import print_session

    with open_ledger(url, store, config) as ledger:
        record = _known(session, ledger.session(session))
    (print_json if as_json else print_session)(record)


def limit(
    budget: BudgetName,
    key: Key,
    amount: Annotated[str, Argument(metavar="AMOUNT", help="In the budget's unit, or `default`.")],
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Give one key of a budget a cap of its own, or with `default` the config's again."""
    from .ledger import open_ledger

    with open_ledger(url, store, config, needs_budgets=True, budget=budget) as ledger:
        cap = None if amount == "default" else amount
        changed = _refusable(lambda: ledger.set_limit(budget, key, cap, by=_operator()))
        print("Changed the limit." if changed else "That was the limit already.")
        _say_what_is_left(ledger.budgets(budget, key))


def credit(
    budget: BudgetName,
    key: Key,
    amount: Annotated[str, Argument(metavar="AMOUNT", help="In the budget's unit.")],
    id: Annotated[str | None, Option(help="Such as an order's id. The same id credits once.")] = None,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Let one key spend more than its cap. What it leaves unused carries into the next window."""
    from .ledger import open_ledger

    name = secrets.token_hex(8) if id is None else id
    with open_ledger(url, store, config, needs_budgets=True, budget=budget) as ledger:
        changed = _refusable(lambda: ledger.credit(budget, key, amount, id=name, by=_operator()))
        print(plain(f'Credited, under the id "{name}".' if changed else f'"{name}" was credited already.'))
        _say_what_is_left(ledger.budgets(budget, key))


def stop(session: SessionId, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """Halt a session until it is lifted."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        changed = _refusable(lambda: ledger.stop(session, by=_operator()))
        record = _known(session, ledger.session(session))
    print(
        plain(f'Stopped "{session}" until it is lifted.' if changed else f'"{session}" was stopped already.')
    )
    if not (record["llm_calls"] or record["tool_calls"]):
        print("No call of that session has been seen. Check its id with `spanbrake sessions`.")


def audit(
    top: Annotated[int, Option(min=1, max=_MOST_ROWS, help="How many changes.")] = 20,
    offset: Offset = 0,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """List the limits, credits, stops, lifts and resets, the latest first."""
    from .ledger import open_ledger
    from .print_ledger import print_audit

    with open_ledger(url, store, config) as ledger:
        changes = _as_json(ledger.audit(offset, top))
    if as_json:
        print_json({"changes": changes})
    else:
        print_audit(changes)


def lift(session: SessionId, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """End an operator's stop, or a session's loop, failure or quality break."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        lifted, record = ledger.lift(session, by=_operator()), _known(session, ledger.session(session))
    if lifted:
        print(plain(f'Lifted the break on "{session}".'))
    elif record["state"] != "circuit_break":
        print(plain(f'"{session}" has no break to lift.'))
    _say_what_still_stops(record)


def reset(
    session: Annotated[str | None, Argument(metavar="[SESSION]")] = None,
    budget: Annotated[str | None, Option(help="Reset this budget instead of a session.")] = None,
    key: Annotated[str | None, Option(help="The budget's key, as `spanbrake budgets` shows it.")] = None,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Start a session afresh, or zero one key of a budget for the current window."""
    from .ledger import open_ledger

    if (session is None) == (budget is None) or (budget is None) != (key is None):
        raise CommandError("give either a session, or --budget and --key")
    what = plain(f'session "{session}"' if session is not None else f'key "{key}" of budget "{budget}"')
    with open_ledger(url, store, config, needs_budgets=budget is not None, budget=budget) as ledger:
        if session is not None:
            done = ledger.reset(session, by=_operator())
        else:
            done = ledger.reset_budget(budget or "", key or "", by=_operator())
        if not done:
            raise CommandError(f"nothing is recorded for {what}")
        print(f"Reset {what}.")
        if session is not None:
            _say_what_still_stops(_known(session, ledger.session(session)))


def _operator() -> str:
    """The login name, for the audit trail. A container's user may have none."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return ""


def _refusable(change: Callable[[], bool]) -> bool:
    try:
        return change()
    except ValueError as error:
        raise CommandError(plain(error)) from None


def _as_json(rows: Iterable["dict[str, Any] | BudgetState | AuditEntry"]) -> list[dict[str, Any]]:
    return [row if isinstance(row, dict) else row.to_dict() for row in rows]


def _say_what_is_left(states: Iterable["dict[str, Any] | BudgetState"]) -> None:
    for state in _as_json(states):
        left, cap, extra = (shown(state[field], state["unit"]) for field in ("remaining", "limit", "credit"))
        with_credit = f", of which {extra} is credit" if state["credit"] != "0" else ""
        print(plain(f'"{state["key"]}" has {left} left of {cap}{with_credit}.'))


def _known(session: str, record: dict[str, Any] | None) -> dict[str, Any]:
    if record is None:
        raise CommandError(f'no session "{plain(session)}"; `spanbrake sessions` lists those that are kept')
    return record


def _say_what_still_stops(record: dict[str, Any]) -> None:
    evidence = record["standing"]["evidence"]
    if record["state"] == "circuit_break" and "budget" in evidence:
        options = shlex.join(["--budget", evidence["budget"], "--key", evidence["key"]])
        print(plain(f"A budget still stops it. Raise the cap, or run: spanbrake reset {options}"))


@memory.command("export")
def export_memory(
    user: Annotated[str | None, Option(help="Only this user.")] = None,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Print the correction memory as versioned JSON."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        print_json(json.loads(ledger.export_memory(user)))


@memory.command("import")
def import_memory(
    file: Annotated[FileText, Argument(help="An export; - is standard input.", encoding="utf-8-sig")],
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Load an export."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        try:
            users = ledger.import_memory(file.read())
        except (ValueError, CommandError) as error:
            raise CommandError(f"{file.name}: not imported: {error}") from None
    print(f"Imported the memory of {counted(users, 'user')}.")


@memory.command()
def forget(
    user: str,
    history: Annotated[
        bool, Option("--history", help="Also detach their id from the spend history.")
    ] = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Erase one user's corrections."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        known = ledger.forget(user, history=history)
    print(f'Forgot "{plain(user)}".' if known else f'Nothing is remembered of "{plain(user)}".')
