"""Each application's own ledger in the user's state directory."""

import logging
import re
import sys
from pathlib import Path

import platformdirs
from opentelemetry.sdk.resources import Resource
from xxhash import xxh3_64_hexdigest

from ...regulator.stores import Store, StoreError, open_store

_log = logging.getLogger("spanbrake")


def open_default(resource: Resource) -> Store:
    try:
        return open_store(f"sqlite:///{default_path(resource)}")
    except (StoreError, OSError, RuntimeError) as error:
        _log.error(
            "Cannot use the default ledger (%s). Spend, breaks and corrections are kept in memory: they are "
            "lost when this process ends and are not shared with others. Set SPANBRAKE_STORE to keep them.",
            error,
        )
        return open_store("memory")


def default_path(resource: Resource) -> Path:
    """Named after the service, so that it outlives a release; failing that, after the program."""
    keys = ("service.name", "service.namespace", "deployment.environment.name")
    name, *more = (str(resource.attributes.get(key, "")) for key in keys)
    if not name or name.startswith("unknown_service"):
        script = Path(sys.argv[0] if sys.argv else "").resolve()
        # `gunicorn`, `python -m` and `python -c` start many programs, which their folders tell apart.
        own = script.suffix == ".py" and script.stem != "__main__"
        name, more = (script.stem, [str(script)]) if own else (Path.cwd().name, [str(Path.cwd())])
    digest = xxh3_64_hexdigest(ascii([name, *more]).encode())[:8]
    return (
        platformdirs.user_state_path("spanbrake")
        / f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:40]}-{digest}.sqlite"
    )
