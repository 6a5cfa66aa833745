"""What the price list leaves out about where a model runs: regional surcharges, and local models."""

import re
from decimal import Decimal
from typing import Final, NamedTuple

from .names import routes

NO_SURCHARGE: Final = Decimal(1)
_TENTH_MORE: Final = Decimal("1.1")


class _Endpoint(NamedTuple):
    host: str
    """A pattern for the whole host name."""
    provider: str
    factor: Decimal
    models: str = ""
    """A pattern for the start of the listed names whose token rates are multiplied by `factor`."""


_ENDPOINTS: Final = (
    # OpenAI's data residency costs more for models released from 2026-03-05, of which GPT-5.4 was the first.
    _Endpoint(r"[a-z]{2}\.api\.openai\.com", "openai", _TENTH_MORE, r"gpt-(5\.([4-9]|\d\d)|[6-9])"),
    # On Vertex AI, Claude from 4.5 costs more anywhere but on the global endpoint.
    _Endpoint(
        r"(?!global-)[a-z0-9-]+-aiplatform\.googleapis\.com|aiplatform\.[a-z]+\.rep\.googleapis\.com",
        "google",
        _TENTH_MORE,
        r"claude-(?!\d|v1|[a-z]+-4-[01]$)",
    ),
    _Endpoint(r"api\.(eu|us)\.mistral\.ai", "mistral", _TENTH_MORE),
    _Endpoint(r"(us|ca)-api\.together\.ai", "together", Decimal("1.25")),
    _Endpoint(r"api\.together\.ai", "together", NO_SURCHARGE),
)


def host_name(host: str) -> str:
    """The bare name in a `server.address`, which some libraries write with a scheme, port or path."""
    return re.split(r"[:/]", host.rpartition("://")[2], maxsplit=1)[0].rstrip(".")


def regional_provider(host: str) -> str:
    """The provider behind a host name that the price list does not know, or ""."""
    return next((each.provider for each in _ENDPOINTS if re.fullmatch(each.host, host)), "")


def surcharge(provider: str, model: str, host: str, region: str) -> Decimal:
    """What a listed model's token rates are multiplied by at this host, or in this region."""
    for each in _ENDPOINTS:
        if each.provider == provider and re.fullmatch(each.host, host) and re.match(each.models, model):
            return each.factor
    # Anthropic's `inference_geo`. Bedrock's regional prices are in the list, under names of their own.
    return _TENTH_MORE if region == "us" and model.startswith("claude-") else NO_SURCHARGE


def is_local(model: str, provider: str, host: str) -> bool:
    """Whether Ollama runs the model on the user's own machines. It also relays to paid cloud models."""
    names = (provider, *(route for route, _ in routes(model)))
    in_cloud = model.endswith((":cloud", "-cloud")) or host.endswith("ollama.com")
    return not in_cloud and any("ollama" in name for name in names)
