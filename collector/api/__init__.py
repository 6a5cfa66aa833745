"""The sidecar's decision API. Whoever mounts the routes authenticates their callers."""

from .operation import HOOK_PREFIX, OPERATOR_PREFIX
from .serving import routes

__all__ = ["HOOK_PREFIX", "OPERATOR_PREFIX", "routes"]
