"""The one line that guards a provider's client."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from .anthropic_client import guard_anthropic
from .openai_client import guard_openai
from .ticket import OFFLINE_CALLS, Gate

if TYPE_CHECKING:
    from .ticket import Brake

_Client = TypeVar("_Client")


def guard(
    client: _Client,
    brake: Brake,
    *,
    session: str | int | None = None,
    user: str | int | None = None,
    attributes: Mapping[str, object] | None = None,
    offline_calls: int = OFFLINE_CALLS,
) -> _Client:
    """A copy of an OpenAI or Anthropic client that asks `brake` before each call and settles after it.

    `brake` is a `Regulator`, a `RegulatorSpanProcessor`, or a sidecar's URL. A session, user or attribute
    that is not given here is read from the OpenTelemetry context at each call. While the brake is
    unreachable, `offline_calls` calls go ahead unchecked. Guarding a guarded client replaces its guard.
    """
    gate = Gate.of(brake, session, user, attributes, offline_calls)
    bases = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(client).__mro__}
    if bases & {("openai", "SyncAPIClient"), ("openai", "AsyncAPIClient")}:
        return guard_openai(client, gate)
    if bases & {("anthropic", "SyncAPIClient"), ("anthropic", "AsyncAPIClient")}:
        return guard_anthropic(client, gate, is_async=("anthropic", "AsyncAPIClient") in bases)
    raise TypeError(
        f"guard takes an OpenAI or Anthropic client, not {type(client).__name__}; use guarded_call for others"
    )
