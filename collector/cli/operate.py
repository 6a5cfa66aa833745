"""An operator's commands: `budgets`, `sessions`, `session`, `lift`, `reset` and `memory`."""

import json
import shlex
from itertools import count, islice, takewhile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, FileText, Option, Typer

from .formatting import counted
from .replay import AsJson
from .terminal import CommandError, plain, print_json

Url = Annotated[
    str | None, Option(help="The sidecar; else SPANBRAKE_URL, else http://127.0.0.1:4318.", metavar="URL")
]
Store = Annotated[str | None, Option(help="Open this store instead of asking a sidecar.", metavar="URL")]
StoreConfig = Annotated[
    Path | None,
    Option("--config", help="The config that goes with --store, or names the store.", metavar="FILE"),
]
SessionId = Annotated[str, Argument(metavar="SESSION")]
_PAGE = 1000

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
    from .print_ledger import print_budgets

    with open_ledger(url, store, config, needs_budgets=True, budget=name) as ledger:
        found = ledger.budgets(name, key, limit=top)
    states = [state if isinstance(state, dict) else state.to_dict() for state in found]
    if as_json:
        print_json({"budgets": states})
    else:
        print_budgets(states)


def sessions(
    stopped: Annotated[bool, Option("--stopped", help="Only those under a circuit break now.")] = False,
    top: Annotated[int, Option(min=1, max=_PAGE, help="How many sessions.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
    store: Store = None,
    config: StoreConfig = None,
) -> None:
    """List sessions, the most_expensive first."""
    from .ledger import open_ledger
    from .print_ledger import print_sessions

    size = _PAGE if stopped else top
    with open_ledger(url, store, config) as ledger:
        pages = takewhile(len, (ledger.sessions(offset, size) for offset in count(0, size)))
        wanted = (each for page in pages for each in page if not stopped or each["state"] == "circuit_break")
        found = list(islice(wanted, top))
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


def lift(session: SessionId, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """End a session's loop, failure or quality break."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        lifted, record = ledger.lift(session), _known(session, ledger.session(session))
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
        done = ledger.reset(session) if session is not None else ledger.reset_budget(budget or "", key or "")
        if not done:
            raise CommandError(f"nothing is recorded for {what}")
        print(f"Reset {what}.")
        if session is not None:
            _say_what_still_stops(_known(session, ledger.session(session)))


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
def forget(user: str, url: Url = None, store: Store = None, config: StoreConfig = None) -> None:
    """Erase one user's corrections."""
    from .ledger import open_ledger

    with open_ledger(url, store, config) as ledger:
        known = ledger.forget(user)
    print(f'Forgot "{plain(user)}".' if known else f'Nothing is remembered of "{plain(user)}".')
