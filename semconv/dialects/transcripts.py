"""The log records that spanbrake makes from coding agents' transcripts.

They have each agent's own attributes, under a name that no backend takes for one more of its calls.
"""

from typing import Final

from msgspec.structs import replace

from .claude_code import CLAUDE_CODE_RECORDS
from .codex import CODEX_RECORDS
from .dialect import CALL
from .gemini_cli import GEMINI_CLI_RECORDS

CALL_ID: Final = "spanbrake.transcript.call_id"

TRANSCRIPT_RECORDS: Final = {
    agent: replace(
        dialect,
        scopes=(),
        event_prefix=f"spanbrake.transcript.{agent}.",
        events={CALL: "chat"},
        from_transcript=True,
    )
    for agent, dialect in {
        "claude-code": CLAUDE_CODE_RECORDS,
        "codex": CODEX_RECORDS,
        "gemini-cli": GEMINI_CLI_RECORDS,
    }.items()
}
