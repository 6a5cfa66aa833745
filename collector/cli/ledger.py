"""The ledger that an operator's command acts on: a running sidecar's, or a store opened directly."""

import os
import sys
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from .formatting import Record
from .options import DEFAULT_URL, config_or_default
from .terminal import CommandError, plain

if TYPE_CHECKING:
    from ...regulator import AuditEntry, BudgetState, Regulator
    from .remote_ledger import RemoteLedger

_NO_BUDGETS = "Neither the store nor --config names a budget, so budgets and their breaks are left out."


@contextmanager
def open_ledger(
    url: str | None,
    store: str | None,
    config: Path | None,
    *,
    needs_budgets: bool = False,
    shows_breaks: bool = False,
    budget: str | None = None,
    changes: bool = False,
) -> Generator["Regulator | RemoteLedger"]:
    """The flags say what the command needs of a store's budgets, and `budget` names one that must exist.

    Only a command that `changes` the ledger migrates one of an earlier release. The others read a copy.
    """
    from ...regulator import Regulator, load_config
    from ...regulator.migrations.preview import copy_if_old
    from .default_ledgers import default_ledgers_hint
    from .remote_ledger import RemoteLedger

    if store is None and config is None:
        with closing(RemoteLedger(url or os.environ.get("SPANBRAKE_URL") or DEFAULT_URL)) as remote:
            yield remote
        return
    if url:
        raise CommandError(
            "give either --url, or --store and --config; a sidecar has its own store and config"
        )
    # In the order of the processor and the sidecar, so that all three open the same ledger.
    config = config_or_default(config)
    rules = load_config(config)
    store = store or os.environ.get("SPANBRAKE_STORE") or rules.store
    if store in (None, "memory"):
        raise CommandError(
            "no store to open; give --store sqlite:///FILE or redis://HOST, "
            f"or leave out --store and --config to ask a sidecar{default_ledgers_hint()}"
        )
    # Opening would create the file, and a mistyped path would then pass for an empty ledger.
    if (
        store.startswith("sqlite:///")
        and not (file := Path(store.removeprefix("sqlite:///"))).expanduser().exists()
    ):
        raise CommandError(f"{file}: no such store{_where_it_was_sought(file)}")
    with (
        nullcontext(store) if changes else copy_if_old(store) as opened,
        closing(Regulator(config and rules, opened, shared_budgets="follow")) as regulator,
    ):
        names = [known.name for known in regulator.config.budgets]
        if needs_budgets and not (names or config):
            raise CommandError(
                "no process has put its budgets in this store; start one, or give --config too"
            )
        if budget not in (None, *names):
            raise CommandError(
                f'no budget "{budget}"; {config or "the store"} has {", ".join(names) or "none"}'
            )
        if shows_breaks and not (names or config):
            print(_NO_BUDGETS, file=sys.stderr)
        yield regulator


def _where_it_was_sought(file: Path) -> str:
    if file.expanduser().is_absolute():
        return "; it is made when the application or the sidecar first runs"
    return (
        f" in {Path.cwd()}; run this in the application's working directory, "
        "or give an absolute path, which takes four slashes, as in sqlite:////var/ledger"
    )


def json_rows(rows: Iterable["Record | BudgetState | AuditEntry"]) -> list[Record]:
    """Rows from a sidecar are JSON already, and those from a store are not."""
    return [row if isinstance(row, Mapping) else row.to_dict() for row in rows]


def known_session(session: str, record: Record | None) -> Record:
    """The record, or an error that says how to find the session."""
    if record is None:
        raise CommandError(f'no session "{plain(session)}"; `spanbrake sessions` lists those that are kept')
    return record
