"""`spanbrake queue`: dead letters, and the queues that stopped sidecars left behind."""

import os
from collections import Counter
from collections.abc import Generator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from .formatting import counted
from .options import AsJson, ForwardUrl, SidecarConfig
from .terminal import CommandError, plain, print_json

if TYPE_CHECKING:
    from ..sidecar.config import SidecarSettings
    from ..sidecar.forwarding.folders import FolderContents

queue = Typer(help="List and send telemetry that the backend has not taken.", no_args_is_help=True)


@queue.command("list")
def list_folders(config: SidecarConfig = None, as_json: AsJson = False) -> None:
    """Show what waits on disk: queues, queues left behind, and dead letters with their reasons."""
    from ..sidecar.forwarding.folders import survey
    from .tables import cell, console, table

    with _settings(config) as settings:
        rows = [row for folder in survey(settings.queue.path) for row in _summarise(folder)]
    if as_json:
        print_json(rows)
    elif not rows:
        print(plain(f"Nothing waits in {settings.queue.path}."))
    else:
        shown = table("Folder", "State", "Signal", "Reason", "Requests>", "Items>", "Bytes>", "Oldest")
        for row in rows:
            shown.add_row(*(cell(f"{each:,}" if isinstance(each, int) else each) for each in row.values()))
        console().print(cell(f"In {settings.queue.path}:"), shown)


@queue.command()
def send(
    names: Annotated[
        list[str] | None,
        Argument(metavar="[FOLDER]...", help="As listed. By default, those of this backend and key."),
    ] = None,
    forward: ForwardUrl = None,
    config: SidecarConfig = None,
    everything: Annotated[
        bool, Option("--all", help="Every folder, whichever backend and key it was meant for.")
    ] = False,
) -> None:
    """Send dead letters and queues left behind to --forward, with SPANBRAKE_FORWARD_HEADERS."""
    from ..sidecar.forwarding import Destination
    from ..sidecar.forwarding.folders import survey
    from ..sidecar.forwarding.resend import resend
    from ..sidecar.forwarding.transports import Delivered, open_transport

    if not forward:
        raise CommandError("name the backend with --forward or SPANBRAKE_FORWARD")
    sent, rejected, problem = 0, 0, ""
    with _settings(config) as settings:
        destination, folders = Destination(forward, os.environ), survey(settings.queue.path)
        chosen = folders if everything else _choose(folders, names or [], destination.folder_name())
        with closing(open_transport(destination, settings.forward)) as transport:
            for file, outcome in (each for folder in chosen for each in resend(folder.path, transport)):
                if isinstance(outcome, Delivered):
                    sent += file.items - min(outcome.rejected, file.items)
                    rejected += min(outcome.rejected, file.items)
                    continue
                problem = f"{outcome.status} {destination.scrub(outcome.message)}".strip()
                if outcome.cause == "busy":
                    break
    print(f"Sent {counted(sent, 'item')} to {destination}.")
    if rejected:
        print(f"It rejected {counted(rejected, 'item')} of the requests that it took.")
    if others := [folder.name for folder in folders if folder not in chosen and not folder.running]:
        print(plain(f"Sent only when named: {' '.join(others)}"))
    if problem:
        raise CommandError(f"some requests were not taken, and stay on disk; the last failure was {problem}")


@contextmanager
def _settings(config: Path | None) -> Generator["SidecarSettings"]:
    """The sidecar's settings. Within the block, its errors and the disk's become the command's."""
    from ..config import load_whole_config
    from ..sidecar import StartError
    from ..sidecar.config import SidecarSettings

    try:
        yield load_whole_config(config).sidecar.read(SidecarSettings)
    except (StartError, OSError) as error:
        raise CommandError(str(error)) from None


def _choose(folders: list["FolderContents"], names: list[str], own: str) -> list["FolderContents"]:
    if unknown := set(names).difference(folder.name for folder in folders):
        raise CommandError(f"{min(unknown)}: no such folder holds requests; see `spanbrake queue list`")
    return [each for each in folders if (each.name in names if names else each.path.parent.name == own)]


def _summarise(folder: "FolderContents") -> list[dict[str, str | int]]:
    """A row for each state, signal and reason."""
    rows: list[dict[str, str | int]] = []
    states = {
        "queued" if folder.running else "left_behind": folder.queued,
        "dead_letter": folder.dead_letters,
    }
    for state, files in states.items():
        for (signal, reason), requests in Counter((file.signal, file.reason) for file in files).items():
            group = [file for file in files if (file.signal, file.reason) == (signal, reason)]
            rows.append(
                {
                    "folder": folder.name,
                    "state": state,
                    "signal": signal,
                    "reason": reason,
                    "requests": requests,
                    "items": sum(file.items for file in group),
                    "bytes": sum(file.size for file in group),
                    "oldest": f"{datetime.fromtimestamp(group[0].time / 1e9, UTC):%Y-%m-%dT%H:%M:%SZ}",
                }
            )
    return rows
