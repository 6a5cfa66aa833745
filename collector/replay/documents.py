"""OTLP/JSON, however it is laid out, as requests small enough to hold in memory."""

import codecs
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast

import ijson  # pyright: ignore[reportMissingTypeStubs]
import msgspec

from ..otlp import Signal

LINE_BYTES = 8 * 2**20
"""A longer line is parsed piece by piece, like a document that spans many lines."""
PIECE_BYTES = 2**16
RECORDS = 1024
MAX_DEPTH = 256

SIGNALS: dict[str, Signal] = {"resourceSpans": "traces", "resourceLogs": "logs", "resourceMetrics": "metrics"}
_RECORD_DEPTH = 6  # request, resources, resource, scopes, scope, records
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class JsonError(ValueError):
    """Text that is not JSON, with the line at which that showed."""


def documents(stream: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """Each document, or part of a large one, with the line on which it begins.

    The values of a document that fills one line are left as `msgspec.Raw`.
    """
    number, parser = 1, None
    while line := stream.readline(LINE_BYTES):
        if parser is None:
            # Files joined with `cat` each bring their own byte-order mark.
            line = line.removeprefix(codecs.BOM_UTF8)
            if (whole := _whole(line)) is None:
                parser = _Parser()
            else:
                yield from ((number, document) for document in whole)
        if parser is not None:
            for start in range(0, len(line), PIECE_BYTES):
                yield from parser.feed(line[start : start + PIECE_BYTES], number)
            if parser.idle:
                parser = None
        number += line.endswith(b"\n")
    if parser is not None:
        raise JsonError(
            f"line {parser.began or number}: the JSON that begins here never ends; "
            "if the file was cut short, remove that part"
        )


def _whole(line: bytes) -> list[Any] | None:
    if not line.strip():
        return []
    with suppress(ValueError, RecursionError):
        return [_top_level(line)]
    # A NaN or half a character costs only its own value in the sidecar, so it must here too.
    with suppress(ValueError, RecursionError):
        found: Any = json.loads(line.decode(errors="replace"))
        return cast(list[Any], found) if isinstance(found, list) else [found]
    return None


class _Parser:
    """Builds documents from a stream of JSON events, giving up their records as they are completed."""

    def __init__(self) -> None:
        library: Any = ijson
        self._events: list[tuple[str, Any]] = library.sendable_list()
        self._sink = library.basic_parse_coro(self._events, multiple_values=True, use_float=True)
        self._open: list[Any] = []
        self._keys: list[str] = []
        self._in_list = False
        self._records = 0
        self.began = 0

    @property
    def idle(self) -> bool:
        return bool(self.began) and not self._open and not self._in_list

    def feed(self, data: bytes, line: int) -> Iterator[tuple[int, Any]]:
        try:
            self._sink.send(data)
        except (ijson.JSONError, UnicodeError) as error:
            said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            cause = said.splitlines()[0].split(" error: ")[-1].rstrip(".")
            origin = f" in the document that begins on line {self.began}" if 0 < self.began < line else ""
            raise JsonError(f"line {line}: not valid UTF-8 JSON{origin} ({cause})") from None
        open_, keys, key = self._open, self._keys, self._keys.pop() if self._keys else ""
        for event, value in self._events:
            if event == "map_key":
                key = value
            elif not open_ and event != "start_map":
                self.began = line
                if event != ("end_array" if self._in_list else "start_array"):
                    yield line, value
                self._in_list = not self._in_list
            elif event in ("end_map", "end_array"):
                done = open_.pop()
                keys.pop()
                if not open_:
                    self._records = 0
                    yield self.began, done
                elif len(open_) == _RECORD_DEPTH:
                    self._records += 1
                if self._records >= RECORDS and len(open_) in (2, _RECORD_DEPTH):
                    yield from self._part()
            else:
                inner: Any = {} if event == "start_map" else [] if event == "start_array" else value
                if not open_:
                    self.began = line
                elif hasattr(open_[-1], "append"):
                    open_[-1].append(inner)
                else:
                    open_[-1][key] = inner
                if inner is not value:
                    open_.append(inner)
                    keys.append(key)
                    if len(open_) > MAX_DEPTH:
                        raise JsonError(f"line {line}: nested deeper than the limit of {MAX_DEPTH}")
        keys.append(key)
        self._events.clear()

    def _part(self) -> Iterator[tuple[int, Any]]:
        """Hand over what has been read, and keep only the shell of the resource and scope still open."""
        open_, signal = self._open, self._keys[1]
        if signal not in SIGNALS or [type(level) for level in open_] != [dict, list] * (len(open_) // 2):
            return
        # Keys may come in any order, and a record cannot be read before its resource and scope.
        if len(open_) == _RECORD_DEPTH and not ("resource" in open_[2] and "scope" in open_[4]):
            return
        yield self.began, {signal: open_[1]}
        for outer in open_[1:-1:2]:
            del outer[:-1]
        open_[-1].clear()
        self._records = 0
