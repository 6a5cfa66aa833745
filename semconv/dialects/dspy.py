"""DSPy under OpenInference, whose spans hold a reply only as the Python repr of DSPy's `Response`."""

import re
from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields
from .caches import read_unmarked_hit

_FIGURES: Final = re.compile(
    r"\\n    model='([^']*)',\\n    finish_reason='\w*',\\n    usage=Usage\(([^()]*)\)"
    r"(?:,\\n    id='([^']*)')?"
)
_COUNT: Final = re.compile(r"(\w+)_tokens=(\d+)")
_FIELDS: Final = {name: name for name in ("input", "output", "cache_read", "cache_write", "reasoning")}


def read_dspy_response(fields: Fields, span: RawSpan) -> None:
    """Fill in the model, the usage and the response id, and say whether the reply came from the cache."""
    if found := _FIGURES.search(fields.raw_response):
        fields.model = found[1] or fields.model
        fields.add_counts(dict(_COUNT.findall(found[2])), _FIELDS)
        fields.response_id = found[3]
        read_unmarked_hit(fields, span)
