"""A stream of JSON, however it is laid out, as documents small enough to hold in memory."""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import ijson  # pyright: ignore[reportMissingTypeStubs]
import msgspec

from .json_formats import LISTS, WRAPPERS, OnDamage

LINE_BYTES = 8 * 2**20
"""A longer line is parsed piece by piece, like a document that spans many lines."""
PIECE_BYTES = 2**16
RECORDS = 1024
"""About how many records of a large document are handed over at a time."""
MAX_HELD_BYTES = 2**28
MAX_DEPTH = 256

_RECORD_DEPTH = 6  # request, resources, resource, scopes, scope, records
_RECORD_LISTS = ("spans", "logRecords", "log_records")
_REQUEST_START = re.compile(rb'\{\s*"(?:resourceSpans|resourceLogs|batches)"')
_NOT_A_NUMBER = re.compile(rb"(?<=\s)(NaN|-?Infinity)(?=,?\s*$)")
_top_level = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

PlacedDocument = tuple[int, Any]
"""The line on which a document begins, and its value."""


class TooLargeError(ValueError):
    """A document that cannot be divided and is too large to hold."""


class _SyntaxError(ValueError):
    """Text that is not JSON."""


def documents(stream: IO[bytes], on_damage: OnDamage) -> Iterator[tuple[PlacedDocument, int]]:
    """Each document, or part of a large one, with the bytes read so far. An array's items may come singly.

    The values of an object that fills one line are left as `msgspec.Raw`. After text that is not JSON,
    reading goes on at the next line that opens a document in its first column.
    """
    splitter, number, line_start, size = _Splitter(on_damage), 1, True, 0
    while line := stream.readline(LINE_BYTES):
        # Files joined with `cat` each bring their own byte-order mark.
        for document in splitter.read(line.removeprefix(codecs.BOM_UTF8), number, line_start):
            yield document, size
        size += len(line)
        number += (line_start := line.endswith(b"\n"))
    yield from ((document, size) for document in splitter.cut_short())


class _Splitter:
    """Finds where documents begin, so that a damaged one does not take the next with it."""

    def __init__(self, on_damage: OnDamage) -> None:
        self._on_damage = on_damage
        self._parser: _Parser | None = None
        self._indented = False
        self._skipping = False

    def read(self, line: bytes, number: int, line_start: bool) -> Iterator[PlacedDocument]:
        opens = line_start and line.startswith((b"{", b"["))
        if self._parser and opens and self._parser.interrupted_by(line, self._indented):
            yield from self.cut_short()
        if self._parser:
            self._indented |= line_start and line.startswith((b" ", b"\t")) and not line.isspace()
        elif self._skipping and not opens:
            if line_start and not line[:1].isspace() and not line.startswith((b"}", b"]")):
                yield from self._stray_text(line, number)
            return
        elif line.isspace() or not line:
            return
        elif not line.lstrip().startswith((b"{", b"[")):
            yield from self._stray_text(line, number)
            return
        else:
            self._skipping = self._indented = False
            if (whole := _whole(line)) is not None:
                yield number, whole
                return
        yield from self._parse(line, number, opens)

    def cut_short(self) -> Iterator[PlacedDocument]:
        """Give up the open document, but not the records that it has completed."""
        if parser := self._parser:
            self._parser = None
            self._on_damage(f"line {parser.began}: the JSON that begins here never ends")
            yield from parser.completed_records()

    def _parse(self, line: bytes, number: int, opens: bool) -> Iterator[PlacedDocument]:
        parser = self._parser = self._parser or _Parser(number)
        try:
            for start in range(0, len(line), PIECE_BYTES):
                yield from parser.feed(line[start : start + PIECE_BYTES], number)
        except _SyntaxError as error:
            self._parser, self._skipping = None, True
            origin = f" in the document that begins on line {parser.began}" if parser.began < number else ""
            self._on_damage(f"line {number}: not valid JSON{origin} ({error}), so the rest of it is lost")
            yield from parser.completed_records()
            if opens and origin:
                yield from self.read(line, number, True)
            else:
                yield from self._request_within(line, number)
        else:
            if parser.idle:
                self._parser = None

    def _stray_text(self, line: bytes, number: int) -> Iterator[PlacedDocument]:
        self._skipping = True
        self._on_damage(f"line {number}: not JSON")
        yield from self._request_within(line, number)

    def _request_within(self, line: bytes, number: int) -> Iterator[PlacedDocument]:
        """A writer that was killed leaves half a line, to which its successor appends a whole one."""
        starts = [found.start() for found in _REQUEST_START.finditer(line, 1)]
        if starts and (whole := _whole(line[starts[-1] :])) is not None:
            yield number, whole


