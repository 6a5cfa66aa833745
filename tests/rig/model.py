"""A scripted model on a loopback port that speaks the APIs of OpenAI, Anthropic, Gemini and Bedrock.

    with ScriptedModel(Reply(tools=[Tool("search", {"q": "x"})]), "Done.") as model:
        OpenAI(base_url=model.openai_url, api_key="test")
        Anthropic(base_url=model.anthropic_url, api_key="test")

The steps are served in order. A step is a `Reply`, a string (an answer), or a function from the `Request`
to either. A function in last place serves every remaining request; otherwise `call_then_answer` does.
"""

import base64
import itertools
import json
import re
import struct
import sys
import threading
import zlib
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


@dataclass
class Tool:
    name: str
    arguments: dict = field(default_factory=dict)
    namespace: str = ""
    """The group that the tool is in, on the Responses API."""


@dataclass
class Reply:
    text: str = ""
    tools: Sequence[Tool] = ()
    input_tokens: int = 100
    """Includes the cache reads and writes; Anthropic's replies leave them out, as the real ones do."""
    output_tokens: int = 20
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    metered: bool = True
    """False leaves OpenAI's usage out, as some local servers do."""
    logprobs: Sequence[tuple[str, float]] = ()
    """The answer's tokens, in place of `text`."""
    model: str = ""
    """The model that answers, if not the one asked for."""
    id: str = ""
    """The response id, of OpenAI or Anthropic, in place of a short one that is numbered."""
    status: int = 200
    """Anything else is an error with `text` as its message."""
    hold: threading.Event | None = None
    """The reply waits for this; a stream waits after its first piece of text."""
    hang_up: bool = False
    """Drop the connection at the place where `hold` waits."""
    stream_error: str = ""
    """The exception that is all of a stream from Converse."""

    def __post_init__(self):
        self.text = self.text or "".join(token for token, _ in self.logprobs)

    @property
    def pieces(self):
        """(text, logprobs) for each delta of a stream."""
        if self.logprobs:
            return [(token, [_logprob(token, value)]) for token, value in self.logprobs]
        return [(self.text[at : at + 8], []) for at in range(0, len(self.text), 8)]

    @property
    def all_logprobs(self):
        return [_logprob(*pair) for pair in self.logprobs]


@dataclass
class Request:
    api: str
    """`chat`, `responses`, `embeddings`, `messages`, `gemini`, `converse` or `invoke` (Claude on Bedrock)."""
    body: dict
    headers: dict
    number: int
    """Counts from 1."""
    url_model: str = ""

    @property
    def model(self):
        return self.body.get("model", self.url_model)

    @property
    def messages(self):
        given = next((self.body[key] for key in ("messages", "contents", "input") if key in self.body), [])
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    @property
    def tools(self):
        """The offered tools' JSON schemas, by name."""
        tools = self.body.get("tools") or self.body.get("toolConfig", {}).get("tools") or ()
        tools = [each for tool in tools for each in tool.get("functionDeclarations", [tool])]
        specs = [tool.get("function") or tool.get("toolSpec") or tool for tool in tools]
        return {s["name"]: s.get("parameters") or s.get("input_schema") or {} for s in specs if "name" in s}

    @property
    def tool_results(self):
        """How many tool results follow the user's last message."""
        count = 0
        for message in reversed(self.messages):
            content = message.get("content")
            blocks = [block.get("type") for block in content] if isinstance(content, list) else []
            if message.get("role") == "tool" or message.get("type") == "function_call_output":
                count += 1
            elif "tool_result" in blocks:
                count += blocks.count("tool_result")
            elif message.get("role") == "user":
                break
        return count


