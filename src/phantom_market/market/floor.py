"""The margin floor ends an episode in which the mean markup stays below it.

The oracle's prices must respect the floor too.
"""

from __future__ import annotations

from phantom_market.common.arrays import Array, namespace
from phantom_market.market.params import Market
from phantom_market.shop.settings import Settings

NO_FLOOR = -1.0
# So that rounding cannot take a policy that walks to the oracle's prices below the floor.
_CLEARANCE = 1e-4


def mean_markup(market: Market, prices: Array) -> Array:
    """For markets and prices with any leading axes. A product that costs nothing clears any floor."""
    return ((prices - market.unit_cost) / namespace(prices, market.unit_cost).maximum(market.unit_cost, 1e-12)).mean(-1)


def binding_floor(settings: Settings) -> float:
    """The floor, unless an episode is too short for it to cost a step."""
    can_end_early = settings.margin_floor_patience < settings.episode_length
    return max(settings.margin_floor, NO_FLOOR) if can_end_early else NO_FLOOR


def can_be_lifted(floor: float, market: Market, prices: Array) -> Array:
    """Whether `prices` are below the floor, in a market whose bounds admit others."""
    return (mean_markup(market, prices) < floor) & (mean_markup(market, market.price_high) >= floor)


def lifted(floor: float, market: Market, prices: Array) -> Array:
    """`prices` (P,), each moved the same share of the way to its upper bound, until they clear the floor."""
    xp, markup = namespace(prices), mean_markup(market, prices)
    room = mean_markup(market, market.price_high) - markup
    share = xp.clip((floor + _CLEARANCE - markup) / xp.maximum(room, 1e-9), 0.0, 1.0)
    return prices + xp.where(markup + room >= floor, share, 0.0) * (market.price_high - prices)
