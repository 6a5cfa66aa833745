"""The `spanbrake` command. Each command imports what it needs when it runs, so that start-up is quick."""

import sys
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from . import change_ledger, config, connect, memory, queue, read_ledger, replay, report, serve, tune

app = typer.Typer(
    help="Brakes for AI agents, driven by the OpenTelemetry spans they already emit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def demo() -> None:
    """Watch scripted agents being stopped. Needs no key and no network."""
    from ..demo import run_demo

    run_demo()


for command in (
    config.init,
    config.check,
    replay.replay,
    report.report,
    tune.tune,
    serve.serve,
    connect.connect,
):
    app.command()(command)
for command in (read_ledger.budgets, read_ledger.sessions, read_ledger.session):
    app.command(rich_help_panel="Operating")(command)
for command in (change_ledger.limit, change_ledger.credit):
    # So that a negative amount is refused as an amount, and not as an unknown option.
    app.command(rich_help_panel="Operating", context_settings={"ignore_unknown_options": True})(command)
for command in (change_ledger.stop, change_ledger.lift, change_ledger.reset, read_ledger.audit):
    app.command(rich_help_panel="Operating")(command)
app.add_typer(memory.memory, name="memory", rich_help_panel="Operating")
app.add_typer(queue.queue, name="queue", rich_help_panel="Operating")


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"spanbrake {version('spanbrake')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. An error that the user can put right ends it with a message, not a traceback."""
    if isinstance(stdout := sys.stdout, TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="spanbrake")
    except Exception as error:
        from ...regulator import ConfigError, QueryError, StoreError
        from ..replay import InputError
        from .terminal import CommandError, plain

        if not isinstance(error, CommandError | ConfigError | InputError | QueryError | StoreError):
            raise
        # A query's error begins with the name of the argument, which here is an option.
        message = f"--{error}" if isinstance(error, QueryError) else str(error)
        sys.exit("\n".join(map(plain, message.split("\n"))))


__all__ = ["app", "main"]
