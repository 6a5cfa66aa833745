"""The libraries that we can read. To add one, subclass `Dialect` in a file here and list it."""

from functools import lru_cache
from typing import Final

from ..raw import RawSpan
from .adk import GoogleAdk
from .anthropic import AnthropicSdk
from .bedrock import Botocore
from .litellm import LiteLlm
from .mcp import Mcp
from .official import Dialect
from .openinference import OpenInference
from .openlit import OpenLit
from .openllmetry import OpenLlmetry
from .pydantic_ai import PydanticAi
from .strands import Strands
from .vercel import Vercel

__all__ = ["DIALECTS", "MARKERS", "Dialect", "recognise"]

DIALECTS: Final = (
    AnthropicSdk(),
    OpenInference(),
    Vercel(),
    LiteLlm(),
    GoogleAdk(),
    PydanticAi(),
    Strands(),
    Mcp(),
    OpenLit(),
    Botocore(),
    OpenLlmetry(),
    Dialect(),
)
"""The first that fits a span reads it. Those that also mark other libraries' spans come late."""

_PLACES: Final = {
    key: place for place, dialect in reversed(list(enumerate(DIALECTS))) for key in dialect.markers
}
MARKERS: Final = frozenset(_PLACES)
_TELLING: Final = MARKERS.difference(Dialect.markers)


def recognise(span: RawSpan) -> Dialect:
    attributes = span.attributes
    provider = attributes.get("gen_ai.provider.name") or attributes.get("gen_ai.system")
    place = _signed(span.scope[:80], provider[:80] if type(provider) is str else "")
    for key in _TELLING.intersection(attributes):
        place = min(place, _PLACES[key])
    return DIALECTS[place]


@lru_cache(maxsize=256)
def _signed(scope: str, provider: str) -> int:
    for place, dialect in enumerate(DIALECTS):
        if scope.startswith(dialect.scopes) or provider in dialect.poses_as:
            return place
    return len(DIALECTS) - 1
