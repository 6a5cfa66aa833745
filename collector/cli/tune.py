"""`spanbrake tune`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from .formatting import counted
from .options import AsJson, ConfigFile, Files, config_or_default
from .terminal import CommandError, plain, print_json, refuse_existing, status, warn, write_file


def tune(
    files: Files,
    rate: Annotated[
        str, Option(help="The most healthy runs to stop, as in 2% or 0.02.", metavar="SHARE")
    ] = "1%",
    unit: Annotated[
        Literal["usd", "tokens", "calls"] | None,
        Option(help="The cap's unit. By default usd, or tokens if a model has no price."),
    ] = None,
    config: ConfigFile = None,
    out: Annotated[
        Path | None, Option(help="Write a config with the proposal in it.", metavar="FILE")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Propose a per-session cap and detector thresholds from your own traces."""
    import yaml

    from .. import tune as tuning
    from ..config import load_whole_config
    from ..replay import Recording
    from .print_proposal import print_proposal

    config = config_or_default(config)
    share, rules, recording = _share(rate), load_whole_config(config), Recording(files)
    refuse_existing(out)
    with status("Reading") as say:
        proposal = tuning.tune(recording, rules, share, unit, lambda what: say(f"Trying {what}"))
    warn(recording.warnings())
    (print_json if as_json else print_proposal)(proposal.report | {"damaged_records": recording.damaged})
    if out:
        runs = counted(proposal.report["runs"], "run")
        heading = f"# Fitted by spanbrake tune to {runs}, at a rate of {share:g}.\n"
        # The given config's passwords and webhook URLs are copied, so they must stay as private as they were.
        mode = config.stat().st_mode & 0o066 | 0o600 if config else 0o666
        write_file(out, heading + yaml.safe_dump(proposal.config, sort_keys=False, allow_unicode=True), mode)
        if not as_json:
            print(plain(f"Wrote {out}."))


def _share(text: str) -> float:
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share < 0.5:
        raise CommandError(f'--rate: "{text}" is not a share above 0 and below 50%; write it as 2% or 0.02')
    return share
