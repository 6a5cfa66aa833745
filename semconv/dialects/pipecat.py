"""Pipecat, a framework for voice agents."""

import math
from typing import Final

from ..gaps import NO_SPEECH_USAGE
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..values import number
from .dialect import CONVENTIONS, OPERATION, USAGE, Dialect

_CHARACTERS: Final = "metrics.character_count"
_SECONDS: Final = "metrics.audio_seconds"


def _classify(fields: Fields, outline: Outline) -> None:
    fields.cache_apart = fields.provider.startswith(("anthropic", "aws"))
    fields.reasoning_apart = fields.provider.startswith("gcp.")
    if _CHARACTERS in outline.labels or _SECONDS in outline.labels:
        fields.kind = "embeddings"
    elif outline.has_usage:
        fields.kind = "chat"  # The realtime services name an operation after the event that they handle.
    elif outline.labels.get(OPERATION) == "stt":
        fields.kind, fields.gap = "embeddings", NO_SPEECH_USAGE


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if seconds := number(span.attributes.get(_SECONDS)):
        fields.add_counts({_SECONDS: math.ceil(seconds)}, {_SECONDS: "audio_seconds"})


PIPECAT: Final = Dialect(
    "Pipecat",
    markers=("metrics.ttfb",),  # The console's output has no scope.
    scopes=("pipecat",),
    session=("conversation.id",),  # Codex writes this too.
    prompt=(*CONVENTIONS.prompt, "input"),
    usage=USAGE | {_CHARACTERS: "input_characters"},
    classify=_classify,
    present_keys=(_SECONDS,),
    amend_call=_amend_call,
)
