"""The arguments and options that the commands on a live ledger share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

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
Offset = Annotated[int, Option(ge=0, le=10**8, help="Skip this many first.")]
MOST_ROWS = 10**8
