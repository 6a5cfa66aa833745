"""The commands by which an operator changes a live ledger."""

import getpass
import secrets
import shlex
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .formatting import amount as shown
from .ledger_options import BudgetName, Key, SessionId, Store, StoreConfig, Url
from .show import json_rows, known_session
from .terminal import CommandError, plain

if TYPE_CHECKING:
    from ...regulator import BudgetState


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
        record = known_session(session, ledger.session(session))
    print(
        plain(f'Stopped "{session}" until it is lifted.' if changed else f'"{session}" was stopped already.')
    )
    if not (record["llm_calls"] or record["tool_calls"]):
        print("No call of that session has been seen. Check its id with `spanbrake sessions`.")


def lift(session: SessionId, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """End an operator's stop, or a session's loop, failure or quality break."""
    from .ledger import open_ledger

    with open_ledger(url, store, config, shows_breaks=True) as ledger:
        lifted, record = ledger.lift(session, by=_operator()), known_session(session, ledger.session(session))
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
    with open_ledger(url, store, config, needs_budgets=True, budget=budget) as ledger:
        if session is not None:
            done = ledger.reset(session, by=_operator())
        else:
            done = ledger.reset_budget(budget or "", key or "", by=_operator())
        if not done:
            raise CommandError(f"nothing is recorded for {what}")
        print(f"Reset {what}.")
        if session is not None:
            _say_what_still_stops(known_session(session, ledger.session(session)))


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


def _say_what_is_left(states: Iterable["dict[str, Any] | BudgetState"]) -> None:
    for state in json_rows(states):
        left, cap, extra = (shown(state[field], state["unit"]) for field in ("remaining", "limit", "credit"))
        with_credit = f", of which {extra} is credit" if state["credit"] != "0" else ""
        print(plain(f'"{state["key"]}" has {left} left of {cap}{with_credit}.'))


def _say_what_still_stops(record: dict[str, Any]) -> None:
    evidence = record["standing"]["evidence"]
    if record["state"] == "circuit_break" and "budget" in evidence:
        options = shlex.join(["--budget", evidence["budget"], "--key", evidence["key"]])
        print(plain(f"A budget still stops it. Raise the cap, or run: spanbrake reset {options}"))
