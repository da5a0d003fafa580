"""This part adds a price above which some buyers drop out.

It could be a round number, or the most that one segment of the buyers will pay.
"""

from __future__ import annotations

from typing import Any, ClassVar

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.common.rules import POSITIVE, SHARE, Number
from phantom_market.market.parts.base import BuiltIn, Field, Market, Willing


class PricePoint(BuiltIn):
    fields: ClassVar = {
        "price_point": Field(
            "reference_price", POSITIVE, "threshold price around which demand drops, such as a round number", True
        ),
        "price_point_drop": Field(0.0, SHARE, "share of buyers who are lost at prices above price_point"),
        "price_point_width": Field(
            0.05, Number(0.01, 10), "width, in log price, of the drop in demand around price_point"
        ),
    }

    def willing(self, market: Market, state: Any, prices: Array, willing: Willing) -> Willing:
        beyond = namespace(prices, market.price_point).log(prices / market.price_point) / market.price_point_width
        return willing.times(1 - market.price_point_drop * sigmoid(beyond))
