"""The one filter for faults that can come thousands of times a second."""

import logging
import time

_QUIET_SECONDS = 3600
_MAX_KINDS = 1000

last_seen: dict[str, float] = {}
"""When each kind of fault last occurred, on the monotonic clock."""


def log_once(
    kind: str, level: int, message: str, *args: object, error: BaseException | None = None, name: str = ""
) -> None:
    """Log a kind of fault the first time, and again only after an hour without it.

    `error` adds its traceback. `name` picks a logger beneath `spanbrake`, such as `sidecar`.
    """
    before = last_seen.get(kind)
    if before is None and len(last_seen) >= _MAX_KINDS:
        last_seen.clear()
    last_seen[kind] = now = time.monotonic()
    if before is None or now - before > _QUIET_SECONDS:
        logging.getLogger(f"spanbrake.{name}".rstrip(".")).log(level, message, *args, exc_info=error)
