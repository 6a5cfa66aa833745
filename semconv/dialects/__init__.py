"""The libraries that we can read. To add one, write its `Dialect` in a file here and list it below."""

from typing import Final

from .adk import GOOGLE_ADK
from .anthropic import ANTHROPIC_SDK
from .bedrock import AWS_SDK
from .dialect import CONVENTIONS, Dialect
from .litellm import LITELLM
from .mcp import MCP
from .openinference import OPENINFERENCE
from .openlit import OPENLIT
from .openllmetry import OPENLLMETRY
from .pydantic_ai import PYDANTIC_AI
from .strands import STRANDS
from .vercel import VERCEL

__all__ = ["CONVENTIONS", "DIALECTS", "Dialect"]

DIALECTS: Final = (
    ANTHROPIC_SDK,
    OPENINFERENCE,
    VERCEL,
    LITELLM,
    GOOGLE_ADK,
    PYDANTIC_AI,
    STRANDS,
    MCP,
    OPENLIT,
    AWS_SDK,
    OPENLLMETRY,
    CONVENTIONS,
)
"""The first that fits a span reads it. Those that also mark other libraries' spans come late."""
