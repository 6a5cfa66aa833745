"""The sidecar's decision API. Whoever mounts the routes authenticates their callers."""

from .operations import OPERATOR_PREFIX
from .serving import routes

__all__ = ["OPERATOR_PREFIX", "routes"]
