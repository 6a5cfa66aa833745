"""Anthropic's messages."""

from typing import Any, Final

from .bodies import Body, as_list, as_object, objects
from .reply import STREAM_ERROR, ProviderReply
from .request import ProviderRequest

_SERVER_TOOLS: Final = ("web_search", "web_fetch", "code_execution", "advisor", "mcp_toolset", "tool_search")
"""Prefixes of the types of tools that the provider runs. Their results are billed as input."""
TOOL_INSTRUCTION_TOKENS: Final = 800
"""The most that the provider adds to a prompt to explain how tools are used."""
_BUILT_IN_TOOL_TOKENS: Final = 1500


class MessagesReply(ProviderReply):
    """A reply of Anthropic's Messages API."""

    def _read_body(self, body: Body) -> None:
        self.finish_reason = body.get("stop_reason") or ""
        self._add_message(body)

    def _read_event(self, event: Body) -> None:
        delta = as_object(event.get("delta"))
        match event.get("type"):
            case "message_start":
                self._early_usage = event["message"].get("usage")
                self.body = event["message"] | {"usage": None, "content": []}
            case "content_block_start":
                block = event["content_block"]
                self.body.setdefault("content", []).append(block)
                self._add_text(block.get("text"))
                if block.get("type") == "tool_use":
                    self._add_call(event.get("index"), block.get("name"), block.get("id"))
            case "content_block_delta":
                self._add_text(delta.get("text"))
                self._add_unseen(delta.get("thinking"))
                self._add_arguments(event.get("index"), delta.get("partial_json"))
            case "message_delta":
                self.finish_reason = delta.get("stop_reason") or ""
                later = {name: value for name, value in event["usage"].items() if value is not None}
                self.body["usage"] = as_object(self.body.get("usage") or self._early_usage) | later
                # Some callers read no further than this.
                self.ended = bool(self.finish_reason)
            case "message_stop":
                self.ended = True
            case "error":
                self.error = STREAM_ERROR
            case _:
                pass


class MessagesRequest(ProviderRequest):
    """A request to Anthropic's Messages API, whichever cloud serves it."""

    provider = "anthropic"
    reply_type = MessagesReply
    input_fields = ("tools", "output_config")
    previous_reply_field = "thread.previous_message_id"
    editable = True

    @property
    def service_tier(self) -> str:
        return "fast" if self.body.get("speed") == "fast" else ""

    def _tool_types(self) -> list[str]:
        return [str(tool.get("type") or "custom") for tool in objects(self.body.get("tools"))]

    def _added_tokens(self) -> int:
        types = self._tool_types()
        built_in = len(types) - types.count("custom")
        return TOOL_INSTRUCTION_TOKENS + built_in * _BUILT_IN_TOOL_TOKENS if types else 0

    def _has_unknown_input(self) -> bool:
        hosted = any(kind.startswith(_SERVER_TOOLS) for kind in self._tool_types())
        return hosted or bool(self.body.get("mcp_servers"))

    def _with_advice(self, message: Body, text: str) -> list[Body]:
        return [message | {"content": [*_blocks(message), {"type": "text", "text": text}]}]

    def _takes_cache_marks(self) -> bool:
        return True

    def _with_cache_mark(self, message: Body) -> Body:
        """Every cloud takes a mark on a block, and not all take the request's own `cache_control`."""
        *earlier, last = _blocks(message) or [None]
        if not as_object(last) or as_object(last).get("text") == "":
            return message
        return message | {"content": [*earlier, as_object(last) | {"cache_control": {"type": "ephemeral"}}]}


def _blocks(message: Body) -> list[Any]:
    said = message.get("content")
    return [{"type": "text", "text": said}] if isinstance(said, str) else as_list(said)
