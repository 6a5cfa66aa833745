"""Importing a slow library when it is first needed, on whichever thread that is."""

import threading
from contextlib import AbstractContextManager

from .forks import pause_for_forks

late_import = threading.RLock()
"""Hold it around such an import. A child that was forked in the middle of one could never finish it."""


class _LateImports:
    def paused(self) -> AbstractContextManager[object]:
        return late_import


# Registered first, so that a fork takes this lock after those under which something is imported.
pause_for_forks(_LATE_IMPORTS := _LateImports())
