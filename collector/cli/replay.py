"""`spanbrake replay`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from .options import AsJson, ConfigFile, Files, config_or_default
from .terminal import progress, refuse_overwriting, warn, write_file


def replay(
    files: Files,
    config: ConfigFile = None,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(help="Also write the page to this file.", metavar="FILE")] = None,
    top: Annotated[int, Option(ge=1, help="How many sessions and decisions the tables show.")] = 20,
) -> None:
    """Show what saved traces cost, and what would have been stopped. No live store is touched."""
    from ..config import load_whole_config
    from ..replay import Recording, open_replay
    from .print_replay import print_replay

    rules = load_whole_config(config := config_or_default(config))
    refuse_overwriting(html, [*files, config])
    recording = Recording(files)
    with open_replay(rules, recording.unpacked_size) as done:
        with progress("Replaying", recording.size) as recording.advance:
            done.run(recording.observations(rules))
        summary = done.summary(recording.damaged)
        warn(recording.warnings())
        if html:
            from ..page.document import render
            from ..page.saved import contents

            write_file(html, render(contents(done)))
        if not as_json:
            print_replay(summary, done.sessions(), top)
            return
        # One session at a time, since all of them at once could be as large as the input.
        print(json.dumps(summary).removesuffix("}") + ', "sessions": [', end="")
        for place, record in enumerate(done.sessions()):
            print("," * bool(place), json.dumps(record), sep="\n", end="")
        print("\n]}")
