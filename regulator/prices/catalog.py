"""Finding a model in the list of genai-prices."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from genai_prices import types
from genai_prices.data_snapshot import find_provider_by_id

from .names import BEDROCK_PREFIX, routes, spellings

_CLOUDS = {"azure": "azure", "az": "azure", "gcp": "google"}
_SAME_MODEL = re.compile(
    r"\d{3,}|(?:[-@:](?:\d{2,}k?|v[\d.]+|latest|default|preview|exp|experimental|beta|thinking|instruct"
    r"|customtools)|:\d|\[1m\])*"
)
"""What may follow a listed name without making it another model's."""


class Listing(NamedTuple):
    provider: str
    model: types.ModelInfo
    resold: bool
    """The entry is the maker's, standing in for a provider that has none of its own."""


class Catalog:
    def __init__(self, providers: Sequence[types.Provider]) -> None:
        self._providers = list(providers)
        self._by_id = {_letters(provider.id): provider for provider in providers}

    def provider_id(self, name: str) -> str:
        return provider.id if (provider := self._provider(name)) else name

    def find(self, name: str, provider: str) -> Listing | None:
        """The price where the model was served, else its maker's. Both names are in lower case."""
        for host, form in dict.fromkeys(self._places(name, provider)):
            for seller in (host, *(self._by_id[_letters(host)].fallback_model_providers or ())):
                listed = self._by_id.get(_letters(seller))
                for model in listed.models if listed else ():
                    if model.match.is_match(form) and (form == model.id.lower() or _names(model.match, form)):
                        return Listing(host, model, seller != host)
        return None

    def _places(self, name: str, provider: str) -> Iterator[tuple[str, str]]:
        hosts: list[types.Provider] = []
        steps = routes(name)
        for route, rest in steps:
            if host := self._provider(route or provider):
                hosts.insert(0, host)
            yield from ((host.id, rest) for host in (*hosts, *self._makers(rest)))
        forms = spellings(steps[-1][1])
        if BEDROCK_PREFIX.match(forms[0]) and (bedrock := self._provider("aws")):
            hosts.insert(0, bedrock)
        for form in forms:
            yield from ((host.id, form) for host in hosts)
        for form in forms:
            yield from ((maker.id, form) for maker in self._makers(form))
        # OpenAI's entry does not claim its names of other shapes, such as `text-embedding-3-small`.
        if not hosts and "openai" in self._by_id:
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


def _names(clause: types.MatchLogic, name: str) -> bool:
    """Whether a matching clause means this very model: `deepseek-r1` also matches its small distillations."""
    match clause:
        case types.ClauseOr(clauses):
            return any(each.is_match(name) and _names(each, name) for each in clauses)
        case types.ClauseAnd(clauses):
            return all(_names(each, name) for each in clauses)
        case types.ClauseStartsWith(part) | types.ClauseEndsWith(part) | types.ClauseContains(part):
            before, part, after = name.partition(part.lower())
            open_ended = part.startswith("ft:") or part.endswith(tuple("-@:."))
            whole = not before or before.endswith(tuple("./")) or part.startswith("/")
            return whole and (open_ended or _SAME_MODEL.fullmatch(after) is not None)
        case _:
            return True
