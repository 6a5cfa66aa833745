"""How a session is behaving: its turns, tool calls, answers and corrections, and what follows from them."""

from ..detectors.state import Conduct
from .memory import export_memory, forget, import_memory
from .origin import Origin
from .watcher import Watcher

__all__ = ["Conduct", "Origin", "Watcher", "export_memory", "forget", "import_memory"]
