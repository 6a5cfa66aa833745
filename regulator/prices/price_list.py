"""Loading the price list when it is first needed, and downloading a newer one."""

import logging
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..config.prices import Pricing
from ..events import SECOND
from ..runtime import late_import

if TYPE_CHECKING:
    from .catalog import Catalog

_log = logging.getLogger("spanbrake")
_RETRY_SECONDS = 300


class _BundledList:
    """The list in the installed genai-prices. Importing it costs more than the SDK does, so it is put off."""

    def __init__(self) -> None:
        self._catalog: Catalog | None = None
        self._preloading = False

    def catalog(self) -> "Catalog":
        with late_import:
            if self._catalog is None:
                from genai_prices.data import providers

                from .catalog import Catalog

                self._catalog = Catalog(providers)
            return self._catalog

    def preload(self) -> None:
        if not self._preloading and self._catalog is None:
            self._preloading = True
            # A daemon could be stopped in the middle of the import, and a finaliser would then wait for ever.
            _in_background(self.catalog, daemon=False)


BUNDLED = _BundledList()


class PriceList:
    """The list in use: the latest that was downloaded, else the bundled one."""

    def __init__(self, pricing: Pricing, on_change: Callable[[], object]) -> None:
        self._pricing, self._on_change = pricing, on_change
        self._downloaded: Catalog | None = None
        self._refresh_at = 0

    def catalog(self) -> "Catalog":
        """The list, which this call loads or waits for if need be."""
        return self._downloaded or BUNDLED.catalog()

    def refresh_if_due(self, now: int) -> None:
        """Start a download, if the user asked for them and one is due."""
        if (every := self._pricing.refresh) and now >= self._refresh_at:
            self._refresh_at = now + int(every * SECOND)
            _in_background(lambda: self._download(now), daemon=True)

    def _download(self, now: int) -> None:
        BUNDLED.catalog()  # Makes the imports below, under the lock that a fork waits for.
        from genai_prices import UpdatePrices

        from .catalog import Catalog

        url = self._pricing.refresh_url
        try:
            snapshot = (UpdatePrices(url=url) if url else UpdatePrices()).fetch()
            if not (snapshot and snapshot.providers):
                raise ValueError("the list is empty")
        except Exception as error:
            self._refresh_at = min(self._refresh_at, now + _RETRY_SECONDS * SECOND)
            # The error's text may quote the URL, and with it a credential.
            _log.warning(
                "pricing.refresh: no price list was downloaded (%s); the last one stays in use",
                type(error).__name__,
            )
        else:
            self._downloaded = Catalog(snapshot.providers)
            self._on_change()


def _in_background(job: Callable[[], object], *, daemon: bool) -> None:
    with suppress(RuntimeError):  # No thread can start while the interpreter exits.
        if not sys.is_finalizing():
            threading.Thread(target=job, name="spanbrake-prices", daemon=daemon).start()
