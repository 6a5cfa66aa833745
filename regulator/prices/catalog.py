"""Finding a model in the list of genai-prices."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from genai_prices import types
from genai_prices.data_snapshot import find_provider_by_id

from .names import BEDROCK_PREFIX, routes, spellings

_CLOUDS = {"azure": "azure", "az": "azure", "gcp": "google"}
_API_PATHS = ("/", "/serving-endpoints/", "/client/v4/accounts/any/ai/")
"""The list knows providers by URL, and Databricks and Cloudflare only with a path."""
_SAME_MODEL = re.compile(
    r"\d{3,}|(?:[-@:](?:\d{2,}k?|v[\d.]+|latest|default|preview|exp|experimental|beta|thinking|instruct"
    r"|customtools)|:\d|\[1m\])*"
)
"""What may follow a listed name without making it another model's."""


class Listing(NamedTuple):
    """A model's entry in the price list."""

    provider: str
    model: types.ModelInfo
    resold: bool
    """The entry is the maker's, standing in for a provider that has none of its own."""


class Catalog:
    """The providers and models of one price list."""

    def __init__(self, providers: Sequence[types.Provider]) -> None:
        self._providers = list(providers)
        self._by_id = {_letters(provider.id): provider for provider in providers}

    def provider_id(self, name: str) -> str:
        """The list's own name for a provider, or `name` if it has none."""
        return provider.id if (provider := self._provider(name)) else name

    def provider_at(self, host: str) -> str:
        """The provider whose API is served at this host name, or ""."""
        urls = [f"https://{host}{path}" for path in _API_PATHS] if host else []
        return next(
            (each.id for each in self._providers for url in urls if re.match(each.api_pattern, url)), ""
        )

    def find(self, name: str, provider: str) -> Listing | None:
        """The price where the model was served, else its maker's. Both names are in lower case."""
        for seller, form in dict.fromkeys(self._candidates(name, provider)):
            for lister in (seller, *(self._by_id[_letters(seller)].fallback_model_providers or ())):
                listed = self._by_id.get(_letters(lister))
                for model in listed.models if listed else ():
                    if model.match.is_match(form) and (
                        form == model.id.lower() or _means_model(model.match, form)
                    ):
                        return Listing(seller, model, lister != seller)
        return None

    def _candidates(self, name: str, provider: str) -> Iterator[tuple[str, str]]:
        """Each provider and spelling under which the model may be listed, the most specific first."""
        sellers: list[types.Provider] = []
        steps = routes(name)
        for route, rest in steps:
            if seller := self._provider(route or provider):
                sellers.insert(0, seller)
            yield from ((seller.id, rest) for seller in (*sellers, *self._makers(rest)))
        forms = spellings(steps[-1][1])
        if BEDROCK_PREFIX.match(forms[0]) and (bedrock := self._provider("aws")):
            sellers.insert(0, bedrock)
        for form in forms:
            yield from ((seller.id, form) for seller in sellers)
        for form in forms:
            yield from ((maker.id, form) for maker in self._makers(form))
        # OpenAI's entry does not claim its names of other shapes, such as `text-embedding-3-small`.
        if not sellers and "openai" in self._by_id:
            yield from (("openai", form) for form in forms)

    def _makers(self, name: str) -> list[types.Provider]:
        # Some makers claim any name that holds theirs, but behind a route it may be served by another.
        if "/" in name and not name.startswith(("@", "accounts/")):
            return []
        return [each for each in self._providers if each.model_match and each.model_match.is_match(name)]

    def _provider(self, name: str) -> types.Provider | None:
        """In `x_ai`, `openai.chat`, `azure.ai.openai` or `AzureOpenAI`, the first word decides."""
        word = re.split(r"[.:]|(?<=^azure)", name, maxsplit=1)[0]
        letters = _letters(_CLOUDS.get(word, word))
        return (
            self._by_id.get(letters)
            or self._by_id.get(letters.removesuffix("ai"))
            or find_provider_by_id(self._providers, word)
            or find_provider_by_id(self._providers, name)
        )


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name)


def _means_model(clause: types.MatchLogic, name: str) -> bool:
    """Whether a matching clause means this very model: `deepseek-r1` also matches its small distillations."""
    match clause:
        case types.ClauseOr(clauses):
            return any(each.is_match(name) and _means_model(each, name) for each in clauses)
        case types.ClauseAnd(clauses):
            return all(_means_model(each, name) for each in clauses)
        case types.ClauseStartsWith(part) | types.ClauseEndsWith(part) | types.ClauseContains(part):
            before, part, after = name.partition(part.lower())
            open_ended = part.startswith("ft:") or part.endswith(tuple("-@:."))
            whole = not before or before.endswith(tuple("./")) or part.startswith("/")
            return whole and (open_ended or _SAME_MODEL.fullmatch(after) is not None)
        case _:
            return True
