"""These parts make costs and what buyers will pay trend, wander, shift and cycle, together or apart.

Each of the three has the same fields under a prefix of its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.rules import SHARE, Number
from phantom_market.market import noise
from phantom_market.market.parts.base import BuiltIn, Field, Market, built_in_field
from phantom_market.market.parts.core import FIELDS
from phantom_market.shop.knowledge import Traffic

_COSTS, _VALUATIONS = ("unit_cost", "salvage"), ("valuation", "reference_price")
# In the log, so that float32 holds however long an episode lasts.
_FURTHEST = 5.0
# Of the highest price allowed. A cost stops here, since no market may have one that reaches it.
_DEAREST = 0.999999


def _fields(prefix: str, what: str) -> dict[str, Field]:
    fields = {
        "trend": Field(0.0, Number(-0.05, 0.05), f"steady change per step in the log of {what}", True),
        "walk": Field(
            0.0, Number(0, 0.2), f"standard deviation of each step's lasting change in the log of {what}", True
        ),
        "shift_chance": Field(0.0, SHARE, f"probability per step of a lasting jump in {what}"),
        "shift_size": Field(0.2, Number(0, 1), f"standard deviation of a jump in the log of {what}", True),
        "cycle": Field(0.0, Number(0, 1), f"amplitude of a sine wave in the log of {what}", True),
        "cycle_length": Field(26.0, Number(2), f"length of one wave in {what}, in steps"),
        "by_product": Field(
            0.0, SHARE, f"how far each product has random changes of its own in {what}; 0 is shop-wide"
        ),
    }
    return {f"{prefix}_{name}": field for name, field in fields.items()}


class Position(NamedTuple):
    """Each (P,). level: the log of the lasting factor. phase: of the wave, in cycles."""

    level: Array
    phase: Array


class _Moving(BuiltIn):
    """It multiplies the market's fields that it `scales` by one factor for each product."""

    prefix: ClassVar[str]
    scales: ClassVar[tuple[str, ...]]
    default_observation: ClassVar[int] = 4

    def _own(self, market: Market, name: str) -> Array:
        return getattr(market, f"{self.prefix}_{name}")

    def rest(self, market: Market, prices: Array) -> Position:
        return Position(0 * market.price_low, 0 * market.price_low)

    def start(self, market: Market, prices: Array, key: Array) -> Position:
        phase = noise.uniform(key) + self._own(market, "by_product") * noise.uniform(key, len(prices), 1)
        return self.rest(market, prices)._replace(phase=phase)

    def log_factor(self, market: Market, state: Position) -> Array:
        return state.level + self._own(market, "cycle") * namespace(state.level).sin(2 * np.pi * state.phase)

    def today(self, market: Market, state: Position) -> Market:
        xp, factor = namespace(state.level), namespace(state.level).exp(self.log_factor(market, state))
        usual = {
            name: getattr(market, name) if name in FIELDS else built_in_field(market, name) for name in self.scales
        }
        moved = {name: value * factor for name, value in usual.items() if value is not None}
        for name in moved.keys() & _COSTS:
            moved[name] = xp.minimum(moved[name], _DEAREST * market.price_high)
        return market.replace(**moved)

    def advance(self, market: Market, state: Position, prices: Array, traffic: Traffic, key: Array) -> Position:
        xp, apart = namespace(state.level), self._own(market, "by_product")

        def change(share: Array, n: int | None, stream: int) -> Array:
            """The shop's, or one for each of `n` products. It has that `share` of the variance."""
            shifts = noise.uniform(key, n, stream) < share * self._own(market, "shift_chance")
            shift = shifts * self._own(market, "shift_size") * noise.normal(key, n, stream + 1)
            return shift + xp.sqrt(share) * self._own(market, "walk") * noise.normal(key, n, stream + 2)

        level = state.level + self._own(market, "trend") + change(1 - apart, None, 0) + change(apart, len(prices), 3)
        return Position(
            xp.clip(level, -_FURTHEST, _FURTHEST), (state.phase + 1 / self._own(market, "cycle_length")) % 1
        )


class MovingMoney(_Moving):
    """Inflation, or an exchange rate."""

    prefix, scales = "money", (*_COSTS, *_VALUATIONS, "competitor_price", "competitor_floor")
    fields: ClassVar = _fields(prefix, "both costs and willingness to pay") | {
        "money_bounds": Field(1.0, SHARE, "share of the changes in money that the price bounds follow")
    }

    def today(self, market: Market, state: Position) -> Market:
        factor = namespace(state.level).exp(market.money_bounds * self.log_factor(market, state))
        moved = market.replace(price_low=market.price_low * factor, price_high=market.price_high * factor)
        return super().today(moved, state)


class MovingCosts(_Moving):
    prefix, scales = "cost", _COSTS
    fields: ClassVar = _fields(prefix, "costs alone")


class MovingValuations(_Moving):
    prefix, scales = "valuation", _VALUATIONS
    fields: ClassVar = _fields(prefix, "willingness to pay alone")


def valuation_factor(market: Market, states: Sequence[Any]) -> Array:
    """(P,): what these parts multiply valuations by, in a market with these `states`. The best prices move with it."""
    factor = 1.0
    for part, state in zip(market.parts, states, strict=True):
        if isinstance(part, MovingMoney | MovingValuations):
            factor *= namespace(state.level).exp(part.log_factor(market, state))
    return factor
