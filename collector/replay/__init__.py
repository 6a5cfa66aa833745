"""Running saved telemetry through the engine."""

from .recording import InputError, Recording
from .replay import Replay, open_replay

__all__ = ["InputError", "Recording", "Replay", "open_replay"]
