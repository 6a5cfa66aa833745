"""Which attribute holds each field, worked out once for all the spans that look alike.

An application makes few kinds of span. Two of a kind have the same scope, name and keys, and the same
values in the attributes that we call labels, such as the operation and the model. Their dialect, their kind
and those labels are found once. For each span there remains only copying its own values out.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from ...regulator.events import MAX_TOKENS, Source
from ..dialects import CONVENTIONS, Dialect
from ..dialects.dialect import LABEL_FIELDS, OPERATION, OPERATIONS, VALUE_FIELDS
from ..identity import Identity, NameKeys, NameReader
from ..raw import Attributes, RawSpan
from ..unread_usage import looks_like_usage
from ..usage import COUNT_FIELDS, count
from ..values import WITHHELD, dig, first, is_list, label, parse, unquoted
from .fields import Fields, Kind, Outline

_MAX_ENTRIES: Final = 4096
_MAX_ENTRY_CHARS: Final = 8192
_FEW_KEYS: Final = 64
"""A span with more keys than this has flattened messages, and so other keys than the last."""
_AROUND_HOST: Final = re.compile(r"^(?:\w+://)?(?:[^/]*@)?|[/?#].*")
"""Some libraries give a whole URL, which may hold a credential."""


class ReadingPlan(Struct, frozen=True):
    """How to read one kind of span."""

    dialect: Dialect
    scope: str
    constants: Fields
    """The fields that are the same on every such span."""
    name_keys: NameKeys
    read_names: NameReader | None
    """None where the span names nothing."""
    value_keys: Sequence[tuple[str, str]] = ()
    """Pairs of a field and an attribute. A later pair overrules an earlier one."""
    count_keys: Sequence[tuple[str, str]] = ()
    extra_keys: Mapping[str, str] | None = None
    """The field of `Extras` for each attribute."""
    unread_keys: Sequence[str] = ()
    """Attributes that look like usage, on a span that no dialect finds usage in."""

    def fields_of(self, attributes: Attributes) -> Fields:
        """The constants, with one span's own values."""
        fields = replace(self.constants, faults=[])
        for field, key in self.value_keys:
            value = attributes[key]
            if value is not None and not (type(value) is str and len(value) < 20 and value in WITHHELD):
                setattr(fields, field, value)
        for field, key in self.count_keys:
            value = attributes[key]
            if type(value) is not int or not 0 <= value <= MAX_TOKENS:
                value = count(value, fields.faults)
            if value > getattr(fields, field):
                setattr(fields, field, value)
        if self.extra_keys:
            fields.add_counts({key: attributes[key] for key in self.extra_keys}, self.extra_keys)
        return fields


class _KeySet(Struct, frozen=True, eq=False):
    """The attributes of a span that any dialect reads, or that look like usage."""

    keys: frozenset[str]
    label_keys: Sequence[str]
    get_labels: Callable[[Any], Any] | None
    """None if no dialect fits the span, which then can only give names."""


