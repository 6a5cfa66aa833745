"""LiveKit Agents."""

from typing import Final

from ..fields import Fields, Outline
from .dialect import OPERATION, USAGE, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    if fields.kind == "chat" and OPERATION not in outline.labels and not outline.has_usage:
        fields.kind = ""  # The spans around and within a request name its model too.
    if (
        not fields.host
        and "." in fields.provider
        and not fields.provider.startswith(("gcp.", "aws.", "azure."))
    ):
        fields.host, fields.provider = fields.provider, ""  # Its plugins give the server's name.


LIVEKIT: Final = Dialect(
    "LiveKit",
    scopes=("livekit-agents",),
    usage=USAGE | {"gen_ai.usage.input_cached_tokens": "cache_read"},
    classify=_classify,
)
