"""OpenAI's chat completions, Responses, embeddings and images, which many other servers copy."""

from operator import itemgetter
from typing import Any, Final

from .bodies import Body, as_list, as_object, get, objects
from .refused_settings import is_openai_reasoning_model
from .reply import STREAM_ERROR, ProviderReply
from .request import ProviderRequest

_HOSTED_TOOLS: Final = ("web_search", "file_search", "mcp", "code_interpreter", "image_generation")
"""Prefixes of the types of tools that the provider runs. Their results are billed as input."""
_IMAGE_OUTPUT_TOKENS: Final = 6240
_has_value: Final = itemgetter(1)


class ChatReply(ProviderReply):
    """A chunk of a stream is shaped like the whole, with a `delta` in place of the `message`."""

    def _read_event(self, event: Body) -> None:
        self.body.update(filter(_has_value, event.items()))
        if event.get("error"):
            self.error = STREAM_ERROR
        for choice in objects(event.get("choices")):
            said = as_object(choice.get("delta") or choice.get("message"))
            self._add_unseen(said.get("reasoning_content"))
            if choice.get("index"):
                self._add_unseen(said.get("content"))
                continue
            self.finish_reason = choice.get("finish_reason") or self.finish_reason
            if logprobs := choice.get("logprobs"):
                self._add_logprobs(as_object(logprobs).get("content"))
            if "delta" in choice:
                self._read_delta(said)
            else:
                self._add_message(said)

    def _read_delta(self, delta: Body) -> None:
        self._add_text(delta.get("content") or delta.get("refusal"))
        for place, call in enumerate(objects(delta.get("tool_calls"))):
            index, function = call.get("index", place), as_object(call.get("function") or call.get("custom"))
            self._add_call(index, function.get("name"), call.get("id"))
            self._add_arguments(index, function.get("arguments") or function.get("input"))


class ChatRequest(ProviderRequest):
    """A request for a chat completion."""

    provider = "openai"
    reply_type = ChatReply
    input_fields = ("tools", "functions", "response_format", "prediction")
    limit_fields = ("max_completion_tokens", "max_tokens")
    editable = True
    hides_usage = False
    """We asked for the stream's usage and the caller did not."""

    def ask_for_usage(self) -> None:
        if self.streams and not self.sealed and not get(self.body, "stream_options.include_usage"):
            self._set("stream_options.include_usage", True)
            self.hides_usage = True

    def withdraw_usage(self, complaint: bytes) -> bool:
        if not (self.hides_usage and (b"stream_options" in complaint or b"include_usage" in complaint)):
            return False
        self._set("stream_options.include_usage", None)
        self.hides_usage = False
        return True

    def _has_unknown_input(self) -> bool:
        return self.body.get("web_search_options") is not None

    def _fit_settings(self) -> None:
        super()._fit_settings()
        if is_openai_reasoning_model(self.model) and (limit := self.body.get("max_tokens")):
            self._set("max_tokens", None)
            self._set("max_completion_tokens", limit)


class ResponsesReply(ProviderReply):
    """A reply of the Responses API. The last event of a stream holds all of it."""

    def _read_body(self, body: Body) -> None:
        status = body.get("status")
        if status in ("queued", "in_progress"):
            return
        self.finish_reason = get(body, "incomplete_details.reason") or status or ""
        if status == "failed":
            self.error = STREAM_ERROR
        self._add_message(as_list(body.get("output")))
        for item in objects(body.get("output")):
            for part in objects(item.get("content")):
                self._add_logprobs(part.get("logprobs"))

    def _read_event(self, event: Body) -> None:
        kind = event.get("type")
        if kind in ("response.completed", "response.incomplete", "response.failed"):
            self._unseen.clear()
            self.read_body(as_object(event["response"]))
        elif kind == "error":
            self.error = STREAM_ERROR
        else:
            self.body = as_object(event.get("response")) or self.body
            self._add_unseen(event.get("delta"))


class ResponsesRequest(ProviderRequest):
    """A request to the Responses API."""

    provider = "openai"
    reply_type = ResponsesReply
    messages_field = "input"
    instructions_field = "instructions"
    input_fields = ("tools", "text", "prompt")
    limit_fields = ("max_output_tokens",)
    least_limit = 16
    previous_reply_field = "previous_response_id"
    stored_input_fields = ("conversation",)
    editable = True

    def _messages(self) -> list[Any]:
        given = self.body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else as_list(given)

    def _has_unknown_input(self) -> bool:
        hosted = any(
            str(tool.get("type")).startswith(_HOSTED_TOOLS) for tool in objects(self.body.get("tools"))
        )
        return hosted or bool(self.body.get("prompt")) or super()._has_unknown_input()

    def _fit_settings(self) -> None:
        super()._fit_settings()
        included = as_list(self.body.get("include"))
        if "reasoning.encrypted_content" in included and not is_openai_reasoning_model(self.model):
            self._set("include", [name for name in included if name != "reasoning.encrypted_content"] or None)


class EmbeddingsRequest(ProviderRequest):
    """A request for embeddings."""

    provider = "openai"
    operation = "embeddings"
    limit_fields = ()


class DecisionsRequest(ProviderRequest):
    """Questions about an input, whose answers are choices and scores."""

    provider = "openai"
    input_fields = ("input", "questions")


class ImagesRequest(ProviderRequest):
    """Generating or editing images. No setting limits the output, but an image has only so many tokens."""

    provider = "openai"
    limit_fields = ()

    def _limit(self) -> int:
        return _IMAGE_OUTPUT_TOKENS

    def _has_unknown_input(self) -> bool:
        return True
