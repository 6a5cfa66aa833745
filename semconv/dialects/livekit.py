"""LiveKit Agents."""

from typing import Final

from ..gaps import NO_SPEECH_USAGE
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import dig, label, parse
from .dialect import OPERATION, USAGE, Dialect

_SPEECH: Final = "lk.tts_metrics"
_BY_CHARACTER: Final = {"characters_count": "input_characters"}


def _classify(fields: Fields, outline: Outline) -> None:
    if _SPEECH in outline.labels:
        fields.kind = "embeddings"
    elif outline.span_name == "user_turn" and fields.request_model:
        fields.kind, fields.gap = "embeddings", NO_SPEECH_USAGE
    elif fields.kind == "chat" and OPERATION not in outline.labels and not outline.has_usage:
        fields.kind = ""  # The spans around and within a request name its model too.
    _find_host(fields)


def _find_host(fields: Fields) -> None:
    """Its plugins give the server's name as the provider."""
    provider = fields.provider
    if not fields.host and "." in provider and not provider.startswith(("gcp.", "aws.", "azure.")):
        fields.host, fields.provider = provider, ""


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if speech := parse(span.attributes.get(_SPEECH)):
        fields.model = label(dig(speech, "metadata", "model_name"))
        fields.provider = label(dig(speech, "metadata", "model_provider")).lower()
        _find_host(fields)
        fields.add_counts(speech, {"input_tokens": "input", "output_tokens": "output"})
        # Only the models that are billed by the token report any.
        unit = {"output_tokens": "output_audio_tokens"} if fields.output else _BY_CHARACTER
        fields.add_counts(speech, unit)


LIVEKIT: Final = Dialect(
    "LiveKit",
    markers=(_SPEECH,),
    scopes=("livekit-agents",),
    usage=USAGE | {"gen_ai.usage.input_cached_tokens": "cache_read"},
    classify=_classify,
    amend_call=_amend_call,
)
