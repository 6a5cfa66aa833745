"""The many spellings of one model's name."""

import re
from functools import lru_cache

MAX_NAME = 512
"""Longer than any real name, an ARN included. It keeps the caches small."""

_MAKERS = (
    "ai21|amazon|anthropic|cohere|deepseek|google|luma|meta|minimax|mistral|moonshot|moonshotai|nvidia"
    "|openai|qwen|stability|twelvelabs|writer|xai|zai"
)
BEDROCK_PREFIX = re.compile(rf"(?:[a-z-]{{2,8}}\.)?(?:{_MAKERS})\.(?=[a-z])")
_BEDROCK_VERSION = re.compile(r"-v\d+(?::\w+)*$|-\d+:\d+$")

# The colon of `openai:gpt-4o` ends a route, unlike those of `ft:gpt-4o:org` and `llama3:8b`.
_ROUTE = re.compile(r"([^/]*)/|(?!ft:|arn:)([a-z_-]+):(?=[a-z]+\d*[-./])")

_MONTH = "(?:0[1-9]|1[0-2])"
_DAY = r"(?:0[1-9]|[12]\d|3[01])"
_SNAPSHOT = re.compile(
    rf"(?:-v\d+(?=@))?[-@:](?:20\d\d-?{_MONTH}-?{_DAY}|{_MONTH}{_DAY}|2[3-9]{_MONTH}|00\d|latest|default)"
    r"(?:-v\d+(?::\w+)*)?$"
)


def routes(name: str) -> list[tuple[str, str]]:
    """Each route in front of a name, such as `openrouter` or `models`, with what is left after it."""
    found = [("", name)]
    while route := _ROUTE.match(name):
        name = name[route.end() :]
        found.append((route[1] or route[2] or "", name))
    return found


def spellings(name: str) -> list[str]:
    """A name with no route, then ever plainer forms of it."""
    forms = [name]
    if prefix := BEDROCK_PREFIX.match(name):
        forms += [name := name[prefix.end() :], name := _BEDROCK_VERSION.sub("", name)]
    return list(dict.fromkeys([*forms, undated(name)]))


def undated(name: str) -> str:
    """The name without its snapshot's date or label."""
    return _SNAPSHOT.sub("", name)


def prefix_of(name: str) -> str:
    """All that says where a model is served: its routes, and Bedrock's region and maker."""
    bare = routes(name)[-1][1]
    bedrock = BEDROCK_PREFIX.match(bare)
    return name.removesuffix(bare) + (bedrock[0] if bedrock else "")


def canonical_model(name: str) -> str:
    """The name with no route, date or version, to tell whether two reports name the same model."""
    return _canonical(name[:MAX_NAME])


@lru_cache(4096)
def _canonical(name: str) -> str:
    return spellings(routes(name.strip().lower())[-1][1])[-1]
