"""opencode's OpenTelemetry plugin, which logs each call and also writes OpenInference's spans."""

from typing import Final

from msgspec.structs import replace

from .dialect import Dialect, classify_failure
from .openinference import OPENINFERENCE

_SCOPES: Final = ("com.opencode",)


# Tools are read from the spans alone, as their records hold neither arguments nor results.
OPENCODE_RECORDS: Final = Dialect(
    "opencode",
    scopes=_SCOPES,
    events={"api_request": "chat", "api_error": "chat", "user_prompt": "turn"},
    timed_at_start=True,
    cache_apart=True,
    reasoning_apart=True,
    reports_twice=True,
    model=("model",),
    provider=("provider",),
    library_usd=("cost_usd",),
    usage={
        "input_tokens": "input",
        "output_tokens": "output",
        "cache_read_tokens": "cache_read",
        "cache_creation_tokens": "cache_write",
        "reasoning_tokens": "reasoning",
    },
    user_message=("prompt",),
    classify=classify_failure,
)
OPENCODE: Final = replace(
    OPENINFERENCE,
    name="opencode",
    markers=("openinference.span.kind",),
    only_in_scope=_SCOPES[0],
    cache_apart=True,
    reasoning_apart=True,
    reports_twice=True,
)
