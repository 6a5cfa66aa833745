"""Getting acknowledged requests to the backend: the queue on disk, retries and dead letters."""

from .destination import Destination
from .folders import QueueOwner
from .forwarder import Forwarder
from .left_behind import report_left_behind

__all__ = ["Destination", "Forwarder", "QueueOwner", "report_left_behind"]
