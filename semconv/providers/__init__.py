"""The providers' HTTP requests and replies, as plain dicts and bytes. No client library is used here."""

from .advice import AdviceNote, notes_in, place_advice
from .reply import ProviderReply
from .request import ProviderRequest
from .routes import is_model_call, path_for_model, read_request, unread_api
from .streams import stream_reader

__all__ = [
    "AdviceNote",
    "ProviderReply",
    "ProviderRequest",
    "is_model_call",
    "notes_in",
    "path_for_model",
    "place_advice",
    "read_request",
    "stream_reader",
    "unread_api",
]
