"""This demand curve has logistic valuations, as in the logit model of choice."""

from __future__ import annotations

import math
from typing import ClassVar

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.market.parts.base import BuiltIn, Curve, Market
from phantom_market.market.parts.core import valuations

# The scale of a logistic distribution, in standard deviations.
SCALE = math.sqrt(3) / math.pi
# So many scales above the mean, the tail is exponential.
_FAR = 20.0


class Logit(BuiltIn, Curve):
    """Its valuations have the mean and the standard deviation of the normal curve's, whose landmarks serve it too."""

    name = "logit"
    default_observation: ClassVar[int] = 1

    def people(self, market: Market, prices: Array) -> Array:
        return sigmoid(-_scales_above(market, "people", prices))

    def agents(self, market: Market, prices: Array) -> Array:
        return sigmoid(-_scales_above(market, "agents", prices))

    def surplus_per_buyer(self, market: Market, prices: Array, whose: str) -> Array:
        xp, (mean, cv) = namespace(prices), valuations(market, whose)
        above = xp.minimum(_scales_above(market, whose, prices), _FAR)
        return SCALE * cv * mean * xp.logaddexp(0.0, -above) * (1 + xp.exp(above))


def _scales_above(market: Market, whose: str, prices: Array) -> Array:
    mean, cv = valuations(market, whose)
    return (prices / mean - 1) / (SCALE * cv)
