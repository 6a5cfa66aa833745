"""Saved telemetry, read as one stream of observations in order of time."""

import gzip
import heapq
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from io import BufferedReader, RawIOBase
from operator import attrgetter
from pathlib import Path
from typing import IO, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ...regulator import Config, Observation
from ...semconv import Reader, reader_for
from ..otlp import observations
from . import json_requests, protobuf_stream
from .json_formats import NAMES, OnDamage
from .json_stream import TooLargeError

STDIN = Path("-")
_GZIP = b"\x1f\x8b"
_GZIP_RATIO = 30
"""Prompts repeat their history, so traces shrink far more than most text."""
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_BUFFER_BYTES = 2**16
_LISTED_PLACES = 5
_MAX_DAMAGE_AT_START = 100_000
"""A program's own output may come before its first span, but a large file of other data is refused early."""
_SAMPLED_SPANS = 2000
_END = attrgetter("end")


class InputError(Exception):
    """A file that cannot be replayed. The message names the file, the place and the cause."""


class Recording:
    """Files of traces and logs, in any format that `json_formats.NAMES` lists. `-` is standard input."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.advance: Callable[[int], None] = lambda _: None
        """Hears how many bytes were read."""
        self.on_spans: Callable[[ExportTraceServiceRequest, list[Observation]], None] | None = None
        """Hears each batch of spans, with an observation for each, to read what those do not hold."""
        self.size: int | None = 0
        """The bytes to read; None where a pipe is among the files."""
        self.unpacked_size: float = 0
        """A guess at their size without gzip."""
        self.damaged = 0
        """How many records were skipped so far. A document that is not valid JSON counts as one."""
        self._places: list[str] = []
        self.attribute_keys: set[str] = set()
        """Those of the first spans and their resources, to suggest in place of a name that is not found."""
        self._unsampled = _SAMPLED_SPANS
        for path in paths:
            try:
                if path == STDIN or path.is_fifo():
                    self.size, self.unpacked_size = None, float("inf")
                    continue
                with path.open("rb") as file:
                    size = path.stat().st_size
                    self.unpacked_size += size * (_GZIP_RATIO if file.read(2) == _GZIP else 1)
            except IsADirectoryError:
                raise InputError(f"{path}: is a folder; name the files in it, as in {path}/*.jsonl") from None
            except OSError as error:
                raise InputError(f"{path}: {error.strerror}") from None
            if self.size is not None:
                self.size += size

    def observations(self, config: Config) -> Iterator[Observation]:
        """What the files hold, merged by time. Raises `InputError` for a file in no known format."""
        reader = reader_for(config)
        return heapq.merge(*(self._read(path, reader) for path in self.paths), key=_END)

    def warnings(self) -> list[str]:
        """What to tell the user of the damaged records, once all has been read."""
        unlisted = self.damaged - len(self._places)
        more = [f"{unlisted:,} more damaged records"] if unlisted else []
        return [f"Skipped {each}" for each in (*self._places, *more)]

    def _sample_keys(self, request: ExportTraceServiceRequest) -> None:
        for group in request.resource_spans:
            spans = [span for scoped in group.scope_spans for span in scoped.spans][: self._unsampled]
            self.attribute_keys.update(
                pair.key for each in (group.resource, *spans) for pair in each.attributes
            )
            self._unsampled -= len(spans)

    def _read(self, path: Path, reader: Reader) -> Iterator[Observation]:
        name = "standard input" if path == STDIN else str(path)
        first_cause, causes, readable = "", 0, False

        def on_damage(cause: str) -> None:
            nonlocal first_cause, causes
            first_cause, causes = first_cause or cause, causes + 1
            self.damaged += 1
            if len(self._places) < _LISTED_PLACES:
                self._places.append(f"{name}: {cause}")
            if causes > _MAX_DAMAGE_AT_START and not readable:
                raise _unknown_format(name, first_cause)

        try:
            with ExitStack() as stack:
                file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
                stream = BufferedReader(_Metered(file, self.advance), _BUFFER_BYTES)
                if stream.peek().startswith(_GZIP):
                    stream = BufferedReader(_Unzipped(stream, on_damage), _BUFFER_BYTES)
                # Protobuf's first byte is a line feed, so only the control bytes after it tell it from text.
                source = protobuf_stream if _BINARY.search(stream.peek()[:256]) else json_requests
                for request in source.requests(stream, on_damage):
                    found = observations(request, reader)
                    if isinstance(request, ExportTraceServiceRequest):
                        if self.on_spans:
                            self.on_spans(request, found)
                        if self._unsampled > 0:
                            self._sample_keys(request)
                    readable = readable or bool(found) or request.ByteSize() > 0
                    yield from sorted(found, key=_END)
        except TooLargeError as error:
            raise InputError(f"{name}: {error}") from None
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None
        if causes and not readable:
            raise _unknown_format(name, first_cause)


def _unknown_format(name: str, cause: str) -> InputError:
    return InputError(f"{name}: no record could be read ({cause}). The formats that can be read are {NAMES}")


class _Metered(RawIOBase):
    """Reports progress. It fills each buffer, so the first look at a pipe sees as much as one at a file."""

    def __init__(self, file: IO[bytes], advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)


class _Unzipped(RawIOBase):
    """Ends where the gzip data is damaged, having given all that came before."""

    def __init__(self, file: IO[bytes], on_damage: OnDamage) -> None:
        self._file: gzip.GzipFile | None = gzip.GzipFile(fileobj=file)
        self._on_damage = on_damage

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._file.readinto1(buffer) if self._file else 0
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            self._file = None
            self._on_damage(f"the gzip data is damaged or cut short ({error}), so the rest of it is lost")
            return 0
