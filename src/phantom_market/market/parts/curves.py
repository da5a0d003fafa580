"""Selects and evaluates the demand curve that a market follows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.named import sole_instance
from phantom_market.market.parts.base import Curve, Part
from phantom_market.market.parts.calls import call
from phantom_market.market.parts.normal import Normal

if TYPE_CHECKING:
    from phantom_market.market.params import Market

DEFAULT_CURVE: Curve = sole_instance(Normal)


def curves_of(parts: tuple[Part, ...]) -> list[Curve]:
    return [DEFAULT_CURVE, *(part for part in parts if isinstance(part, Curve))]


def on_curve(market: Market, whose: str, prices: Array) -> Array:
    """The method `people` or `agents` of the curve that the market follows."""
    chance = getattr(DEFAULT_CURVE, whose)(market, prices)
    for index, curve in enumerate(curves_of(market.parts)[1:], start=1):
        own = call(curve, whose, market, prices, like=chance)
        chance = namespace(own, chance).where(market.demand == index, own, chance)
    return chance
