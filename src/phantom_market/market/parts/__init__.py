"""The built-in parts and demand curves. A market has a part only if it sets one of its fields.

To add a part, subclass `base.BuiltIn` in a file here, and list it in `BUILT_IN`. Its fields are then flags, columns and
attributes of a `Market`. Flags are checked without importing JAX, so take array functions from
`common.arrays.namespace`.
"""

from __future__ import annotations

import functools

from phantom_market.common.named import sole_instance
from phantom_market.market.parts.agents import Stealth, Waves
from phantom_market.market.parts.base import Curve, Part, Parts
from phantom_market.market.parts.bookkeeping import Recording, StartPrice
from phantom_market.market.parts.competitor import Competitor
from phantom_market.market.parts.drift import CostJumps, ValuationDrift
from phantom_market.market.parts.elastic import Elastic
from phantom_market.market.parts.logit import Logit
from phantom_market.market.parts.memory import RememberedPrice
from phantom_market.market.parts.money import MovingCosts, MovingMoney, MovingValuations
from phantom_market.market.parts.price_point import PricePoint
from phantom_market.market.parts.quotes import Delegation, SessionQuotes
from phantom_market.market.parts.sellers import Sellers
from phantom_market.market.parts.stock import Stock
from phantom_market.market.parts.substitution import Substitution
from phantom_market.market.parts.traffic import CountedTraffic, Outages, Seasons, Shocks, Spikes
from phantom_market.market.parts.watchers import Watchers

# In the order in which they apply.
_KINDS = (
    Elastic,
    Logit,
    Substitution,
    CountedTraffic,
    Seasons,
    Shocks,
    ValuationDrift,
    CostJumps,
    Waves,
    Stealth,
    StartPrice,
    Recording,
    Spikes,
    Outages,
    PricePoint,
    MovingMoney,
    MovingCosts,
    MovingValuations,
    Stock,
    Competitor,
    RememberedPrice,
    Watchers,
    Delegation,
    SessionQuotes,
    Sellers,
)
BUILT_IN: Parts = tuple(map(sole_instance, _KINDS))


def names_of(part: Part) -> list[tuple[str, str]]:
    """The names that no other part of the same market may have, each after its kind, as in `("field", "stock")`."""
    names = [("field", name) for name in part.fields] + [("metric", name) for name in part.metric_names]
    return [*names, ("curve", part.name)] if isinstance(part, Curve) else names


@functools.cache
def built_in_beside(own: Parts) -> Parts:
    """The built-in parts that a market with a user's `own` parts can have.

    A user's field, metric or curve keeps its name, and a built-in part that has the same name is left out. A new
    built-in part therefore breaks no part that a user has already written.
    """
    taken = {name for part in own for name in names_of(part)}
    return tuple(part for part in BUILT_IN if taken.isdisjoint(names_of(part)))
