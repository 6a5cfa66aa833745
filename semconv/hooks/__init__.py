"""Coding agents' hook payloads, and the answers that each agent understands."""

from typing import Final

from .claude_code import CLAUDE_CODE
from .codex import CODEX
from .dialect import HookDialect, HookPayloadError
from .gemini_cli import GEMINI_CLI

HOOK_DIALECTS: Final = {dialect.agent: dialect for dialect in (CLAUDE_CODE, CODEX, GEMINI_CLI)}

__all__ = ["HOOK_DIALECTS", "HookDialect", "HookPayloadError"]
