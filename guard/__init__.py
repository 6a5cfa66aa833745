"""Enforcement in the agent's process: ask before each model call, and settle after it."""

from .clients import guard
from .error import BrakeError
from .manual import guarded_call
from .sidecar import SidecarClient

__all__ = ["BrakeError", "SidecarClient", "guard", "guarded_call"]
