"""GitHub Copilot in VS Code. Its command line writes the conventions and needs no dialect."""

from typing import Final

from ..spans.fields import Fields, Outline
from .dialect import Dialect


def _classify(fields: Fields, _: Outline) -> None:
    if fields.kind == "chat":
        fields.not_name = "gen_ai.conversation.id"  # On a call it is the request's id.


COPILOT: Final = Dialect(
    "Copilot", scopes=("copilot-chat",), outer_session=("copilot_chat.session_id",), classify=_classify
)
