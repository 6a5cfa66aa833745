"""Reading a settings file's text, and setting one value in it while the rest stays as it was written."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

import tomlkit

from ...semconv.values import is_list, is_map

KeyPath = Sequence[str | int]

_STRING_OR_COMMENT: Final = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_BETWEEN_VALUES: Final = re.compile(r"[\s,:]*")
_read_value = json.JSONDecoder().raw_decode


class Edit(NamedTuple):
    """Sets the value at `path`. The index after a list's last adds to it."""

    path: KeyPath
    value: Any


@dataclass(frozen=True)
class Syntax:
    """One kind of settings file. Both functions raise `ValueError` for text that they cannot take."""

    read: Callable[[str], Any]
    edit: Callable[[str, Edit], str]


class _Member(NamedTuple):
    key: str | int
    start: int
    end: int


def _nested(path: KeyPath, value: Any) -> Any:
    for step in reversed(path):
        value = [value] if isinstance(step, int) else {step: value}
    return value


def _wrong_type(path: KeyPath, depth: int) -> ValueError:
    wanted = "a list" if isinstance(path[depth], int) else "a section with keys"
    return ValueError(f"{'.'.join(map(str, path[:depth]))} must be {wanted}")


def _without_comments(text: str) -> str:
    """Comments become spaces, so that every position still holds."""
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)


def _members(bare: str, start: int) -> Iterator[_Member]:
    """Where each value lies in the object or list that opens at `start`, in valid JSON."""
    end, index = start + 1, 0
    while bare[at := _next_value(bare, end)] not in "]}":
        key = index
        if bare[start] == "{":
            key, end = _read_value(bare, at)
            at = _next_value(bare, end)
        end, index = _read_value(bare, at)[1], index + 1
        yield _Member(key, at, end)


def _next_value(bare: str, at: int) -> int:
    return found.end() if (found := _BETWEEN_VALUES.match(bare, at)) else at


def _edit_json(text: str, edit: Edit) -> str:
    if not _without_comments(text).strip():
        text = f"{text}\n{{}}\n".lstrip()
    bare, path = _without_comments(text), edit.path
    start = end = _next_value(bare, 0)
    unit = found[1] if (found := re.search(r'^([ \t]+)"', bare, re.MULTILINE)) else "  "

    def written(value: Any, depth: int) -> str:
        return json.dumps(value, indent=unit).replace("\n", "\n" + unit * depth)

    for depth, step in enumerate(path):
        if bare.startswith("null", start):
            return text[:start] + written(_nested(path[depth:], edit.value), depth) + text[end:]
        if bare[start] != ("[" if isinstance(step, int) else "{"):
            raise _wrong_type(path, depth)
        members = list(_members(bare, start))
        # Of two equal keys, the last counts.
        if member := next((each for each in reversed(members) if each.key == step), None):
            _, start, end = member
            continue
        last = members[-1].end if members else start + 1
        closing = _next_value(bare, last)
        key = "" if isinstance(step, int) else f"{json.dumps(step)}: "
        added = f"\n{unit * (depth + 1)}{key}{written(_nested(path[depth + 1 :], edit.value), depth + 1)}"
        comments = text[last:closing].rstrip()
        return f"{text[:last]}{',' * bool(members)}{comments}{added}\n{unit * depth}{text[closing:]}"
    return text[:start] + written(edit.value, len(path)) + text[end:]


def _edit_toml(text: str, edit: Edit) -> str:
    table: Any = (document := tomlkit.parse(text))
    *tables, key = map(str, edit.path)
    for depth, name in enumerate(tables, 1):
        if not is_map(table := table.setdefault(name, {})):
            raise _wrong_type(edit.path, depth)
    # An inline table can stand in any kind of table, and takes the place of whatever the key held.
    table[key] = _inline(edit.value)
    return document.as_string()


def _inline(value: Any) -> Any:
    if is_map(value):
        table: Any = tomlkit.inline_table()
        table.update({key: _inline(inner) for key, inner in value.items()})
        return table
    return [*map(_inline, value)] if is_list(value) else value


SYNTAXES: Final[dict[str, Syntax]] = {
    "json": Syntax(lambda text: json.loads(text.rstrip() or "{}"), _edit_json),
    "json with comments": Syntax(
        lambda text: json.loads(_without_comments(text).rstrip() or "{}"), _edit_json
    ),
    "toml": Syntax(lambda text: tomlkit.parse(text).unwrap(), _edit_toml),
    "headers": Syntax(
        lambda text: dict(re.findall(r"(\S+): (.*)", text)),
        lambda _, edit: f"{edit.path[0]}: {edit.value}\n",
    ),
}
