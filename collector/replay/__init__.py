"""Running saved telemetry through the engine."""

from .files import InputError, Recording
from .run import Replay, open_replay

__all__ = ["InputError", "Recording", "Replay", "open_replay"]