def _whole(line: bytes) -> Any:
    """The value of a line that is one whole document, or None."""
    with suppress(ValueError, RecursionError):
        return _top_level(line)
    # A NaN or half a character costs only its own value in the sidecar, so it must here too.
    with suppress(ValueError, RecursionError):
        return json.loads(line.decode(errors="replace"))
    return None


class _Parser:
    """Builds documents from a stream of JSON events, handing over their records as they are completed."""

    def __init__(self, line: int) -> None:
        library: Any = ijson
        self._events: list[tuple[str, Any]] = library.sendable_list()
        self._sink = library.basic_parse_coro(self._events, multiple_values=True, use_float=True)
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        self._outer_arrays = 0
        self._open: list[Any] = []
        """The objects and arrays of the present document that have not ended, outermost first."""
        self._keys: list[str] = []
        """The key under which each of them stands."""
        self._key = ""
        self._records = 0
        self._held_bytes = 0
        self.began = line

    @property
    def idle(self) -> bool:
        return not self._open and not self._outer_arrays

    def interrupted_by(self, line: bytes, indented: bool) -> bool:
        """Whether a line that opens in its first column is the next document, and no part of this one."""
        return bool(self._open and (indented or _REQUEST_START.match(line)))

    def feed(self, data: bytes, line: int) -> Iterator[PlacedDocument]:
        self._held_bytes += len(data)
        if self._held_bytes > MAX_HELD_BYTES:
            raise TooLargeError(
                f"line {self.began}: the limit for one record, or one trace from Jaeger, "
                f"is {MAX_HELD_BYTES >> 20} MiB"
            )
        if data.rstrip(b", \r\n").endswith((b"NaN", b"Infinity")):
            data = _NOT_A_NUMBER.sub(rb'"\1"', data)  # Python writes these, though JSON has no such numbers.
        cause = ""
        try:
            self._sink.send(self._decode(data).encode() or b" ")
        except (ijson.JSONError, UnicodeError) as error:
            said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            cause = said.splitlines()[0].split(" error: ")[-1].rstrip(".")
        yield from self._build(line)
        if cause:
            raise _SyntaxError(cause)

    def completed_records(self) -> Iterator[PlacedDocument]:
        """What can be kept of a document that will not be finished."""
        if self._open and not self._open[0].keys().isdisjoint((*LISTS, *WRAPPERS, *_RECORD_LISTS)):
            # Half a record could be charged for half its usage.
            for key, records in zip(self._keys[1:-1], self._open[1:-1], strict=True):
                if key in _RECORD_LISTS and isinstance(records, list):
                    records.pop()
                    break
            yield self.began, self._open[0]

    def _build(self, line: int) -> Iterator[PlacedDocument]:
        open_, keys = self._open, self._keys
        for event, value in self._events:
            if event == "map_key":
                self._key = value
            elif not open_ and event != "start_map":
                self._outer_arrays += (event == "start_array") - (event == "end_array")
                if not event.endswith("array"):
                    yield line, value
            elif event in ("end_map", "end_array"):
                done = open_.pop()
                keys.pop()
                if not open_:
                    self._records = self._held_bytes = 0
                    yield self.began, done
                elif event == "end_map":
                    yield from self._after_object()
            else:
                inner: Any = {} if event == "start_map" else [] if event == "start_array" else value
                if not open_:
                    self.began = line
                elif hasattr(open_[-1], "append"):
                    open_[-1].append(inner)
                else:
                    open_[-1][self._key] = inner
                if inner is not value:
                    open_.append(inner)
                    keys.append(self._key)
                    if len(open_) > MAX_DEPTH:
                        raise _SyntaxError(f"nested deeper than the limit of {MAX_DEPTH}")
        self._events.clear()

    def _after_object(self) -> tuple[PlacedDocument, ...]:
        """Hand over what has been read if that is enough, keeping only the resource and scope still open."""
        if len(self._open) > _RECORD_DEPTH + 1 or len(levels := self._levels()) not in (2, _RECORD_DEPTH):
            return ()
        self._records += 1
        if self._records < RECORDS and self._held_bytes < LINE_BYTES:
            return ()
        if [type(level) for level in levels] != [dict, list] * (len(levels) // 2):
            return ()
        # Keys may come in any order, and a record cannot be read before its resource and scope.
        if len(levels) == _RECORD_DEPTH and not ("resource" in levels[2] and "scope" in levels[4]):
            return ()
        part = {self._keys[1 - len(levels)]: msgspec.Raw(json.dumps(levels[1]))}
        for outer in levels[1:-1:2]:
            del outer[:-1]
        levels[-1].clear()
        self._records = self._held_bytes = 0
        return ((self.began, part),)

    def _levels(self) -> list[Any]:
        """The open objects and arrays from the request down, or none outside its list of resources."""
        keys = self._keys
        start = len(keys) > 1 and keys[1] in WRAPPERS
        return self._open[start:] if len(keys) > start + 1 and keys[start + 1] in LISTS else []
