"""Enforcement in the agent's process: check before each model call, and settle after it."""

from .clients import GuardHandle, guard, guard_all
from .error import BrakeError
from .manual import guarded_call
from .sidecar import SidecarClient

__all__ = ["BrakeError", "GuardHandle", "SidecarClient", "guard", "guard_all", "guarded_call"]
