"""The `page` section of the config."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from ...regulator.config import Config, Section
from ...regulator.config.values import is_url
from ...regulator.owner_keys import AGENT


def _trace_link(url: str) -> str:
    if not is_url(url := url.strip()) or "{trace_id}" not in url:
        raise ValueError(
            "give an http or https URL with {trace_id} in it, as in http://localhost:16686/trace/{trace_id}"
        )
    if "@" in urlsplit(url).netloc:
        raise ValueError("leave out the user name and password, since every reader of the page sees it")
    return url


class PageSettings(Section):
    """Where the page links to."""

    trace_url: Annotated[str, _trace_link] | None = None
    """Where a trace opens in your backend, with `{trace_id}` and perhaps `{span_id}` in it."""


def page_settings(config: Config) -> dict[str, Any]:
    """What the page needs of the config."""
    attributes = [name for name in config.attributes if name != AGENT]
    return {
        "trace_url": config.page.read(PageSettings).trace_url,
        "dimensions": list(dict.fromkeys(["user", *attributes, "agent", "model", "service"])),
    }
