"""Which API a URL belongs to. A new API is one file beside this one, and one line here."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Final
from urllib.parse import quote, unquote

from .anthropic import MessagesRequest
from .bedrock import ConverseRequest, invoke_request
from .bodies import Body
from .gemini import GeminiEmbeddingsRequest, GeminiRequest
from .openai import ChatRequest, DecisionsRequest, EmbeddingsRequest, ImagesRequest, ResponsesRequest
from .request import ProviderRequest

_MakeRequest = Callable[..., ProviderRequest]

_ROUTES: Final[tuple[tuple[str, _MakeRequest], ...]] = (
    (r"/chat/completions$", ChatRequest),
    (r"/responses$", ResponsesRequest),
    (r"/embeddings$", EmbeddingsRequest),
    (r"/v1/decisions$", DecisionsRequest),
    (r"/images/(generations|edits)$", ImagesRequest),
    (r"/v1/messages$", MessagesRequest),
    (r"/(?P<model>[^/]+):(g|(?P<stream>streamG))enerateContent$", GeminiRequest),
    (r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$", GeminiEmbeddingsRequest),
    (r"/models/(?P<model>[^/]*embedding[^/]*):predict$", GeminiEmbeddingsRequest),
    (r"/anthropic/models/(?P<model>claude[^/]+):(r|(?P<stream>streamR))awPredict$", MessagesRequest),
    (r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$", ConverseRequest),
    (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$", invoke_request),
    (r"/api/(chat|generate|embed)$", partial(ProviderRequest, provider="ollama")),
    (r"/(completions|responses/compact|v[12]/chat|v[12]/embed)$", ProviderRequest),
)
_UNREAD_APIS: Final = (
    (r"/audio/(speech|transcriptions|translations)$", "an audio API"),
    (r"/batches$|/batchPredictionJobs$|:(batchGenerate|asyncBatchEmbed)Content$", "a batch API"),
    (r"/videos(/edits|/extensions|/[^/]+/remix)?$|:predictLongRunning$", "a video API"),
    (r"/images/variations$", "OpenAI's image variations"),
    (r"/threads(/[^/]+)?/runs$", "OpenAI's assistants"),
    (r"/(agents|v1)/sessions(/[^/]+/events)?$|/v1/deployments/[^/]+/run$", "a managed agent"),
    (r"/(realtime|live)/(calls|sessions|client_secrets)$", "a realtime API"),
    (r"/v1(alpha|beta)?\d*(/projects/.+)?/(interactions|decisions)$", "Gemini's interactions"),
    (r":(p|rawP|streamRawP)redict$", "Google's predict API"),
    (r"/async-invoke$|/invoke-with-bidirectional-stream$", "Bedrock's asynchronous or two-way API"),
    (r"/evals/[^/]+/runs$|/fine_tuning/jobs$|/tuningJobs$", "an evaluation or tuning API"),
    (r"/(rerank|ocr)$", "a reranking or OCR API"),
    (r"/(language|embedding|image|video|speech|transcription|reranking)-model$", "Vercel's gateway"),
)
"""The APIs that cost money, but whose requests no class here can read."""
_AZURE_HOST: Final = re.compile(r"\.(?:openai|cognitiveservices|ai)\.azure\.")
_AZURE_DEPLOYMENT: Final = re.compile(r"/deployments/(?P<model>[^/]+)")


@lru_cache(maxsize=256)
def _route(path: str) -> tuple[re.Match[str], _MakeRequest] | None:
    return next(((found, read) for pattern, read in _ROUTES if (found := re.search(pattern, path))), None)


def is_model_call(path: str) -> bool:
    """Whether a POST to this URL path makes a model work."""
    return _route(path) is not None


@lru_cache(maxsize=256)
def unread_api(path: str) -> str:
    """The name of the API if a POST to this path costs money that cannot be read from it. Otherwise ""."""
    names = (name for pattern, name in _UNREAD_APIS if re.search(pattern, path))
    return "" if is_model_call(path) else next(names, "")


def read_request(path: str, body: Body, *, host: str = "", sealed: bool = False) -> ProviderRequest | None:
    """The model call that a POST of `body` to this URL path makes, or None if it makes none."""
    if (route := _route(path)) is None:
        return None
    named = route[0].groupdict()
    # On Azure the deployment in the URL picks the model, so a body need not name one.
    deployment = None if body.get("model") else _AZURE_DEPLOYMENT.search(path)
    model = unquote(deployment["model"] if deployment else named.get("model") or "")
    request = route[1](body, host=host, model=model, stream=bool(named.get("stream")), sealed=sealed)
    request.is_on_azure = "/openai/deployments/" in path or _AZURE_HOST.search(host) is not None
    return request


def path_for_model(path: str, model: str) -> str:
    """The URL path of the same call to another model."""
    route = _route(path)
    found = route[0] if route and "model" in route[0].groupdict() else _AZURE_DEPLOYMENT.search(path)
    return (
        f"{path[: found.start('model')]}{quote(model, safe='')}{path[found.end('model') :]}"
        if found
        else path
    )
