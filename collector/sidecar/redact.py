"""Masking secrets in what is forwarded, or stripping its content altogether."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from ...regulator import mask
from ...semconv.dialects import RECORD_DIALECTS
from ..otlp import SIGNALS, Request, Signal

# Libraries keep adding places for text. So within their namespaces, text goes unless its key marks a label.
_GENAI = re.compile(
    r"""(?: gen_ai | llm | ai | traceloop | openinference | openlit | litellm | pydantic_ai | mcp | anthropic
        | openai | langchain | langsmith | langfuse | gcp\.vertex\.agent | tool | input | output | embedding
        | retrieval | reranker | mlflow | haystack | genkit | mastra | lk | spring\.ai | codex | gemini_cli
        | claude_code | copilot_chat ) [.:]""",
    re.VERBOSE,
)
_CODING_AGENTS = tuple(scope for dialect in RECORD_DIALECTS for scope in dialect.scopes)
"""The scopes of coding agents, whose keys have no namespace for `_GENAI` to match."""
_LABEL = re.compile(
    r"""(?: (?:^|[._:]) (?: id | name | model | provider | type | kind | role | status | version | user | tier
                        | (?:finish|stop)_reasons? | usage | usage_object | fingerprint | time | timestamp
                        | subtype | usage_(?:details|metadata) | tokens | token_count )
        | [a-z] (?: Id | Name | Reason | Type | Usage ) | ^(?:gen_ai|llm)\.system | \.score\.label ) $""",
    re.VERBOSE,
)
_FLATTENED = re.compile(r"\.(?:arguments?|args|parameters|result|variables?)\.|\.entity\.(?:in|out)put")
_CONTENT = re.compile(
    r"prompt|completion|message|msg|content|text|input|output|argument|args|param|result|instruction|question"
    r"|answer|query|body|response$|request$|schema|document|^events$|^metadata|^error$|all_"
    r"|command|file_path",
    re.IGNORECASE,
)
# An error climbs to spans that are not about GenAI, and takes along whatever it quotes.
_ANYWHERE = re.compile(r"^(?:exception|error)\.(?:message|stack)|(?:^|[._])(?:prompt|completion)s?$")
_NUMBERS = ("int_value", "double_value", "bool_value")


def redact(signal: Signal, request: Request, *, strip: bool, pause: Callable[[], None]) -> None:
    """Change traces or logs in place. What is not stripped is masked. `pause` is called between items."""
    if signal == "metrics":
        return
    groups, scopes, items = SIGNALS[signal].levels
    for group in getattr(request, groups):
        _mask_pairs(group.resource.attributes)
        for scoped in getattr(group, scopes):
            _mask_pairs(scoped.scope.attributes)
            genai = scoped.scope.name.startswith(_CODING_AGENTS)
            if strip and genai:  # The prompt may be on the command line.
                for pair in group.resource.attributes:
                    if pair.key in ("process.command_args", "process.command_line"):
                        pair.value.Clear()
            for item in getattr(scoped, items):
                pause()
                (_redact_span if signal == "traces" else _redact_log)(item, strip, genai)


def _redact_span(span: Span, strip: bool, genai: bool) -> None:
    if strip:
        genai = genai or _has_genai_key(span.attributes)
        for holder in (span, *span.links):
            _strip_pairs(holder.attributes, genai)
        for event in span.events:
            if not event.name.startswith("spanbrake."):
                known = genai or bool(_GENAI.match(event.name)) or _has_genai_key(event.attributes)
                _strip_pairs(event.attributes, known, labels_only=known)
    if span.status.message:
        span.status.message = "" if strip else mask(span.status.message)
    for named in (span, *span.events):
        named.name = mask(named.name)
    for holder in (span, *span.events, *span.links):
        _mask_pairs(holder.attributes)


def _redact_log(record: LogRecord, strip: bool, genai: bool) -> None:
    if strip:
        names = [
            record.event_name,
            *(p.value.string_value for p in record.attributes if p.key == "event.name"),
        ]
        if genai := genai or any(map(_GENAI.match, names)) or _has_genai_key(record.attributes):
            record.ClearField("body")
        _strip_pairs(record.attributes, genai)
    _mask_value(record.body)
    _mask_pairs(record.attributes)


def _has_genai_key(pairs: Any) -> bool:
    return any(_GENAI.match(pair.key) for pair in pairs)


def _strip_pairs(pairs: Any, genai: bool, *, labels_only: bool = False) -> None:
    kept = [pair for pair in pairs if not _is_content(pair.key, pair.value, genai, labels_only)]
    if len(kept) < len(pairs):
        del pairs[:]
        pairs.extend(kept)


def _is_content(key: str, value: AnyValue, genai: bool, labels_only: bool) -> bool:
    if genai and _FLATTENED.search(key):
        return True
    kind = value.WhichOneof("value")
    if kind in _NUMBERS or (kind != "kvlist_value" and _LABEL.search(key)):
        return False
    return labels_only or bool(
        _ANYWHERE.search(key) or (genai and (_GENAI.match(key) or _CONTENT.search(key)))
    )


def _mask_pairs(pairs: Any) -> None:
    for pair in pairs:
        _mask_value(pair.value, _mask_for_key(pair.key))


def _mask_value(value: AnyValue, replacement: str = "") -> None:
    if text := value.string_value:
        if (masked := replacement or mask(text)) != text:
            value.string_value = masked
    elif value.HasField("array_value"):
        for item in value.array_value.values:
            _mask_value(item, replacement)
    elif value.HasField("kvlist_value"):
        _mask_pairs(value.kvlist_value.values)


def _mask_for_key(key: str) -> str:
    """What replaces any value under a key such as `password`, or nothing for an ordinary key."""
    return _probe_mask(key[-64:])


@lru_cache(4096)
def _probe_mask(key: str) -> str:
    """`mask` knows the secret keys, so it is tried on a sample value under this one."""
    sample = "Zq81xK40vbN27mWp"
    (masked,) = json.loads(mask(json.dumps({key: sample}))).values()
    return "" if masked == sample else masked
