"""Where decisions are sent. A webhook's URL is a secret, so no message here repeats it."""

import hashlib
import os
from typing import Annotated, Any, Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..decisions import KINDS, BudgetAlert, CircuitBreak, Continue
from .section import Section, listed

_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


def sound_url(url: str) -> str:
    """The URL without the white space around it, or `ValueError`."""
    try:
        parts = urlsplit(url := url.strip())
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        sound = False
    if not (sound and url.isascii() and url.isprintable() and " " not in url):
        raise ValueError("expected an http or https URL, with spaces and other such characters encoded")
    return url


def _known_kinds(kinds: list[str]) -> list[str]:
    known = [kind for kind in KINDS if kind != Continue.kind]
    if not (kinds and set(kinds) <= set(known)):
        raise ValueError(f"give one or more of {', '.join(known)}")
    return kinds


class Webhook(Section):
    """One URL, and the kinds of decision that it is sent."""

    url: Annotated[str, AfterValidator(sound_url)] | None = Field(default=None, repr=False)
    url_env: Annotated[str, Field(pattern=r"^\w+$")] | None = None
    """The environment variable that holds the URL."""
    kinds: Annotated[list[str], BeforeValidator(listed), AfterValidator(_known_kinds)] = [
        BudgetAlert.kind,
        CircuitBreak.kind,
    ]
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

    @model_validator(mode="before")
    @classmethod
    def _no_url_as_key(cls, given: Any) -> Any:
        """An unknown key is quoted in its error, so a URL must not pass for one."""
        keys = cast(dict[object, object], given) if isinstance(given, dict) else ()
        if any(not str(key).isidentifier() for key in keys):
            raise ValueError('write it as url: "https://…"')
        return cast(Any, given)

    @model_validator(mode="after")
    def _one_url(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("give exactly one of url and url_env")
        return self
