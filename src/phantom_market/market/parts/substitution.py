"""This part models substitution, in which buyers switch between the shop's products when prices change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from phantom_market.core.arrays import Array, namespace
from phantom_market.core.rules import Number
from phantom_market.market.parts.base import BuiltIn, Field, Willing
from phantom_market.market.parts.curves import on_curve

if TYPE_CHECKING:
    from phantom_market.market.params import Market


LEAST_APPEAL, MOST_SUBSTITUTION = 0.05, 0.9


def log_crowding(appeal: Array) -> Array:
    """`appeal` is what a shelf's products would sell each by itself, over what they would at their usual prices."""
    xp = namespace(appeal)
    return -xp.log(xp.maximum(appeal, LEAST_APPEAL))


def crowding(appeal: Array, substitution: Array) -> Array:
    """The factor on each product's units. The market, the fit and the price list all take it from here."""
    return namespace(appeal, substitution).exp(substitution * log_crowding(appeal))


def cost_of_appeal(substitution: Array, earned: Array, appeal: Array) -> Array:
    """What a shelf that `earned` so much at this `appeal` loses to crowding, for each further unit of appeal."""
    return substitution * earned / namespace(earned, appeal).maximum(appeal, 1e-20)


class Substitution(BuiltIn):
    """A product whose price rises loses buyers to the others.

    If all prices rise together, the elasticity is only 1 - `substitution` times that of a product by itself.
    """

    fields: ClassVar = {
        "substitution": Field(
            0.0,
            Number(0, MOST_SUBSTITUTION),
            "how readily buyers switch between the shop's products when prices change; 0 means never",
        )
    }

    def willing(self, market: Market, state: Any, prices: Array, willing: Willing) -> Willing:
        xp, reference = namespace(prices, willing.person), getattr(market, "reference_price", market.valuation)
        usual = xp.sum(market.popularity * on_curve(market, "people", reference))
        appeal = xp.sum(market.popularity * willing.person) / xp.maximum(usual, 1e-12)
        return willing.times(crowding(appeal, market.substitution))