_SAMPLES = {"string": "test", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


def always_call(request):
    """Call the first offered tool with the same arguments, for ever."""
    name, schema = next(iter(request.tools.items()))
    kinds = {key: schema["properties"][key].get("type") for key in schema.get("required", ())}
    return Reply(tools=[Tool(name, {key: _SAMPLES.get(str(kind), "test") for key, kind in kinds.items()})])


def call_then_answer(request):
    """Call the first offered tool once in each turn, then answer."""
    return always_call(request) if request.tools and not request.tool_results else Reply("Done.")


_NO_OUTSIDE_CALLS = """
AWS_EC2_METADATA_DISABLED NO_GCE_CHECK DO_NOT_TRACK HF_HUB_OFFLINE HF_HUB_DISABLE_TELEMETRY
LITELLM_LOCAL_MODEL_COST_MAP LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS OPENAI_AGENTS_DISABLE_TRACING
CREWAI_DISABLE_TELEMETRY CREWAI_DISABLE_TRACKING CREWAI_DISABLE_VERSION_CHECK
"""


class ScriptedModel:
    def __init__(self, *steps, keep_alive=True):
        self.requests, self.keep_alive = [], keep_alive
        self._lock = threading.Lock()
        self.script(*steps)

    def script(self, *steps):
        """Replace what is left of the script."""
        self._steps = deque(steps)
        self._rest = self._steps.pop() if steps and callable(steps[-1]) else call_then_answer

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.model = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.anthropic_url = f"http://127.0.0.1:{self._server.server_port}"
        self.openai_url = f"{self.anthropic_url}/v1"
        self.env = {
            "OPENAI_BASE_URL": self.openai_url,
            "OPENAI_API_KEY": "test",
            "ANTHROPIC_BASE_URL": self.anthropic_url,
            "ANTHROPIC_API_KEY": "test",
            "GOOGLE_GEMINI_BASE_URL": self.anthropic_url,
            "GOOGLE_API_KEY": "test",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.anthropic_url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            **dict.fromkeys(_NO_OUTSIDE_CALLS.split(), "true"),
            "LANGSMITH_TRACING": "false",
            "CREWAI_TRACING_ENABLED": "false",
        }
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, api, body, headers, url_model=""):
        with self._lock:
            request = Request(api, body, headers, len(self.requests) + 1, url_model)
            self.requests.append(request)
            step = self._steps.popleft() if self._steps else self._rest
        reply = step(request) if callable(step) else step
        return request, Reply(reply) if isinstance(reply, str) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients that hang up are part of many tests."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def end_headers(self):
        if not self.server.model.keep_alive:
            self.send_header("connection", "close")
        super().end_headers()

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        api = "chat" if path.endswith("/chat/completions") else path.rpartition("/")[2]
        in_url = re.search(r"/models?/([^/:]+(?::\d)?)[/:](\w+)", unquote(path))
        if in_url:
            api = "gemini" if in_url[2].endswith("Content") else in_url[2]
        if api not in _APIS:
            return self._json(404, _error(f"{path} is not scripted"))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request, reply = self.server.model.answer(api, json.loads(data), headers, in_url[1] if in_url else "")
        whole, events = _APIS[api]
        if reply.status != 200:
            return self._json(reply.status, _error(reply.text or "scripted error"))
        if request.body.get("stream") or (in_url and "stream" in path):
            framing = _AWS_FRAMES if api in ("converse", "invoke") else _SERVER_SENT
            return self._stream(events(request, reply, whole(request, reply)), reply, *framing)
        return self._json(200, whole(request, reply)) if self._goes_on(reply) else None

    def _goes_on(self, reply):
        if reply.hold:
            reply.hold.wait(60)
        self.close_connection = self.close_connection or reply.hang_up
        return not reply.hang_up

    def _json(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, events, reply, content_type, frame):
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events:
            if event is _PAUSE:
                if not self._goes_on(reply):
                    return
                continue
            data = frame(event)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")


def _server_sent(event):
    name = f"event: {event['type']}\n" if event != "[DONE]" and "type" in event else ""
    return f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()


def aws_frame(event):
    ((kind, fields),) = event.items()
    message_type = b"exception" if kind.endswith("Exception") else b"event"
    pairs = (
        (b":%b-type" % message_type, kind.encode()),
        (b":content-type", b"application/json"),
        (b":message-type", message_type),
    )
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in pairs
    )
    payload = json.dumps(fields).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


_SERVER_SENT = ("text/event-stream", _server_sent)
_AWS_FRAMES = ("application/vnd.amazon.eventstream", aws_frame)
_PAUSE = object()
_ids = itertools.count(1)


def _error(message):
    return {"type": "error", "message": message, "error": {"type": "api_error", "message": message}}


def _logprob(token, value):
    return {"token": token, "logprob": value, "bytes": list(token.encode()), "top_logprobs": []}


