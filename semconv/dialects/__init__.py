"""The libraries that we can read. To add one, write its `Dialect` in a file here and list it below."""

from typing import Final

from .adk import GOOGLE_ADK
from .anthropic import ANTHROPIC_SDK
from .bedrock import AWS_SDK
from .claude_code import CLAUDE_CODE, CLAUDE_CODE_RECORDS
from .codex import CODEX, CODEX_RECORDS
from .copilot import COPILOT
from .dialect import CONVENTIONS, Dialect
from .gemini_cli import GEMINI_CLI, GEMINI_CLI_RECORDS
from .genkit import GENKIT
from .google_genai import GOOGLE_GENAI
from .haystack import HAYSTACK
from .langfuse import LANGFUSE
from .langsmith import LANGSMITH
from .litellm import LITELLM
from .livekit import LIVEKIT
from .logfire import LOGFIRE
from .mastra import MASTRA
from .mcp import MCP
from .mlflow import MLFLOW
from .opencode import OPENCODE, OPENCODE_RECORDS
from .openinference import OPENINFERENCE
from .openlit import OPENLIT
from .openllmetry import OPENLLMETRY
from .openrouter import OPENROUTER
from .otel_langchain import OTEL_LANGCHAIN
from .pipecat import PIPECAT
from .pydantic_ai import PYDANTIC_AI
from .spring_ai import SPRING_AI
from .strands import STRANDS
from .transcripts import TRANSCRIPT_RECORDS
from .vercel import VERCEL
from .vllm import VLLM

__all__ = ["CONVENTIONS", "DIALECTS", "RECORD_DIALECTS", "Dialect"]

DIALECTS: Final = (
    ANTHROPIC_SDK,
    CLAUDE_CODE,
    CODEX,
    GEMINI_CLI,
    COPILOT,
    OPENCODE,
    OPENROUTER,
    LIVEKIT,
    PIPECAT,
    SPRING_AI,
    OPENINFERENCE,
    VERCEL,
    LITELLM,
    GOOGLE_ADK,
    PYDANTIC_AI,
    STRANDS,
    MCP,
    LOGFIRE,
    OPENLIT,
    AWS_SDK,
    OPENLLMETRY,
    LANGFUSE,
    MLFLOW,
    LANGSMITH,
    HAYSTACK,
    GENKIT,
    MASTRA,
    VLLM,
    OTEL_LANGCHAIN,
    GOOGLE_GENAI,
    CONVENTIONS,
)
"""The first that fits a span reads it. Those that also mark other libraries' spans come late."""

RECORD_DIALECTS: Final = (
    CLAUDE_CODE_RECORDS,
    CODEX_RECORDS,
    GEMINI_CLI_RECORDS,
    OPENCODE_RECORDS,
    *TRANSCRIPT_RECORDS.values(),
)
"""For log records that stand alone."""
