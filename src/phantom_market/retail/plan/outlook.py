"""Predicts the demand, sales and profit that a fit expects at a whole list of prices."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import crowding
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.hierarchy import sum_by
from phantom_market.retail.demand.posterior import Slopes
from phantom_market.retail.plan.stock import Stock


@dataclasses.dataclass(frozen=True)
class Outlook:
    """For some `series` of a fit. level: their mean units at the median prices, and 0 where one is not on sale.

    Prices and costs are (len(series),). Prices include any tax, and costs do not.
    slopes: in place of the fit's own. If they are draws, then `level` and every result have that axis first.
    stock: what limits the sales. Without it, all demand is met. fee_share: of what a buyer pays.
    """

    fitted: Fitted
    series: NDArray
    level: NDArray
    slopes: Slopes | None = None
    stock: Stock | None = None
    fee_share: float = 0.0

    @functools.cached_property
    def _slopes(self) -> Slopes:
        return self.slopes or self.fitted.slopes.of(self.series)

    @functools.cached_property
    def shelf(self) -> NDArray:
        return self.fitted.panel.shelf[self.series]

    @functools.cached_property
    def _is_on_sale(self) -> NDArray:
        return np.atleast_2d(self.level)[0] > 0

    @functools.cached_property
    def substitution(self) -> NDArray:
        return self._slopes.substitution * (
            (self.over_shelf(self._is_on_sale) > 1) & self.fitted.panel.is_rival[self.series]
        )

    @functools.cached_property
    def weight(self) -> NDArray:
        """Each one's share in its shelf's appeal, at the median prices."""
        usual = self.fitted.shares[self.series] * self._is_on_sale
        return usual / np.maximum(self.over_shelf(usual), 1e-300)

    @functools.cached_property
    def gross_up(self) -> NDArray:
        """A price divided by what the shop keeps of it, after tax, standing codes, refunds and fees."""
        kept = 1 / self.fitted["gross_up"] - self.fee_share * self.fitted["kept"]
        return 1 / np.maximum(kept, 1e-9)[self.series]

    @functools.cached_property
    def _median_price(self) -> NDArray:
        return self.fitted["median_price"][self.series]

    def margin(self, prices: NDArray, cost: NDArray | float) -> NDArray:
        return prices / self.gross_up - cost

    def revenue(self, prices: NDArray) -> NDArray:
        """Of one unit, before fees."""
        return prices / self.fitted["gross_up"][self.series]

    def over_shelf(self, values: NDArray) -> NDArray:
        return sum_by(self.shelf, values.T.astype(float)).T[..., self.shelf]

    def on_curve(self, prices: NDArray) -> NDArray:
        return self.fitted.fit.curve.factor(self._slopes.shape, prices / self._median_price)

    def uncrowded(self, prices: NDArray, curve: NDArray) -> NDArray:
        return self.level * curve * (prices / self._median_price) ** self._slopes.followed

    def demand(self, prices: NDArray) -> NDArray:
        """In a period, once a competitor has followed and buyers have got used to the prices."""
        curve = self.on_curve(prices)
        return self.uncrowded(prices, curve) * crowding(self.over_shelf(self.weight * curve), self.substitution)

    def sold(self, demand: NDArray) -> NDArray:
        return self.stock.sold(demand) if self.stock else demand

    def units(self, prices: NDArray) -> NDArray:
        return self.sold(self.demand(prices))

    def through(self, prices: NDArray, demand: NDArray) -> Outlook:
        """Returns a copy whose levels give this `demand` at `prices`."""
        unit = dataclasses.replace(self, level=1.0 * (demand > 0))
        return dataclasses.replace(self, level=demand / np.maximum(unit.demand(prices), 1e-300))

    def unfollowed(self, prices: NDArray) -> Outlook:
        """Returns a copy with the same demand at `prices`, in which a competitor follows no move away from them."""
        return dataclasses.replace(self, slopes=self._slopes.unfollowed()).through(prices, self.demand(prices))

    def alone(self, prices: NDArray, moved: NDArray, cost: NDArray) -> tuple[NDArray, NDArray]:
        """If only one price went to `moved` (..., len(series)): its demand, and the profit of its whole shelf."""
        curve, new = self.on_curve(prices), self.on_curve(moved)
        appeal = self.over_shelf(self.weight * curve)
        before, after = (crowding(appeal + self.weight * (own - curve), self.substitution) for own in (curve, new))
        demand, new_demand = self.uncrowded(prices, curve) * before, self.uncrowded(moved, new) * after
        profit = self.sold(demand) * self.margin(prices, cost)
        # A product that will sell out anyway gains nothing from more buyers.
        exposed = (self.sold(1.01 * demand) * self.margin(prices, cost) - profit) / 0.01 if self.stock else profit
        exposed = exposed * self.fitted.panel.is_rival[self.series]
        others = self.over_shelf(profit) - profit + (self.over_shelf(exposed) - exposed) * (after / before - 1)
        return new_demand, others + self.sold(new_demand) * self.margin(moved, cost)

    def gain_alone(self, prices: NDArray, moved: NDArray, cost: NDArray) -> NDArray:
        """What each one's shelf gains if only that price goes to `moved`."""
        return self.alone(prices, moved, cost)[1] - self.alone(prices, prices, cost)[1]


MEASURES = ("profit", "revenue", "units")
