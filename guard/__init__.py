"""Enforcement in the agent's process: check before each model call, and settle after it."""

from .any_model import guarded_call
from .clients import GuardHandle, guard, guard_all
from .error import BrakeError
from .sidecar import SidecarClient

__all__ = ["BrakeError", "GuardHandle", "SidecarClient", "guard", "guard_all", "guarded_call"]
