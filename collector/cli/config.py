"""`spanbrake init` and `spanbrake check`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from .options import ConfigFile
from .terminal import plain, refuse_existing, write_file

ConfigPath = Annotated[Path, Argument(metavar="[FILE]")]
DEFAULT = Path("spanbrake.yaml")


def init(file: ConfigPath = DEFAULT) -> None:
    """Write a commented config. An existing file is never overwritten."""
    refuse_existing(file)
    write_file(file, Path(__file__).with_name("starter.yaml").read_text("utf-8"))
    print(plain(f"Wrote {file}. Edit it, then see what it means with: spanbrake check {file}"))


def check(file: ConfigPath = DEFAULT, named: ConfigFile = None) -> None:
    """Validate a config and say in plain words what it means."""
    from ...regulator import Regulator
    from ..config import load_whole_config
    from .explain_config import explain
    from .tables import cell, console, indented

    config = load_whole_config(file := named or file)
    # Some mistakes show only once the rules are made.
    Regulator(config, "memory", shared_budgets="ignore").close()
    out, sections = console(), explain(config)
    out.print(cell(f"{file} is valid.", "green"))
    for heading, sentences in sections.items():
        out.print(f"\n{heading}", style="bold")
        for sentence in sentences:
            out.print(indented(cell(sentence)))
