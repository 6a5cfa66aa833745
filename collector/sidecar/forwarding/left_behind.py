"""Reporting the requests on disk that no running sidecar will send."""

from functools import partial
from pathlib import Path

from cachetools import TTLCache, cached

from ....semconv import metrics as m
from ...metrics import Metrics
from ..errors import StartError
from ..fault_log import FaultLog
from .folders import survey

_RESCAN_SECONDS = 2


def report_left_behind(directory: Path, own: Path | None, metrics: Metrics, faults: FaultLog) -> None:
    """Log them now, and keep their size in a gauge. `own` is this sidecar's folder, if it forwards."""
    size = cached(TTLCache[object, int](1, _RESCAN_SECONDS))(partial(_size, directory, own, faults))
    size()
    metrics.gauge(m.QUEUE_LEFT_BEHIND, size)


def _size(directory: Path, own: Path | None, faults: FaultLog) -> int:
    try:
        stopped = [folder for folder in survey(directory, skip=own) if not folder.running]
    except (OSError, StartError) as error:
        faults.warn("left behind", f"cannot look for queues that were left behind: {error}")
        return 0
    for folder in stopped:
        faults.warn(
            f"left behind {folder.name}",
            f"{folder.path} holds requests that a stopped sidecar left behind; "
            f"send them with `spanbrake queue send {folder.name} --forward URL`",
        )
    return sum(file.size for folder in stopped for file in folder.queued + folder.dead_letters)