def _chat(request, reply):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.tools:
        message["tool_calls"] = [
            {
                "id": f"call_{next(_ids)}",
                "type": "function",
                "function": {"name": tool.name, "arguments": json.dumps(tool.arguments)},
            }
            for tool in reply.tools
        ]
    usage = {
        "prompt_tokens": reply.input_tokens,
        "completion_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.cache_read_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    choice = {
        "index": 0,
        "message": message,
        "finish_reason": "tool_calls" if reply.tools else "stop",
        "logprobs": {"content": reply.all_logprobs} if reply.logprobs else None,
    }
    return {
        "id": reply.id or f"chatcmpl-{next(_ids)}",
        "object": "chat.completion",
        "created": 1,
        "model": reply.model or request.model,
        "choices": [choice],
        **({"usage": usage} if reply.metered else {}),
    }


def _chat_events(request, reply, whole):
    asked = reply.metered and (request.body.get("stream_options") or {}).get("include_usage")
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    head |= {"usage": None} if asked else {}

    def chunk(delta, finish=None, logprobs=()):
        scores = {"content": logprobs} if logprobs else None
        return {
            **head,
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish, "logprobs": scores}],
        }

    texts = [chunk({"content": text}, logprobs=logprobs) for text, logprobs in reply.pieces]
    yield from (chunk({"role": "assistant", "content": ""}), *texts[:1], _PAUSE, *texts[1:])
    for index, call in enumerate(whole["choices"][0]["message"].get("tool_calls", ())):
        function = call["function"]
        yield chunk({"tool_calls": [{**call, "index": index, "function": {**function, "arguments": ""}}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": function["arguments"]}}]})
    yield chunk({}, whole["choices"][0]["finish_reason"])
    if asked:
        yield {**head, "choices": [], "usage": whole["usage"]}
    yield "[DONE]"


def _responses(request, reply):
    part = {"type": "output_text", "text": reply.text, "annotations": [], "logprobs": reply.all_logprobs}
    message = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": [part]}
    calls = [
        {
            "type": "function_call",
            "id": f"fc_{next(_ids)}",
            "call_id": f"call_{next(_ids)}",
            "name": tool.name,
            "arguments": json.dumps(tool.arguments),
            **({"namespace": tool.namespace} if tool.namespace else {}),
        }
        for tool in reply.tools
    ]
    usage = {
        "input_tokens": reply.input_tokens,
        "output_tokens": reply.output_tokens,
        "total_tokens": reply.input_tokens + reply.output_tokens,
        "input_tokens_details": {"cached_tokens": reply.cache_read_tokens},
        "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
    return {
        "id": reply.id or f"resp_{next(_ids)}",
        "object": "response",
        "created_at": 1,
        "status": "completed",
        "model": reply.model or request.model,
        "output": [{**item, "status": "completed"} for item in ([message] if reply.text else []) + calls],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": usage if reply.metered else None,
    }


def _responses_events(request, reply, whole):
    numbers = itertools.count()

    def event(kind, **fields):
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    yield event("created", response={**whole, "status": "in_progress", "output": [], "usage": None})
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, at = item["content"][0], {**at, "content_index": 0}
            yield event("output_item.added", output_index=index, item={**item, "content": []})
            yield event("content_part.added", **at, part={**part, "text": "", "logprobs": []})
            texts = [event("output_text.delta", **at, delta=t, logprobs=scores) for t, scores in reply.pieces]
            yield from (texts[0], _PAUSE, *texts[1:])
            yield event("output_text.done", **at, text=part["text"], logprobs=part["logprobs"])
            yield event("content_part.done", **at, part=part)
        else:
            yield event("output_item.added", output_index=index, item={**item, "arguments": ""})
            yield from (event("function_call_arguments.delta", **at, delta=item["arguments"]), _PAUSE)
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        yield event("output_item.done", output_index=index, item=item)
    yield event("completed", response=whole)


def _embeddings(request, reply):
    given, vector = request.body["input"], [0.25, 0.5, 0.75]
    if request.body.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack("<3f", *vector)).decode()
    count = 1 if isinstance(given, str) or isinstance(given[0], int) else len(given)
    return {
        "object": "list",
        "model": reply.model or request.model,
        "data": [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)],
        "usage": {"prompt_tokens": reply.input_tokens, "total_tokens": reply.input_tokens},
    }


def _messages(request, reply):
    calls = [
        {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": tool.name, "input": tool.arguments}
        for tool in reply.tools
    ]
    return {
        "id": reply.id or f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": reply.model or request.model,
        "content": ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": reply.input_tokens - reply.cache_read_tokens - reply.cache_write_tokens,
            "output_tokens": reply.output_tokens,
            "cache_read_input_tokens": reply.cache_read_tokens,
            "cache_creation_input_tokens": reply.cache_write_tokens,
        },
    }


def _messages_events(request, reply, whole):
    start = {**whole, "content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": text} for text, _ in reply.pieces]
        else:
            empty = {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        events = [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield from (events[0], _PAUSE, *events[1:], {"type": "content_block_stop", "index": index})
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": whole["stop_reason"], "stop_sequence": None},
        "usage": {"output_tokens": reply.output_tokens},
    }
    yield {"type": "message_stop"}


def _gemini(request, reply):
    calls = [{"functionCall": {"name": tool.name, "args": tool.arguments}} for tool in reply.tools]
    content = {"role": "model", "parts": ([{"text": reply.text}] if reply.text else []) + calls}
    return {
        "responseId": f"gemini-{next(_ids)}",
        "modelVersion": reply.model or request.model,
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": reply.input_tokens,
            "cachedContentTokenCount": reply.cache_read_tokens,
            "candidatesTokenCount": reply.output_tokens,
            "totalTokenCount": reply.input_tokens + reply.output_tokens,
        },
    }


def _gemini_events(request, reply, whole):
    parts = [{"text": text} for text, _ in reply.pieces]
    *parts, last = parts + whole["candidates"][0]["content"]["parts"][bool(parts) :]
    early = {**whole, "usageMetadata": {"promptTokenCount": reply.input_tokens}}
    chunks = [{**early, "candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
    yield from (*chunks[:1], _PAUSE, *chunks[1:])
    yield {**whole, "candidates": [{"content": {"role": "model", "parts": [last]}, "finishReason": "STOP"}]}


def _converse(request, reply):
    calls = [
        {"toolUse": {"toolUseId": f"tooluse_{next(_ids)}", "name": tool.name, "input": tool.arguments}}
        for tool in reply.tools
    ]
    content = ([{"text": reply.text}] if reply.text else []) + calls
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {
            "inputTokens": reply.input_tokens - reply.cache_read_tokens,
            "cacheReadInputTokens": reply.cache_read_tokens,
            "outputTokens": reply.output_tokens,
            "totalTokens": reply.input_tokens + reply.output_tokens,
        },
        "metrics": {"latencyMs": 1},
    }


def _converse_events(request, reply, whole):
    if reply.stream_error:
        yield {reply.stream_error: {"message": "scripted error"}}
        return
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at, deltas = {"contentBlockIndex": index}, [{"text": text} for text, _ in reply.pieces]
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": {**at, "start": start}}
            deltas = [{"toolUse": {"input": json.dumps(call["input"])}}]
        events = [{"contentBlockDelta": {**at, "delta": delta}} for delta in deltas]
        yield from (events[0], _PAUSE, *events[1:], {"contentBlockStop": at})
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


def _invoke_events(request, reply, whole):
    for event in _messages_events(request, reply, whole):
        yield (
            event
            if event is _PAUSE
            else {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}
        )


_APIS = {
    "gemini": (_gemini, _gemini_events),
    "converse": (_converse, _converse_events),
    "invoke": (_messages, _invoke_events),
    "chat": (_chat, _chat_events),
    "responses": (_responses, _responses_events),
    "embeddings": (_embeddings, None),
    "messages": (_messages, _messages_events),
}


def streamed(api, body, reply):
    """The content type and the bytes of a streamed reply, with no server."""
    request, (whole, events) = Request(api, body, {}, 1), _APIS[api]
    content_type, frame = _AWS_FRAMES if api in ("converse", "invoke") else _SERVER_SENT
    return content_type, b"".join(
        frame(e) for e in events(request, reply, whole(request, reply)) if e is not _PAUSE
    )
