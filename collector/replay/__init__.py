"""Running saved telemetry through the engine."""

from .files import InputError, Recording
from .run import Replay, replay

__all__ = ["InputError", "Recording", "Replay", "replay"]
