"""Where decisions are sent. A webhook's URL is a secret, so no message here repeats it."""

import hashlib
import os
import re
from typing import Annotated, Literal, cast
from urllib.parse import urlsplit

from msgspec import field

from ..decisions import KINDS, BudgetAlert, CircuitBreak, Continue
from .section import Section
from .values import Before, is_url, listed

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


def sound_url(url: str) -> str:
    """The URL without the white space around it, or `ValueError`."""
    url = url.strip()
    if not (is_url(url) and url.isascii() and url.isprintable() and " " not in url):
        raise ValueError("expected an http or https URL, with spaces and other such characters encoded")
    return url


def no_url_as_key(given: object) -> object:
    """An unknown key is quoted in its error, so a URL must not pass for one."""
    keys = cast(dict[object, object], given) if isinstance(given, dict) else ()
    if any(not str(key).isidentifier() for key in keys):
        raise ValueError('write it as url: "https://…"')
    return cast(object, given)


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"\w+", name):
        raise ValueError("expected the name of an environment variable, such as SLACK_URL, with no $")
    return name


def _known_kinds(kinds: list[str]) -> list[str]:
    known = [kind for kind in KINDS if kind != Continue.kind]
    if not (kinds and set(kinds) <= set(known)):
        raise ValueError(f"give one or more of {', '.join(known)}")
    return kinds


class Webhook(Section):
    """One URL, and the kinds of decision that it is sent."""

    secrets = ("url",)

    url: Annotated[str, sound_url] | None = None
    url_env: Annotated[str, _variable_name] | None = None
    """The environment variable that holds the URL."""
    kinds: Annotated[list[str], Before(listed), _known_kinds] = field(
        default_factory=lambda: [BudgetAlert.kind, CircuitBreak.kind]
    )
    format: Literal["json", "slack"] | None = None
    """By default `slack` for Slack's own host, and otherwise `json`."""

    @property
    def address(self) -> str:
        """The URL, from the file or the environment. Empty if the variable is not set."""
        return self.url or os.environ.get(self.url_env or "", "").strip()

    @property
    def id(self) -> str:
        """Stands for the URL in the store."""
        return hashlib.sha256(self.address.encode(errors="replace")).hexdigest()[:16]

    @property
    def is_slack(self) -> bool:
        """Whether it takes Slack's format."""
        return self.format == "slack" if self.format else urlsplit(self.address).hostname in _SLACK_HOSTS

    def check(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give exactly one of url and url_env")
