"""Token logprobs. The conventions have no place for them, so they turn up inside recorded responses."""

from typing import Any, Final

from ...regulator.events import Token
from ..values import content, dig, first, is_list, is_map, number, parse

_LOGPROB: Final = ("logprob", "log_probability", "logProbability")
_PATH: Final = (
    *("logprobs", "logprobs_result", "logprobsResult", "chosen_candidates", "chosenCandidates"),
    *("choices", "candidates", "generations", "generation_info", "output", "openai", "parts", "content"),
    *("message", "kwargs", "response_metadata"),
)
"""The keys that lead to the chosen tokens in some provider's response. None leads to the runners-up."""
_ALTERNATIVES: Final = ("choices", "candidates", "generations")


def read_tokens(response: Any) -> list[Token]:
    """The tokens of a response's first choice, or none if it has no logprobs."""
    if isinstance(response, str) and '"logprob"' not in response and 'robability"' not in response:
        return []
    return _tokens(parse(response), 12)


def _tokens(value: Any, depth: int) -> list[Token]:
    if not depth:
        return []
    if is_list(value):
        return [token for item in value for token in _tokens(item, depth - 1)]
    if not is_map(value):
        return []
    if isinstance(value.get("token"), str):
        logprob = number(first(value, _LOGPROB))
        return [Token(content(value["token"]) or "", None if logprob is None else min(logprob, 0.0))]
    for key in _PATH:
        if key in value:
            inner = dig(value, key, 0) if key in _ALTERNATIVES else value[key]
            if found := _tokens(inner, depth - 1):
                return found
    return []
