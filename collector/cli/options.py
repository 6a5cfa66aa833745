"""The arguments and options that several commands share."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DEFAULT_URL = "http://127.0.0.1:4318"
MOST_ROWS = 10**8


def sidecar_option(name: str, metavar: str, text: str) -> Any:
    """An option that a `SPANBRAKE_` variable of the same name can also set."""
    return Option(f"--{name}", envvar=f"SPANBRAKE_{name.upper()}", metavar=metavar, help=text)


SidecarConfig = Annotated[Path | None, sidecar_option("config", "FILE", "The sidecar's YAML config.")]
ForwardUrl = Annotated[
    str | None, sidecar_option("forward", "URL", "The backend: http://, https://, grpc:// or grpcs://.")
]
Files = Annotated[
    list[Path],
    Argument(help="OTLP, Jaeger, Zipkin, Tempo or console output; - is standard input.", metavar="FILE..."),
]
ConfigFile = Annotated[Path | None, Option("--config", help="A YAML config.", metavar="FILE")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Url = Annotated[
    str | None, Option(help=f"The sidecar; else SPANBRAKE_URL, else {DEFAULT_URL}.", metavar="URL")
]
StoreUrl = Annotated[str | None, Option(help="Open this store instead of asking a sidecar.", metavar="URL")]
StoreConfig = Annotated[
    Path | None,
    Option("--config", help="The config that goes with --store, or names the store.", metavar="FILE"),
]
SessionId = Annotated[str, Argument(metavar="SESSION")]
BudgetName = Annotated[str, Argument(metavar="BUDGET")]
Key = Annotated[
    str, Argument(metavar="KEY", help="As `budgets` shows it; a compound key's values joined by |.")
]
Until = Annotated[str | None, Option(help="The end, which is left out.", metavar="TIME")]
Offset = Annotated[int, Option(ge=0, le=MOST_ROWS, help="Skip this many first.")]


def config_or_default(config: Path | None) -> Path | None:
    """The `--config` that was given, else the file that the processor and the sidecar would read."""
    return config or (Path(named) if (named := os.environ.get("SPANBRAKE_CONFIG")) else None)
