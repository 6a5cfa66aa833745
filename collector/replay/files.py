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
from typing import IO, Any, cast

import msgspec

from ...regulator import Config, Observation
from ...semconv import Reader
from ..otlp import OtlpError, Request, decode_json, observations
from . import frames
from .documents import SIGNALS, JsonError, documents

STDIN = Path("-")
_GZIP = b"\x1f\x8b"
_GZIP_RATIO = 30
"""Prompts repeat their history, so traces shrink far more than most text."""
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_END = attrgetter("end")


class InputError(ValueError):
    """A file that cannot be replayed. The message names the file, the place and the cause."""


class Recording:
    """Files of OTLP traces and logs. `-` is standard input."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self.advance: Callable[[int], None] = lambda _: None
        """Hears how many bytes were read."""
        self.size: int | None = 0
        """The bytes to read; None where a pipe is among the files."""
        self.unpacked_size: float = 0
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
        reader = Reader(config.identity.session, config.identity.user, config.attributes)
        return heapq.merge(*(self._read(path, reader) for path in self.paths), key=_END)

    def _read(self, path: Path, reader: Reader) -> Iterator[Observation]:
        name = "standard input" if path == STDIN else path
        try:
            with ExitStack() as stack:
                file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
                stream = BufferedReader(_Metered(file, self.advance), 2**16)
                if stream.peek().startswith(_GZIP):
                    stream = BufferedReader(_Metered(gzip.GzipFile(fileobj=stream), lambda _: None), 2**16)
                # Protobuf's first byte is a line feed, so only the control bytes after it tell it from text.
                binary = _BINARY.search(stream.peek()[:256])
                for request in frames.requests(stream) if binary else _json_requests(stream):
                    yield from sorted(observations(request, reader), key=_END)
        except (OtlpError, JsonError) as error:
            raise InputError(f"{name}: {error}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{name}: the gzip data is damaged or cut short ({error})") from None
        except OSError as error:
            raise InputError(f"{name}: {error.strerror}") from None


def _json_requests(stream: IO[bytes]) -> Iterator[Request]:
    for line, document in documents(stream):
        keys = [key for key in SIGNALS if isinstance(document, dict) and key in document]
        if not keys and document != {}:
            raise JsonError(
                f'line {line}: not OTLP/JSON, which is an object with "resourceSpans" or "resourceLogs"; '
                "the Collector's file exporter and the SDKs' OTLP file exporters write that, "
                "but ConsoleSpanExporter does not"
            )
        for key in keys:
            if (signal := SIGNALS[key]) != "metrics":
                part = {key: cast(Any, document)[key]}
                try:
                    yield decode_json(
                        signal, msgspec.json.encode(part) if type(part[key]) is msgspec.Raw else part
                    )
                except OtlpError as error:
                    raise OtlpError(f"line {line}: {error}") from None


class _Metered(RawIOBase):
    """Fills every buffer, so that the first look at a pipe sees as much as one at a file."""

    def __init__(self, file: IO[bytes] | gzip.GzipFile, advance: Callable[[int], None]) -> None:
        self._file = file
        self._advance = advance

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._advance(len(data))
        return len(data)
