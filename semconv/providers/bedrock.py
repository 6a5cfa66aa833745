"""Amazon Bedrock's Converse, and its InvokeModel, whose body is in the model maker's own shape."""

from typing import Any, Final

from .anthropic import TOOL_INSTRUCTION_TOKENS, MessagesRequest
from .bodies import Body, as_list, as_object, get, objects
from .openai import ChatRequest
from .refused_settings import fitted_to
from .reply import STREAM_ERROR, ProviderReply
from .request import ProviderRequest

PROVIDER: Final = "aws.bedrock"
_MAKERS_FIELDS: Final = "additionalModelRequestFields"


class ConverseReply(ProviderReply):
    """An event is an object whose one key is its type."""

    def _read_body(self, body: Body) -> None:
        self.finish_reason = body.get("stopReason") or ""
        self._add_message(body["output"]["message"])

    def _read_event(self, event: Body) -> None:
        ((kind, fields),) = event.items()
        index = fields.get("contentBlockIndex")
        if kind == "contentBlockStart" and (call := get(fields, "start.toolUse")):
            self._add_call(index, call.get("name"), call.get("toolUseId"))
        elif kind == "contentBlockDelta":
            self._add_text(get(fields, "delta.text"))
            self._add_unseen(get(fields, "delta.reasoningContent.text"))
            self._add_arguments(index, get(fields, "delta.toolUse.input"))
        elif kind == "messageStop":
            self.finish_reason = fields.get("stopReason") or ""
        elif kind == "metadata":
            self.body, self.ended = fields, True
        elif kind.endswith("Exception"):
            self.error = STREAM_ERROR


class ConverseRequest(ProviderRequest):
    """A request to Converse, as JSON or as the arguments that boto3 takes."""

    provider = PROVIDER
    reply_type = ConverseReply
    model_field = "modelId"
    input_fields = ("toolConfig", "outputConfig", "promptVariables")
    limit_fields = ("inferenceConfig.maxTokens", "inferenceConfig.max_new_tokens")
    tier_field = "serviceTier.type"
    thinking_field = f"{_MAKERS_FIELDS}.thinking"
    editable = True

    def _added_tokens(self) -> int:
        return TOOL_INSTRUCTION_TOKENS if self.body.get("toolConfig") else 0

    def _has_unknown_input(self) -> bool:
        hosted = any("systemTool" in tool for tool in objects(get(self.body, "toolConfig.tools")))
        return hosted or ":prompt/" in self.model

    def _with_advice(self, message: Body, text: str) -> list[Body]:
        return [message | {"content": [*as_list(message.get("content")), {"text": text}]}]

    def has_tools(self) -> bool:
        return bool(self.body.get("toolConfig"))

    def _takes_cache_marks(self) -> bool:
        return "claude" in self.model

    def _with_cache_mark(self, message: Body) -> Body:
        return message | {"content": [*as_list(message.get("content")), {"cachePoint": {"type": "default"}}]}

    def _fit_settings(self) -> None:
        super()._fit_settings()
        self._set(_MAKERS_FIELDS, fitted_to(self.model, as_object(self.body.get(_MAKERS_FIELDS))) or None)


class _InvokedEmbeddings(ProviderRequest):
    operation = "embeddings"
    limit_fields = ()


def invoke_request(body: Body, *, model: str, **where: Any) -> ProviderRequest:
    """A request to InvokeModel. `where` is the rest of what a `ProviderRequest` takes."""
    if "anthropic_version" in body:
        kind = MessagesRequest
    elif "messages" in body:
        kind = ConverseRequest if "nova" in model else ChatRequest
    else:
        kind = _InvokedEmbeddings if "embed" in model else ProviderRequest
    return kind(body, model=model, provider=PROVIDER, **where)
