"""In the default demand curve, buyers' valuations (the most that they would pay) are normally distributed."""

from __future__ import annotations

from typing import TYPE_CHECKING

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.demand import share_above
from phantom_market.market.parts.base import Curve

if TYPE_CHECKING:
    from phantom_market.market.params import Market


class Normal(Curve):
    """Its fields, `valuation`, `valuation_cv` and `agent_cv`, are in every market."""

    name = "normal"

    def people(self, market: Market, prices: Array) -> Array:
        return share_above(prices, market.valuation, market.valuation_cv)

    def agents(self, market: Market, prices: Array) -> Array:
        return share_above(prices, market.agent_discount * market.valuation, market.agent_cv)

    def landmarks(self, market: Market, floor: Array) -> Array:
        xp = namespace(floor)
        deviations = xp.linspace(-4.0, 2.0, 12)[:, None]
        return xp.concatenate(
            [
                market.valuation * (1 + market.valuation_cv * deviations),
                market.agent_discount * market.valuation * (1 + market.agent_cv * deviations),
                # When cost is in the tail of the valuations, the best price is just above it.
                floor + market.valuation * market.valuation_cv * xp.array([0.15, 0.3, 0.6])[:, None],
            ]
        )
