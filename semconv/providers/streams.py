"""Reading a stream's bytes into its reply as they pass on to the caller."""

import base64
import re
import struct
from typing import Final

from .bodies import Body, decode, edited, encode
from .openai import ChatRequest
from .reply import STREAM_ERROR, ProviderReply

_EVENT_END: Final = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
_LINE_END: Final = re.compile(rb"\n")
_AWS_PRELUDE: Final = struct.Struct(">II4x")
"""A frame's length, the length of its headers, and a checksum."""
_AWS_EVENT_TYPE: Final = re.compile(rb":event-type\x07\x00(.)(.*)", re.DOTALL)


class StreamReader:
    """Reads server-sent events, and passes every byte on at once."""

    _separator = _EVENT_END

    def __init__(self, reply: ProviderReply) -> None:
        self._reply = reply
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes. Returns those that the caller is to have now."""
        for event in self._split(chunk):
            self._read(event)
        return chunk

    def flush(self) -> bytes:
        """No more bytes will come. Returns any that were held back."""
        self._read(self._rest())
        return b""

    def held_back(self) -> bytes:
        """The stream has broken. Returns the whole events that the caller has not had."""
        return b""

    def _split(self, chunk: bytes) -> list[bytes]:
        searched = max(len(self._partial) - 3, 0)
        self._partial += chunk
        events: list[bytes] = []
        start = 0
        for found in self._separator.finditer(self._partial, searched):
            events.append(bytes(self._partial[start : found.end()]))
            start = found.end()
        del self._partial[:start]
        return events

    def _rest(self) -> bytes:
        rest, self._partial = bytes(self._partial), bytearray()
        return rest

    def _read(self, event: bytes) -> Body:
        data = b"\n".join([line[5:] for line in event.splitlines() if line.startswith(b"data:")]).lstrip()
        if data.startswith(b"[DONE]"):
            self._reply.ended = True
        return self._read_json(data)

    def _read_json(self, data: bytes) -> Body:
        if fields := decode(data):
            self._reply.read_event(fields)
        return fields


class _JsonLines(StreamReader):
    _separator = _LINE_END

    def _read(self, event: bytes) -> Body:
        return self._read_json(event)


class _AwsFrames(StreamReader):
    def _split(self, chunk: bytes) -> list[bytes]:
        self._partial += chunk
        frames: list[bytes] = []
        while _AWS_PRELUDE.size <= (length := int.from_bytes(self._partial[:4])) <= len(self._partial):
            frames.append(bytes(self._partial[:length]))
            del self._partial[:length]
        return frames

    def _rest(self) -> bytes:
        return b""

    def _read(self, event: bytes) -> Body:
        if not event:
            return {}
        start = _AWS_PRELUDE.size + _AWS_PRELUDE.unpack_from(event)[1]
        named, fields = _AWS_EVENT_TYPE.search(event[:start]), decode(event[start:-4])
        if named is None:
            self._reply.error = STREAM_ERROR
        elif "bytes" in fields:  # InvokeModel wraps each of the model's own events.
            self._read_json(base64.b64decode(fields["bytes"]))
        else:
            self._reply.read_event({named[2][: ord(named[1])].decode(errors="replace"): fields})
        return fields


class _ChatEvents(StreamReader):
    """Passes on whole events, without the usage if the caller did not ask for it."""

    def __init__(self, reply: ProviderReply, request: ChatRequest) -> None:
        super().__init__(reply)
        self._request = request
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        for event in self._split(chunk):
            self._held += self._shown(event)
        reply = self._reply
        # Many callers leave at the finish reason, and the usage that follows it would never be read.
        if reply.finish_reason and not (reply.ended or "usage" in reply.body) and self._request.choices == 1:
            return b""
        return self.held_back()

    def flush(self) -> bytes:
        self._held += self._shown(self._rest())
        return self.held_back()

    def held_back(self) -> bytes:
        held, self._held = bytes(self._held), bytearray()
        return held

    def _shown(self, event: bytes) -> bytes:
        fields = self._read(event)
        if not self._request.hides_usage or "usage" not in fields or "error" in fields:
            return event
        if fields["usage"] and not fields.get("choices"):
            return b""
        return event if fields["usage"] else b"data: %b\n\n" % encode(edited(fields, "usage", None))


def stream_reader(reply: ProviderReply, content_type: str) -> StreamReader:
    """The reader for a streamed response with this `Content-Type`."""
    if "amazon.eventstream" in content_type:
        return _AwsFrames(reply)
    if isinstance(reply.request, ChatRequest):
        return _ChatEvents(reply, reply.request)
    return _JsonLines(reply) if "json" in content_type else StreamReader(reply)