class Planner:
    """Finds and remembers plans, for spans or for the spans that log records were turned into."""

    def __init__(self, dialects: Sequence[Dialect], identity: Identity, source: Source = "span") -> None:
        """For log records, the last of `dialects` reads those that no other fits."""
        self._dialects, self._identity, self._source = dialects, identity, source
        self._label_keys = {OPERATION, *_keys(dialects, *LABEL_FIELDS, "finish_reason", "label_keys")}
        other_keys = _keys(dialects, *VALUE_FIELDS, "usage", "markers", "present_keys")
        self._known = identity.all_keys | self._label_keys | other_keys
        self._key_sets: dict[tuple[Any, ...], _KeySet] = {}
        self._plans: dict[tuple[Any, ...], ReadingPlan] = {}

    def plan(self, span: RawSpan) -> ReadingPlan:
        """The plan for this span and those like it."""
        attributes = span.attributes
        few = len(attributes) <= _FEW_KEYS
        keys = (span.scope, *attributes) if few else (span.scope, self._known.intersection(attributes))
        key_set = self._key_sets.get(keys) or _remember(self._key_sets, keys, self._key_set(span, few))
        get_labels = key_set.get_labels
        alike = (key_set, span.name, get_labels(attributes)) if get_labels else (key_set,)
        try:
            return self._plans.get(alike) or _remember(self._plans, alike, self._make(key_set, span))
        except TypeError:  # A label is a list or a map, which cannot be a dict's key.
            return self._make(key_set, span)

    def _key_set(self, span: RawSpan, few: bool) -> _KeySet:
        keys = self._known.intersection(span.attributes)
        if few:
            keys = keys.union(filter(looks_like_usage, span.attributes))
        if known := self._key_sets.get((span.scope, keys)):
            return known
        label_keys, get_labels = [*keys & self._label_keys], None
        if self._source != "span" or any(dialect.fits(span.scope, keys) for dialect in self._dialects):
            get_labels = itemgetter(*label_keys) if label_keys else _no_labels
        return _remember(self._key_sets, (span.scope, keys), _KeySet(keys, label_keys, get_labels))

    def _make(self, key_set: _KeySet, span: RawSpan) -> ReadingPlan:
        keys, scope = key_set.keys, label(span.scope)
        name_keys = self._identity.name_keys(keys & self._identity.all_keys)
        read_names = self._identity.name_reader(keys & self._identity.all_keys, span.scope)
        usage_like = sorted(filter(looks_like_usage, keys))
        if key_set.get_labels is None:
            return ReadingPlan(CONVENTIONS, scope, Fields(), name_keys, read_names, unread_keys=usage_like)
        labels = dict.fromkeys(keys, "") | {key: label(span.attributes[key]) for key in key_set.label_keys}
        dialect = self._recognise(span.scope, labels)
        if dialect.quotes_labels:
            labels = {key: unquoted(value) for key, value in labels.items()}
        usage = {key: field for key, field in dialect.usage.items() if key in keys}
        fields = self._constants(dialect, Outline(span.scope, label(span.name), labels, bool(usage)), span)
        is_tool = fields.kind in ("tool", "mcp")
        value_keys = [
            (field, key)
            for field in VALUE_FIELDS
            if field.startswith("tool_") == is_tool
            for key in getattr(dialect, field)[::-1]
            if key in keys
        ]
        unstructured = not {"plain_prompt", "plain_reply", "raw_response"}.isdisjoint(dict(value_keys))
        fields.needs_amending = bool(unstructured or dialect.amend_call or fields.reasoning_apart)
        return ReadingPlan(
            dialect,
            f"{scope} {fields.integration}" if fields.integration else scope,
            fields,
            [entry for entry in name_keys if entry[1] != fields.not_name],
            read_names,
            value_keys,
            [(field, key) for key, field in usage.items() if field in COUNT_FIELDS and not is_tool],
            {key: field for key, field in usage.items() if field not in COUNT_FIELDS and not is_tool},
            usage_like if dialect is CONVENTIONS and not usage else (),
        )

    def _constants(self, dialect: Dialect, outline: Outline, span: RawSpan) -> Fields:
        labels = outline.labels
        fields = Fields(cache_reported=any(dialect.usage.get(key) == "cache_read" for key in labels))
        fields.cache_apart, fields.reasoning_apart = dialect.cache_apart, dialect.reasoning_apart
        for field in LABEL_FIELDS:
            setattr(fields, field, next(filter(None, map(labels.get, getattr(dialect, field))), ""))
        fields.finish_reason = _first_choice(first(span.attributes, dialect.finish_reason))
        fields.kind = dialect.events.get(span.name, "") if dialect.events else _standard_kind(fields, outline)
        fields.provider = "" if fields.provider.lower() in dialect.poses_as else fields.provider.lower()
        if dialect.classify:
            dialect.classify(fields, outline)
        if self._source == "log":
            fields.kind = _logged_kind(labels.get(OPERATION))
        if fields.kind in ("tool", "mcp"):
            fields.tool_name = fields.tool_name or outline.span_name.removeprefix("execute_tool ")
        fields.host = _AROUND_HOST.sub("", fields.host).lower()
        return fields

    def _recognise(self, scope: str, labels: dict[str, str]) -> Dialect:
        provider = labels.get("gen_ai.provider.name") or labels.get("gen_ai.system")
        fitting = (each for each in self._dialects if each.fits(scope, labels) or provider in each.poses_as)
        return next(fitting, self._dialects[-1])


def _keys(dialects: Sequence[Dialect], *fields: str) -> set[str]:
    return {key for dialect in dialects for field in fields for key in getattr(dialect, field)}


def _no_labels(_: object) -> None:
    return None


def _remember(cache: dict[tuple[Any, ...], Any], key: tuple[Any, ...], value: Any) -> Any:
    """Keeps a cache small whatever the telemetry holds."""
    if len(cache) >= _MAX_ENTRIES:
        cache.clear()
    if len(repr([part for part in key if type(part) is not _KeySet])) <= _MAX_ENTRY_CHARS:
        cache[key] = value
    return value


def _standard_kind(fields: Fields, outline: Outline) -> Kind:
    if operation := outline.labels.get(OPERATION):
        return OPERATIONS.get(operation, "agent")
    model = fields.request_model or fields.model
    if not model:
        return "tool" if fields.tool_name else "agent"
    if outline.span_name.startswith(("invoke_agent", "invoke_workflow")):
        return "agent"
    if not (fields.provider or outline.has_usage):
        return ""  # The span only mentions a model.
    return "embeddings" if "embed" in model else "chat"


def _logged_kind(operation: str | None) -> Kind:
    """Log records seldom name the operation of their span."""
    kind = OPERATIONS.get(operation or "chat", "agent")
    return "" if kind == "tool" else kind


def _first_choice(reasons: Any) -> str:
    if isinstance(reasons, str) and reasons.startswith("["):
        reasons = parse(reasons)
    return label(dig(reasons, 0) if is_list(reasons) else reasons)
