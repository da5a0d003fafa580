"""This demand curve is defined by its elasticity at one price, which is what a fit to sales data estimates."""

from __future__ import annotations

from typing import ClassVar

from phantom_market.common.arrays import Array, log1p, namespace
from phantom_market.common.rules import POSITIVE, Number
from phantom_market.market.parts.base import BuiltIn, Curve, Field, Market


def elastic_share(relative_price: Array, share: Array, elasticity: Array, curvature: Array) -> Array:
    """The chance of buying at a price relative to the reference, where it is `share`."""
    xp = namespace(relative_price, share, elasticity)
    rise = -elasticity * (relative_price - 1)
    bent = curvature * rise
    # log(1 + x) / x, which is 1 at curvature 0. Each branch gets harmless values, so that gradients stay finite.
    is_slight, is_past = xp.abs(bent) < 1e-3, bent <= -1
    safe = xp.where(is_slight | is_past, 1.0, bent)
    ratio = xp.where(is_slight, 1 - bent / 2, log1p(safe) / safe)
    within = xp.exp(xp.minimum(xp.log(share) - rise * ratio, 0.0))
    # Past its end, a line has no buyers left, and a convex curve has everyone.
    return xp.where(is_past, xp.where(curvature < 0, 0.0, 1.0), within)


class Elastic(BuiltIn, Curve):
    name = "elastic"
    fields: ClassVar = {
        "reference_price": Field(
            "valuation",
            POSITIVE,
            "price at which the elastic demand curve's elasticity and willing_share are stated",
            True,
        ),
        "willing_share": Field(
            0.5,
            Number(0, 1, above=True),
            "probability that a person would buy at reference_price, on the elastic demand curve",
            True,
        ),
        "elasticity": Field(
            -2.5,
            Number(-1000, -0.001),
            "price elasticity of demand at reference_price, on the elastic demand curve",
            True,
        ),
        "curvature": Field(
            0.0,
            Number(-1, 0.999),
            "shape of the elastic demand curve: -1 is linear, 0 exponential, 1/|elasticity| constant elasticity",
            True,
        ),
    }

    def people(self, market: Market, prices: Array) -> Array:
        return elastic_share(prices / market.reference_price, market.willing_share, market.elasticity, market.curvature)

    def surplus_per_buyer(self, market: Market, prices: Array, whose: str) -> Array:
        """The valuations have a generalised Pareto distribution, from the price at which everybody would buy."""
        xp, reach = namespace(prices), -1 / market.elasticity
        reference = market.reference_price * (1.0 if whose == "people" else market.agent_discount)
        bend = xp.where(xp.abs(market.curvature) < 1e-6, 1e-6, market.curvature)
        least = 1 + reach * xp.expm1(bend * xp.log(market.willing_share)) / bend
        lowest_buyer = xp.maximum(prices / reference, least)
        beyond = xp.maximum(reach + market.curvature * (lowest_buyer - 1), 0.0) / (1 - market.curvature)
        return reference * (lowest_buyer + beyond) - prices

    def landmarks(self, market: Market, floor: Array) -> Array:
        xp = namespace(floor)
        reach = market.reference_price / -market.elasticity
        around = market.reference_price + reach * xp.linspace(-3.0, 1.0, 9)[:, None]
        return xp.concatenate([around, floor + reach * xp.array([0.25, 1.0])[:, None]])
