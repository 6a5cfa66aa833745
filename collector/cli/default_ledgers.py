"""Pointing a user to the ledgers that processors made by default, whose names are hard to guess."""

import os

from platformdirs import user_state_path


def default_ledgers_hint() -> str:
    """Lines to add to an error, or nothing if there is no such ledger."""
    files = sorted(user_state_path("spanbrake").glob("*.sqlite"), key=os.path.getmtime, reverse=True)[:10]
    lines = "".join(f"\n  --store sqlite:///{file}" for file in files)
    return lines and f"\nThe latest default ledgers on this machine:{lines}"
