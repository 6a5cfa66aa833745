"""`spanbrake memory`: what is remembered of users' corrections."""

import json
from typing import Annotated

from typer import Argument, FileText, Option, Typer

from .formatting import counted
from .ledger import open_ledger
from .options import StoreConfig, StoreUrl, Url
from .terminal import CommandError, plain, print_json, warn

memory = Typer(help="Export, import or erase what is remembered of users' corrections.", no_args_is_help=True)


@memory.command("export")
def export_memory(
    user: Annotated[str | None, Option(help="Only this user.")] = None,
    url: Url = None,
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Print the correction memory as versioned JSON."""
    with open_ledger(url, store, config) as ledger:
        print_json(json.loads(ledger.export_memory(user)))


@memory.command("import")
def import_memory(
    file: Annotated[FileText, Argument(help="An export; - is standard input.", encoding="utf-8-sig")],
    url: Url = None,
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Load an export."""
    with open_ledger(url, store, config, changes=True) as ledger:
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
    store: StoreUrl = None,
    config: StoreConfig = None,
) -> None:
    """Erase one user's corrections."""
    with open_ledger(url, store, config, changes=True) as ledger:
        known = ledger.forget(user, history=history)
    print(f'Forgot "{plain(user)}".' if known else f'Nothing is remembered of "{plain(user)}".')
    kept = "Sessions and budgets" if history else "Sessions, budgets and, without --history, spend reports"
    warn([f"{kept} still show this id until their records expire."])
