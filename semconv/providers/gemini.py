"""Google's `generateContent`, on the Gemini API and on Vertex AI."""

from typing import Any, Final

from .bodies import Body, as_object, get, objects
from .reply import STREAM_ERROR, ProviderReply
from .request import ProviderRequest

_OWN_TOOLS: Final = frozenset({"functionDeclarations", "function_declarations"})


class GeminiReply(ProviderReply):
    """Each chunk of a stream is shaped like the whole, and holds whole parts."""

    def _read_event(self, event: Body) -> None:
        if event.get("error"):
            self.error = STREAM_ERROR
        for candidate in objects(event.get("candidates")):
            if not candidate.get("index"):
                self.finish_reason = candidate.get("finishReason") or self.finish_reason
                self._add_message(as_object(candidate.get("content")))
        self.body = self.body | event
        # A chunk's figures are those so far, and the first may count the prompt alone.
        if not (self.finish_reason or self.ended):
            self._early_usage = self.body.pop("usageMetadata", self._early_usage)


class GeminiRequest(ProviderRequest):
    """A request to `generateContent`."""

    provider = "google"
    reply_type = GeminiReply
    messages_field = "contents"
    input_fields = ("tools", "generationConfig")
    limit_fields = ("generationConfig.maxOutputTokens", "generationConfig.max_output_tokens")
    choices_field = "generationConfig.candidateCount"
    tier_field = "serviceTier"
    editable = True

    def _instructions(self) -> Any:
        return get(self.body, "systemInstruction.parts") or get(self.body, "system_instruction.parts")

    def _has_unknown_input(self) -> bool:
        hosted = any(not _OWN_TOOLS.issuperset(tool) for tool in objects(self.body.get("tools")))
        return hosted or bool(self.body.get("cachedContent"))

    def _with_advice(self, message: Body, text: str) -> list[Body]:
        return [message, {"role": "user", "parts": [{"text": text}]}]


class GeminiEmbeddingsReply(ProviderReply):
    """Vertex AI's `predict` gives the tokens of each text, and no total."""

    def _read_body(self, body: Body) -> None:
        if predictions := objects(body.get("predictions")):
            tokens = sum(get(each, "embeddings.statistics.token_count") for each in predictions)
            self.body = {"usage": {"input_tokens": tokens}}


class GeminiEmbeddingsRequest(ProviderRequest):
    """A request to `embedContent`, its batch form, or Vertex AI's `predict`."""

    provider = "google"
    reply_type = GeminiEmbeddingsReply
    operation = "embeddings"
    input_fields = ("content", "requests", "instances")
    limit_fields = ()
