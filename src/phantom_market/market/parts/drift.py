"""These parts make buyers' valuations and the shop's unit costs change at random over time."""

from __future__ import annotations

from typing import ClassVar

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.rules import SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Field, Market, built_in_field
from phantom_market.shop.knowledge import Traffic

# The share of a drift in log valuations that is left after one step.
_SCALE_KEPT = 0.99
# Standard deviations of a jump in log valuations, and in a log cost.
_SCALE_JUMP, _COST_JUMP = 0.12, 0.1


class ValuationDrift(BuiltIn):
    """Its state is the log (P,) of a scale on `valuation` and `reference_price`."""

    fields: ClassVar = {
        "valuation_drift": Field(
            0.0,
            Number(0, 0.2),
            "standard deviation of each step's change in log willingness to pay (autocorrelation 0.99)",
        ),
        "valuation_jumps": Field(
            0.0, SHARE, "probability per step of a shop-wide jump in log willingness to pay (standard deviation 0.12)"
        ),
    }

    def rest(self, market: Market, prices: Array) -> Array:
        return 0 * market.price_low

    def today(self, market: Market, state: Array) -> Market:
        scale = namespace(state).exp(state)
        market = market.replace(valuation=market.valuation * scale)
        reference = built_in_field(market, "reference_price")
        return market if reference is None else market.replace(reference_price=reference * scale)

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        step = 0.5**0.5 * (noise.normal(key) + noise.normal(key, len(state), 1))
        jump = (noise.uniform(key, stream=2) < market.valuation_jumps) * _SCALE_JUMP * noise.normal(key, stream=3)
        return _SCALE_KEPT * state + market.valuation_drift * step + jump


class CostJumps(BuiltIn):
    """Its state is the log (P,) of a factor on `unit_cost`."""

    fields: ClassVar = {
        "cost_jumps": Field(
            0.0, SHARE, "probability per step of a jump in a product's log cost (standard deviation 0.1)"
        )
    }

    def rest(self, market: Market, prices: Array) -> Array:
        return 0 * market.price_low

    def today(self, market: Market, state: Array) -> Market:
        return market.replace(unit_cost=market.unit_cost * namespace(state).exp(state))

    def advance(self, market: Market, state: Array, prices: Array, traffic: Traffic, key: Array) -> Array:
        xp = namespace(state)
        jumps = noise.uniform(key, len(state)) < market.cost_jumps
        moved = state + jumps * _COST_JUMP * noise.normal(key, len(state), 1)
        # A jump that would reach the highest price does not happen.
        return xp.where(market.unit_cost * xp.exp(moved) < market.price_high, moved, state)
