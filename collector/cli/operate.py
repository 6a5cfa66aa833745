"""An operator's commands: `budgets`, `session`, `lift`, `reset` and `memory`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, FileText, Option, Typer

from .replay import AsJson
from .terminal import CommandError, counted, plain, print_json

Url = Annotated[
    str | None, Option(help="The sidecar; else SPANBRAKE_URL, else http://127.0.0.1:4318.", metavar="URL")
]
Store = Annotated[str | None, Option(help="Open this store instead of asking a sidecar.", metavar="URL")]
StoreConfig = Annotated[
    Path | None, Option("--config", help="The config that goes with --store.", metavar="FILE")
]
SessionId = Annotated[str, Argument(metavar="SESSION")]

memory = Typer(help="Export, import or erase what is remembered of users' corrections.", no_args_is_help=True)


def budgets(
    name: Annotated[str | None, Argument(help="Only this budget.")] = None,
    key: Annotated[str | None, Option(help="Only this user, session or other key.")] = None,
    top: Annotated[int, Option(min=1, max=1000, help="How many of each budget's fullest keys.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Show what each budget has spent, reserved and left."""
    from .ledger import open_ledger
    from .state import print_budgets

    if store and not config:
        raise CommandError("a store holds the spend but not the caps; give --config too")
    with open_ledger(url, store, config, budget=name) as ledger:
        found = ledger.budgets(name, key, limit=top)
    states = [state if isinstance(state, dict) else state.to_dict() for state in found]
    if as_json:
        print_json({"budgets": states})
    else:
        print_budgets(states)


def session(
    session: SessionId,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """Show one session: its spend, its latest steps, and why it was stopped."""
    from .ledger import open_ledger
    from .state import print_session

    with open_ledger(url, store, config) as ledger:
        record = ledger.session(session)
    if record is None:
        raise CommandError(
            f'no session "{plain(session)}"; it has sent no model or tool span, or has expired'
        )
    (print_json if as_json else print_session)(record)


def lift(session: SessionId, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """End a session's loop, failure or quality break."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        lifted, record = ledger.lift(session), ledger.session(session)
    if record is None:
        raise CommandError(f'no session "{plain(session)}"')
    print(
        f'Lifted the break on "{plain(session)}".' if lifted else f'"{plain(session)}" has no break to lift.'
    )
    if record["state"] == "circuit_break":
        print("A budget still stops it. Raise the cap, or use `spanbrake reset`.")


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
    if store and not config:
        raise CommandError("only the config says which budgets there are to reset; give --config too")
    what = plain(f'session "{session}"' if session is not None else f'key "{key}" of budget "{budget}"')
    with open_ledger(url, store, config, budget=budget) as ledger:
        if not (
            ledger.reset(session) if session is not None else ledger.reset_budget(budget or "", key or "")
        ):
            raise CommandError(f"nothing is recorded for {what}")
    print(f"Reset {what}.")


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
def forget(user: str, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """Erase one user's corrections."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        known = ledger.forget(user)
    print(f'Forgot "{plain(user)}".' if known else f'Nothing is remembered of "{plain(user)}".')
