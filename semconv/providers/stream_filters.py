"""What `streams.py` does to a stream on its way to the caller, as patterns for a guard in another language.

They need no JSON parser, since a quotation mark inside a string always follows a backslash.
"""

from typing import Final

from .openai import ChatRequest
from .request import ProviderRequest

_ONLY_USAGE: Final = r'^(?=[\s\S]*"usage":\s*\{)(?![\s\S]*("choices":\s*\[\s*\{|"error":))'
_FINISH: Final = r'"finish_reason":\s*"[^"]'


def events_to_hide(request: ProviderRequest) -> str | None:
    """Matches the event that the caller did not ask for."""
    return _ONLY_USAGE if isinstance(request, ChatRequest) and request.hides_usage else None


def events_to_hold(request: ProviderRequest) -> str | None:
    """Matches the event at which callers leave a stream whose usage is still to come."""
    return _FINISH if isinstance(request, ChatRequest) and request.streams and request.choices == 1 else None
