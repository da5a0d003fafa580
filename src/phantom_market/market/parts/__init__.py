"""Holds the built-in parts and demand curves. A market has a part only if it sets one of its fields.

Flags are checked without importing JAX, so these modules get their array functions from `core.arrays.namespace`.
"""

from __future__ import annotations

from phantom_market.common.named import sole_instance
from phantom_market.market.parts.agents import Stealth, Waves
from phantom_market.market.parts.base import Part
from phantom_market.market.parts.bookkeeping import Recording, StartPrice
from phantom_market.market.parts.competitor import Competitor
from phantom_market.market.parts.curves import DEFAULT_CURVE as DEFAULT_CURVE
from phantom_market.market.parts.drift import CostJumps, ValuationDrift
from phantom_market.market.parts.elastic import Elastic
from phantom_market.market.parts.memory import RememberedPrice
from phantom_market.market.parts.price_point import PricePoint
from phantom_market.market.parts.stock import Stock
from phantom_market.market.parts.substitution import Substitution
from phantom_market.market.parts.traffic import CountedTraffic, Outages, Seasons, Shocks, Spikes
from phantom_market.market.parts.watchers import Watchers

_WIDE = (
    *(Elastic, Substitution, CountedTraffic, Seasons, Shocks, ValuationDrift, CostJumps),
    *(Waves, Stealth, StartPrice, Recording),
)
# Users' parts may have had these fields first, so each of these gives way to a part that shares a name with it.
GIVE_WAY: tuple[Part, ...] = tuple(
    map(sole_instance, (Spikes, Outages, PricePoint, Stock, Competitor, RememberedPrice, Watchers))
)
# In the order in which they apply.
BUILT_IN: list[Part] = [*map(sole_instance, _WIDE), *GIVE_WAY]
