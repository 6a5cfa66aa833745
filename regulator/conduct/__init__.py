"""How a session is behaving: its turns, tool calls, answers and corrections, and what follows from them."""

from .memory import export_memory, forget, import_memory
from .state import Conduct, Origin
from .watcher import Watcher

__all__ = ["Conduct", "Origin", "Watcher", "export_memory", "forget", "import_memory"]
