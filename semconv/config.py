"""The config's `emitters` section, which describes libraries that spanbrake has no dialect for."""

from typing import Annotated

from ..regulator.config import Config, Section
from ..regulator.config.values import not_empty
from .dialects import CONVENTIONS, Dialect
from .dialects.dialect import USAGE
from .reader import Reader
from .spans.fields import Fields, Outline

_Key = Annotated[str, not_empty(200)]


class Emitter(Section):
    """A span or log record with the input or the output attribute is a model call of this emitter."""

    name: _Key
    scope: _Key | None = None
    """How its instrumentation scope begins. Without it, any scope will do."""
    input_tokens: _Key | None = None
    output_tokens: _Key | None = None
    cache_read_tokens: _Key | None = None
    cache_write_tokens: _Key | None = None
    reasoning_tokens: _Key | None = None
    input_includes_cache: bool = True
    output_includes_reasoning: bool = True
    model: _Key | None = None
    provider: _Key | None = None
    response_id: _Key | None = None
    cost_usd: _Key | None = None
    """What the call was billed, which is believed over the price list."""

    def check(self) -> None:
        if not (self.input_tokens or self.output_tokens):
            raise ValueError("name the attribute for input_tokens, output_tokens or both")

    def dialect(self) -> Dialect:
        """The same as a dialect. A field that is not mapped is read by the conventions' name."""
        counts = {
            self.input_tokens: "input",
            self.output_tokens: "output",
            self.cache_read_tokens: "cache_read",
            self.cache_write_tokens: "cache_write",
            self.reasoning_tokens: "reasoning",
        }
        return Dialect(
            self.name,
            markers=_keys(self.input_tokens, self.output_tokens),
            only_in_scope=self.scope or "",
            reports_twice=True,
            cache_apart=not self.input_includes_cache,
            reasoning_apart=not self.output_includes_reasoning,
            model=(*_keys(self.model), *CONVENTIONS.model),
            provider=(*_keys(self.provider), *CONVENTIONS.provider),
            response_id=(*_keys(self.response_id), *CONVENTIONS.response_id),
            billed_usd=_keys(self.cost_usd),
            usage=USAGE | {key: field for key, field in counts.items() if key},
            classify=_classify,
        )


def _classify(fields: Fields, _: Outline) -> None:
    fields.kind = "embeddings" if fields.kind == "embeddings" else "chat"


def _keys(*keys: str | None) -> tuple[str, ...]:
    return tuple(filter(None, keys))


def reader_for(config: Config) -> Reader:
    """The reader that a config describes. Raises `ConfigError` for a mistake under `emitters`."""
    dialects = [emitter.dialect() for emitter in config.emitters.read(list[Emitter])]
    return Reader(config.identity.session, config.identity.user, config.attributes, dialects)
