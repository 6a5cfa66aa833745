"""What replies have shown of a name that stands for another model, such as an Azure deployment's."""

from collections.abc import Iterator
from typing import Final

from msgspec.structs import replace

from ..events import Cost, Usage
from ..prices import Prices
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table
from ..stores.transaction import Transaction
from .reservations import Reservation

_PRICE_KEPT_SECONDS: Final = 400 * 86400
_SAMPLE: Final = Usage(1000, 1000)
"""A call by which to compare two models' prices."""
_NO_PRICED_MODEL: Final = "?"
"""In `PRICED_AS`, for a deployment that has answered, but never as a model that has a price."""


def _place_latest(model: str, lifetimes: Lifetimes) -> Placement:
    return (lifetimes.sessions, None, 0) if model else NOT_STORED


def _place_priced(model: str, _: Lifetimes) -> Placement:
    return (_PRICE_KEPT_SECONDS, None, 0) if model else NOT_STORED


SERVED_AS = Table("m", str, lambda _: "", _place_latest, capacity=MIB)
"""The model that last answered for a name. A check looks at its account, since the charge will go there."""
PRICED_AS = Table("mp", str, lambda _: "", _place_priced, capacity=MIB)
"""For a deployment that has no price, the most expensive model that has answered for it."""


def name_at_host(name: str, host: str) -> str:
    """A key of `PRICED_AS`. Two hosts may give one name to different models."""
    return f"{host} {name}"


def changes(
    tx: Transaction, prices: Prices, by_model: bool, held: Reservation, cost: Cost
) -> Iterator[tuple[Table[str], str, str]]:
    """The records that a settlement outdates, with their new values. `by_model` is for budgets per model."""
    if not cost.metered:
        return
    served = cost.model or held.model
    if by_model:
        latest = served if prices.canonical(served) != prices.canonical(held.model) else ""
        if tx[SERVED_AS][held.model] != latest:
            yield SERVED_AS, held.model, latest
    if not _needs_price(prices, held):
        return

    def price(model: str) -> int:
        """A model with no price counts at the assumed one, as that is what budgets are charged for it."""
        return prices.worst_case(_call(model, held), _SAMPLE, held.time)

    known = tx[PRICED_AS][key := name_at_host(held.model, held.host)]
    if known and known != _NO_PRICED_MODEL:
        if price(served) > price(known):
            yield PRICED_AS, key, served
    elif prices.has_price(_call(served, held), held.time):
        yield PRICED_AS, key, served
    elif not known:
        yield PRICED_AS, key, _NO_PRICED_MODEL


def model_to_price(name: str, known: str) -> str:
    """The model that a deployment is priced as, given its record in `PRICED_AS`."""
    return name if known in ("", _NO_PRICED_MODEL) else known


def with_known_model(tx: Transaction, prices: Prices, held: Reservation, cost: Cost) -> Cost:
    """The cost, with the model that its reservation was priced by if no usage and no other model came."""
    if cost.metered or cost.model not in ("", held.model) or not _needs_price(prices, held):
        return cost
    return replace(cost, model=model_to_price(held.model, tx[PRICED_AS][name_at_host(held.model, held.host)]))


def _needs_price(prices: Prices, held: Reservation) -> bool:
    """Any other name may be a router's, whose next answer can come from a more expensive model."""
    return held.deployment and not prices.has_price(_call(held.model, held), held.time)


def _call(model: str, held: Reservation) -> Cost:
    return Cost(model, None, held.provider, host=held.host)
