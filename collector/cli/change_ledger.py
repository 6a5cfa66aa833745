"""The commands by which an operator changes a live ledger."""

import secrets
import shlex
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from .formatting import Record
from .formatting import amount as shown
from .ledger import json_rows, known_session, open_ledger
from .options import BudgetName, Key, SessionId, StoreConfig, StoreUrl, Url
from .terminal import CommandError, login_name, plain

if TYPE_CHECKING:
    from ...regulator import BudgetState, Regulator
    from .remote_ledger import RemoteLedger


def limit(
    budget: BudgetName,
    key: Key,
    amount: Annotated[str, Argument(metavar="AMOUNT", help="In the budget's unit, or `default`.")],
    url: Url = None,
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Give one key of a budget a cap of its own, or with `default` the config's again."""
    with open_ledger(url, store, config, needs_budgets=True, budget=budget, changes=True) as ledger:
        cap = None if amount == "default" else amount
        changed = _refusable(lambda: ledger.set_limit(budget, key, cap, by=login_name()))
        print("Changed the limit." if changed else "That was the limit already.")
        _say_what_is_left(ledger.budgets(budget, key))


def credit(
    budget: BudgetName,
    key: Key,
    amount: Annotated[str, Argument(metavar="AMOUNT", help="In the budget's unit.")],
    id: Annotated[str | None, Option(help="Such as an order's id. The same id credits once.")] = None,
    url: Url = None,
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Let one key spend more than its cap. What it leaves unused carries into the next window."""
    name = secrets.token_hex(8) if id is None else id
    with open_ledger(url, store, config, needs_budgets=True, budget=budget, changes=True) as ledger:
        changed = _refusable(lambda: ledger.credit(budget, key, amount, id=name, by=login_name()))
        print(plain(f'Credited, under the id "{name}".' if changed else f'"{name}" was credited already.'))
        _say_what_is_left(ledger.budgets(budget, key))


def stop(session: SessionId, url: Url = None, store: StoreUrl = None, config: StoreConfig = None) -> None:
    """Halt a session until it is lifted."""
    with open_ledger(url, store, config, changes=True) as ledger:
        changed = _refusable(lambda: ledger.stop(session, by=login_name()))
        record = known_session(session, ledger.session(session))
    print(
        plain(f'Stopped "{session}" until it is lifted.' if changed else f'"{session}" was stopped already.')
    )
    if not (record["llm_calls"] or record["tool_calls"]):
        print("No call of that session has been seen. Check its id with `spanbrake sessions`.")


def lift(session: SessionId, url: Url = None, store: StoreUrl = None, config: StoreConfig = None) -> None:
    """End an operator's stop, or a session's loop, failure or quality break."""
    with open_ledger(url, store, config, shows_breaks=True, changes=True) as ledger:
        lifted = ledger.lift(session, by=login_name())
        record = known_session(session, ledger.session(session))
        cap = _cap_in_the_way(ledger, record)
    if lifted:
        print(plain(f'Lifted the break on "{session}".'))
    elif not cap and record["state"] != "circuit_break":
        print(plain(f'"{session}" has no break to lift.'))
    _say_how_to_pass(cap)


def reset(
    session: Annotated[str | None, Argument(metavar="[SESSION]")] = None,
    budget: Annotated[str | None, Option(help="Reset this budget instead of a session.")] = None,
    key: Annotated[str | None, Option(help="The budget's key, as `spanbrake budgets` shows it.")] = None,
    url: Url = None,
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Start a session afresh, or zero one key of a budget for the current window."""
    if (session is None) == (budget is None) or (budget is None) != (key is None):
        raise CommandError("give either a session, or --budget and --key")
    what = plain(f'session "{session}"' if session is not None else f'key "{key}" of budget "{budget}"')
    with open_ledger(url, store, config, needs_budgets=True, budget=budget, changes=True) as ledger:
        if session is not None:
            done = ledger.reset(session, by=login_name())
        else:
            done = ledger.reset_budget(budget or "", key or "", by=login_name())
        if not done:
            raise CommandError(f"nothing is recorded for {what}")
        print(f"Reset {what}.")
        if session is not None:
            _say_how_to_pass(_cap_in_the_way(ledger, known_session(session, ledger.session(session))))


def _refusable(change: Callable[[], bool]) -> bool:
    try:
        return change()
    except ValueError as error:
        raise CommandError(plain(error)) from None


def _say_what_is_left(states: Iterable["Record | BudgetState"]) -> None:
    for state in json_rows(states):
        left, cap, extra = (shown(state[field], state["unit"]) for field in ("remaining", "limit", "credit"))
        with_credit = f", of which {extra} is credit" if state["credit"] != "0" else ""
        print(plain(f'"{state["key"]}" has {left} left of {cap}{with_credit}.'))
        # A key may be given a cap before its first call, so a mistyped one cannot be refused.
        if not state["requests"] and state["spent"] == "0" and state["per"] != "global":
            listing = shlex.join(["spanbrake", "budgets", state["budget"]])
            print(plain(f"That key has no spend in this window. Check its spelling with `{listing}`."))


def _cap_in_the_way(ledger: "Regulator | RemoteLedger", record: Record) -> Record | None:
    """The evidence of a cap that stops a session, or that would refuse its last refused call again."""
    if record["state"] == "circuit_break" and "budget" in record["standing"]["evidence"]:
        return record["standing"]["evidence"]
    # A refusal stands only for the cool-down, but the cap has no more room after that.
    for cap in [stop["evidence"] for stop in record["stops"] if "needed" in stop["evidence"]][-1:]:
        for state in json_rows(ledger.budgets(None, cap["key"])):
            if state["budget"] == cap["budget"] and Decimal(state["remaining"]) < Decimal(cap["needed"]):
                return cap | {"spent": state["spent"]}
    return None


def _say_how_to_pass(cap: Record | None) -> None:
    if cap:
        budget, key = cap["budget"], cap["key"]
        commands, ways = [["limit", budget, key, "AMOUNT"]], "Raise the cap"
        if Decimal(cap["spent"]):
            commands.append(["reset", "--budget", budget, "--key", key])
            ways += ", or start its spend from zero"
        print(f"A budget still stops it. {ways}, with the same --config, --store or --url:")
        for command in commands:
            print(" ", plain(shlex.join(["spanbrake", *command])))
