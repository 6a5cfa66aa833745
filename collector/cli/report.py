"""`spanbrake report`."""

import sys
from difflib import get_close_matches
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .ledger import open_ledger
from .options import AsJson, ConfigFile, StoreUrl, Until, Url, config_or_default
from .terminal import CommandError, plain, print_json, progress, warn

if TYPE_CHECKING:
    from ...regulator import SpendReport

_DEFAULT_BY = ["service", "agent", "model"]
_LISTED_KEYS = 20


def report(
    files: Annotated[
        list[Path] | None,
        Argument(help="Saved traces, as for `replay`. With none, the live ledger.", metavar="[FILE]..."),
    ] = None,
    since: Annotated[
        str | None,
        Option(
            help='Such as 2026-07-01, 7d or "last month". Else all of the files, or 30 days.', metavar="TIME"
        ),
    ] = None,
    until: Until = None,
    by: Annotated[
        list[str] | None,
        Option(
            help="hour, day, week, month, service, agent, provider, model, user or attributes, with commas.",
            metavar="NAMES",
        ),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(help="Only these calls. * is a wildcard. May be repeated.", metavar="NAME=VALUE"),
    ] = None,
    timezone: Annotated[
        str, Option("--timezone", "--tz", help="Such as Asia/Tokyo.", metavar="ZONE")
    ] = "UTC",
    compare: Annotated[bool, Option("--compare", help="Explain the change from the period before.")] = False,
    as_json: AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    focus: Annotated[bool, Option("--focus", help="Print FOCUS 1.2, for FinOps tools.")] = False,
    top: Annotated[int, Option(ge=1, help="How many rows and findings the tables show.")] = 20,
    url: Url = None,
    store: StoreUrl = None,
    config: ConfigFile = None,
) -> None:
    """Show where the money went, and how much of it was avoidable."""
    from ...regulator.history.query import read_names, read_where
    from ..report import focus_grouping, write_csv, write_focus
    from .print_spend import no_spend, print_spend

    if as_json + as_csv + focus > 1:
        raise CommandError("give only one of --json, --csv and --focus")
    if focus and compare:
        raise CommandError("--focus lists charges and cannot hold a comparison; use --json or --csv")
    for file in files or ():
        if hint := _meant_otherwise(file, since, prints_data=as_json or as_csv or focus):
            raise CommandError(plain(f"{file}: {hint}"))
    if files and (url or store):
        raise CommandError("give either files, or --url or --store")
    names = read_names(by or ()) or _DEFAULT_BY
    query: dict[str, Any] = {"since": since, "until": until, "timezone": timezone, "compare": compare}
    query |= {"by": focus_grouping(names) if focus else names, "where": read_where(where or ())}
    if files:
        found = _from_files(files, config_or_default(config), query)
    else:
        with open_ledger(url, store, config) as ledger:
            found = ledger.spend(**query)
    if as_json:
        print_json(found)
    elif as_csv or focus:
        stdout: object = sys.stdout
        if isinstance(stdout, TextIOWrapper):
            stdout.reconfigure(encoding="utf-8", newline="")  # The writer ends its own lines.
        (write_focus if focus else write_csv)(found, sys.stdout)
    else:
        print_spend(found, top, where=where or ())
        return
    if not found["rows"]:
        warn([f"{no_spend(where or ())} in this period."])
    warn(found["notes"])


def _meant_otherwise(file: Path, since: str | None, *, prints_data: bool) -> str | None:
    """What to type instead, where an argument was not meant as a file of traces."""
    if file.suffix in (".yaml", ".yml"):
        return f"not a file of traces; to read the ledger that a config names, write --config {file}"
    if file.suffix in (".sqlite", ".db"):
        return f"not a file of traces; to read a ledger, write --store sqlite:///{file}"
    if since in ("last", "this") and not file.exists():
        return f'no such file; put the period in quotes, as in --since "{since} {file}"'
    if prints_data and file.suffix == ".csv":
        return f"not a file of traces; to save the report, write > {file}"
    return None


def _from_files(files: list[Path], config: Path | None, query: dict[str, Any]) -> "SpendReport":
    """Whatever the question names is kept as an attribute, so any attribute will do."""
    from msgspec.structs import replace

    from ...regulator.history.query import BUILT_IN
    from ..config import load_whole_config
    from ..replay import Recording, open_replay

    rules, recording = load_whole_config(config), Recording(files)
    named = dict.fromkeys([*query["by"], *query["where"]])
    added = [name for name in named if name not in BUILT_IN and not name.startswith("~")]
    history = replace(rules.history, attributes=[*rules.history.attributes, *added])
    rules = replace(rules, history=history)
    with open_replay(rules, recording.unpacked_size) as done:
        with progress("Reading", recording.size) as recording.advance:
            done.run(recording.observations(rules))
        warn(recording.warnings())
        for name in added:
            if (rows := done.spend(by=name)["rows"]) and not any(row[name] for row in rows):
                raise _not_in_files(name, [*BUILT_IN, "session"], recording.attribute_keys - {name})
        return done.spend(**query)


def _not_in_files(name: str, built_in: list[str], keys: set[str]) -> CommandError:
    hint = "".join(f' Did you mean "{close}"?' for close in get_close_matches(name, [*built_in, *keys], 1))
    # The user's own attributes are the likeliest to be wanted.
    listed = sorted(keys, key=lambda key: (key.startswith(("gen_ai.", "llm.", "telemetry.")), key))
    names = ", ".join([*built_in, *listed[:_LISTED_KEYS]])
    return CommandError(
        plain(f'no model call in the files has "{name}".{hint} Among the names there are {names}. ')
        + "To add one, set it as an attribute on a call's span, its ancestors or its resource."
    )
