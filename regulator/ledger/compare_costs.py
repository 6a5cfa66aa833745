"""How the ids, models, token counts and outcomes of two reports compare."""

import re

from ..events import Cost, Usage
from ..prices import canonical_model

_SMALL_PROMPT = 2000
_NO_USAGE = Usage()
_MISCOUNT = 2
"""Some instrumentors count a stream's tokens one or two out."""
_LITELLM_ID = re.compile(r"chatcmpl-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
"""LiteLLM gives a reply such an id in place of the provider's own, unless the provider's API is OpenAI's."""


def is_partial(cost: Cost) -> bool:
    """Whether a report may have only its times in common with the other reports of its call."""
    return cost.lazy or not cost.complete


def was_turned_down(cost: Cost) -> bool:
    return bool(cost.error) and not (cost.metered or cost.guess)


def was_retried(call: Cost, attempt: Cost) -> bool:
    """Whether an attempt failed with no usage, while the call as a whole succeeded."""
    return bool(call.complete and not call.error and attempt.error and not attempt.complete)


def same_id(a: Cost, b: Cost) -> bool:
    return a.response_id == b.response_id != ""


def ids_differ(a: Cost, b: Cost) -> bool:
    differ = a.response_id and b.response_id and a.response_id != b.response_id
    return bool(differ) and not one_is_renamed(a, b)


def one_is_renamed(a: Cost, b: Cost) -> bool:
    return bool(_LITELLM_ID.fullmatch(a.response_id)) != bool(_LITELLM_ID.fullmatch(b.response_id))


def same_usage(a: Cost, b: Cost) -> bool:
    x, y = a.usage, b.usage
    return bool(
        x and y and a.metered and (x.input_tokens, x.output_tokens) == (y.input_tokens, y.output_tokens)
    )


def near_usage(a: Cost, b: Cost) -> bool:
    x, y = a.usage, b.usage
    return (
        not (x and y)
        or max(abs(x.input_tokens - y.input_tokens), abs(x.output_tokens - y.output_tokens)) <= _MISCOUNT
    )


def similar_input(a: Cost, b: Cost) -> bool:
    least, most = sorted((size_of(a).input_tokens, size_of(b).input_tokens))
    return not _is_far_more(most, least)


def is_larger(part: Cost, whole: Cost) -> bool:
    """Whether a report that lacks some counts shows a larger call than the other one counted.

    A smaller one proves nothing, since images and a provider's own tools add tokens that it may not show.
    """
    if part.complete or not whole.usage:
        return False
    counted, total = part.usage or _NO_USAGE, whole.usage
    return (
        0 < total.input_tokens < counted.input_tokens - _MISCOUNT
        # A framework may add up a stream's running totals, so a little more output proves nothing either.
        or (whole.complete and 0 < 2 * total.output_tokens < counted.output_tokens - _MISCOUNT)
        or _is_far_more((part.guess or _NO_USAGE).input_tokens, total.input_tokens)
    )


def _is_far_more(tokens: int, than: int) -> bool:
    """Two estimates of one prompt may differ by its tools, but seldom by much more. 0 is unknown."""
    return than > 0 and tokens > 3 * than + _SMALL_PROMPT


def size_of(cost: Cost) -> Usage:
    return cost.usage or cost.guess or _NO_USAGE


def same_model(a: Cost, b: Cost) -> bool:
    first, second = model_names(a), model_names(b)
    return not first or not second or not first.isdisjoint(second)


def model_names(cost: Cost) -> set[str]:
    """Empty if the model is unknown."""
    return {canonical_model(name) for name in (cost.model, cost.request_model) if name}
