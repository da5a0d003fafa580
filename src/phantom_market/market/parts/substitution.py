"""This part models substitution, in which buyers switch between the shop's products when prices change."""

from __future__ import annotations

from typing import Any, ClassVar

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.demand import MOST_SUBSTITUTION, crowding
from phantom_market.common.rules import Number
from phantom_market.market.parts.base import BuiltIn, Field, Market, Willing, built_in_field
from phantom_market.market.parts.core import on_curve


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
        xp, reference = namespace(prices, willing.person), built_in_field(market, "reference_price", market.valuation)
        usual = xp.sum(market.popularity * on_curve(market, "people", reference))
        appeal = xp.sum(market.popularity * willing.person) / xp.maximum(usual, 1e-12)
        return willing.times(crowding(appeal, market.substitution))
