"""The decision API's requests and replies, written once for the sidecar, the guard and the command line."""

from typing import Final

MAX_PAGE: Final = 1000
