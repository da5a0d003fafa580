"""This part makes buyers remember a reference price, and judge today's price against it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.common.rules import SHARE, Number
from phantom_market.market.parts.base import Dynamic, Field, Market, Willing
from phantom_market.shop.knowledge import Traffic

# Gaps beyond this count little, for memory and for a bargain. Otherwise it would pay to fake a high price for a step.
_CREDIBLE_GAP = 0.2
# The kink between gains and losses is rounded over this gap in log price.
_ROUNDING = 0.003


class RememberedPrice(Dynamic):
    """Its state is the log (P,) of the reference price that buyers remember."""

    fields: ClassVar = {
        "gain_sensitivity": Field(
            0.0, Number(0, 50), "extra elasticity when the price is below the price that buyers remember"
        ),
        "loss_sensitivity": Field(
            0.0, Number(0, 50), "extra elasticity when the price is above the price that buyers remember"
        ),
        "price_memory": Field(0.7, SHARE, "weight of the old remembered price when buyers update it in each step"),
    }

    def needs_planner(self, market: Market) -> Array:
        return _is_remembered(market)

    def rest(self, market: Market, prices: Array) -> Array:
        return namespace(prices).log(prices)

    def willing(self, market: Market, state: Array, prices: Array, willing: Willing) -> Willing:
        xp = namespace(prices, state)
        gap = xp.log(prices) - state
        gain = 1 - market.gain_sensitivity * _credible(xp.minimum(gap, 20 * _ROUNDING))
        loss = xp.exp(-market.loss_sensitivity * xp.maximum(gap, -20 * _ROUNDING))
        factor = gain + sigmoid(gap / _ROUNDING) * (loss - gain)
        return willing.times(factor)

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        return state + (1 - market.price_memory) * _credible(namespace(prices).log(prices) - state)

    def shown_in_plots(self, market: Market, state: Array) -> Mapping[str, Array]:
        xp = namespace(state)
        return {"remembered price": xp.where(_is_remembered(market), xp.exp(state), np.nan)}


def _is_remembered(market: Market) -> Array:
    return market.gain_sensitivity + market.loss_sensitivity > 0


def _credible(gap: Array) -> Array:
    return _CREDIBLE_GAP * namespace(gap).tanh(gap / _CREDIBLE_GAP)
