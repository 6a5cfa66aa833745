"""The model calls in coding agents' transcripts. Only ids, times, models and token counts are taken."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Final, NamedTuple

from ..regulator.events import MAX_TOKENS, SECOND
from .dialects.dialect import CALL
from .dialects.transcripts import CALL_ID, TRANSCRIPT_RECORDS
from .raw import RawLog
from .values import dig, is_map, label, parse

_Lines = Iterator[dict[str, Any]]


class _Call(NamedTuple):
    id: str
    """The same in every copy of the call, and each time that it is read."""
    time: Any
    service: str
    session: Any
    model: Any
    counts: Mapping[str, Any]
    """By the names that the agent's telemetry gives them."""
    labels: Mapping[str, str] = {}
    """More attributes, by the same names."""


def _claude_code(lines: _Lines, _: Path) -> Iterator[_Call]:
    """A reply has a line for each of its blocks, and a fork begins with a copy of the earlier session."""
    for line in lines:
        message, usage = line.get("message"), dig(line, "message", "usage")
        # Until a reply has stopped, its output count is not final.
        if line.get("type") != "assistant" or not dig(message, "stop_reason"):
            continue
        # An application on the Agent SDK may report its calls in ways that would not pair with these.
        if line.get("entrypoint") in ("sdk-py", "sdk-ts"):
            continue
        counts = {
            "input_tokens": dig(usage, "input_tokens"),
            "output_tokens": dig(usage, "output_tokens"),
            "cache_read_tokens": dig(usage, "cache_read_input_tokens"),
            "cache_creation_tokens": dig(usage, "cache_creation_input_tokens"),
            "cache_creation_1h_tokens": dig(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        }
        id = label(line.get("requestRef")) + label(dig(message, "id"))
        session = line.get("requestSessionId") or line.get("sessionId")
        model, speed = dig(message, "model"), label(dig(usage, "speed"))
        yield _Call(id, line.get("timestamp"), "claude-code", session, model, counts, {"speed": speed})


def _codex(lines: _Lines, path: Path) -> Iterator[_Call]:
    """Each sub-agent is a thread with a file of its own, whose name ends in the thread's id."""
    service = ""
    for line in lines:
        payload, usage = line.get("payload"), dig(line, "payload", "usage")
        if line.get("type") == "session_meta":
            service = service or label(dig(payload, "originator"))
        # A line that is copied from another thread gets a new time, by which it would not pair.
        elif (
            line.get("type") == "token_usage_record"
            and (thread := label(dig(payload, "thread_id"))) in path.name
        ):
            counts = {
                "input_token_count": dig(usage, "input_tokens"),
                "output_token_count": dig(usage, "output_tokens"),
                "cached_token_count": dig(usage, "cached_input_tokens"),
                "cache_write_token_count": dig(usage, "cache_write_input_tokens"),
                "reasoning_token_count": dig(usage, "reasoning_output_tokens"),
            }
            time = label(line.get("timestamp"))
            id = f"{thread} {time} {label(dig(payload, 'response_id'))}"
            yield _Call(id, time, service or "codex", thread, dig(payload, "model"), counts)


def _gemini_cli(lines: _Lines, path: Path) -> Iterator[_Call]:
    """A message is written again when it changes. A sub-agent's folder is named for its session."""
    session, began, seen = None, "", set[str]()
    for line in lines:
        session = line.get("sessionId") or dig(line, "$set", "sessionId") or session
        began = began or label(line.get("startTime"))
        if line.get("type") != "gemini":
            continue
        # `--session-file` copies another session's messages, with their times, into a new session.
        if 0 <= _nanoseconds(line.get("timestamp")) < _nanoseconds(began):
            continue
        # Counts that a message gets only later are those of the next call's first chunk.
        if (id := label(line.get("id"))) not in seen:
            seen.add(id)
            tokens = line.get("tokens")
            counts = {
                "input_token_count": dig(tokens, "input"),
                "output_token_count": dig(tokens, "output"),
                "cached_content_token_count": dig(tokens, "cached"),
                "thoughts_token_count": dig(tokens, "thoughts"),
                "tool_token_count": dig(tokens, "tool"),
            }
            call = _Call(id, line.get("timestamp"), "gemini-cli", session, line.get("model"), counts)
            if path.parent.name != "chats":
                labels = {"role": "subagent", "prompt_id": label(path.stem)}
                call = call._replace(session=path.parent.name, labels=labels)
            yield call


_TRANSCRIPTS: Final[Mapping[str, tuple[str, Callable[[_Lines, Path], Iterator[_Call]]]]] = {
    "claude-code": ("projects/**/*.jsonl", _claude_code),
    "codex": ("*sessions/**/*.jsonl", _codex),
    "gemini-cli": ("tmp/*/chats/**/*.jsonl", _gemini_cli),
}
"""Where each agent's transcripts lie beneath the folder of its settings, and how they are read."""


def read_transcripts(agent: str, folder: Path, since: int) -> list[RawLog]:
    """A log record for each call that ended at `since` or later, oldest first. Damaged lines are skipped."""
    pattern, read = _TRANSCRIPTS[agent]
    name, records = TRANSCRIPT_RECORDS[agent].event_prefix + CALL, dict[str, RawLog]()
    for path in folder.glob(pattern):
        for call in read(_lines(path, since), path):
            counts = {key: n for key, n in call.counts.items() if type(n) is int and 0 <= n <= MAX_TOKENS}
            if call.id and any(counts.values()) and (time := _nanoseconds(call.time)) >= since:
                labels = {"session.id": label(call.session), "model": label(call.model), **call.labels}
                attributes = {"event.name": name, CALL_ID: call.id, **counts}
                attributes |= {key: value for key, value in labels.items() if value}
                records[call.id] = RawLog("", "", name, time, attributes, {"service.name": call.service})
    return sorted(records.values(), key=lambda record: record.time)


def _lines(path: Path, since: int) -> _Lines:
    with suppress(OSError):
        if path.is_file() and path.stat().st_mtime_ns >= since:
            with path.open(encoding="utf-8", errors="replace", newline="\n") as file:
                yield from filter(is_map, map(parse, file))


def _nanoseconds(time: Any) -> int:
    """An ISO time, or -1 unless it is one that OTLP can hold."""
    with suppress(TypeError, ValueError, OverflowError):
        if (found := round(datetime.fromisoformat(time).timestamp() * 1000) * SECOND // 1000) < 2**63:
            return found
    return -1
