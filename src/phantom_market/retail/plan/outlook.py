"""Predicts the demand, sales and profit that a fit expects at a whole list of prices."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.demand import cost_of_appeal, crowding
from phantom_market.retail.demand.fitted import Fitted
from phantom_market.retail.demand.hierarchy import sum_by
from phantom_market.retail.demand.response_model import Slopes
from phantom_market.retail.plan.stock import Stock


@dataclasses.dataclass(frozen=True)
class Outlook:
    """For some `series` of a fit. level: their mean units at the median prices, and 0 where one is not on sale.

    Prices and costs are (len(series),). Prices include any tax, and costs do not.
    slopes: in place of the fit's own. If they are draws, then `level` and every result have that axis first.
    stock: what limits the sales. Without it, all demand is met.
    """

    fitted: Fitted
    series: NDArray
    level: NDArray
    slopes: Slopes | None = None
    stock: Stock | None = None

    @functools.cached_property
    def _slopes(self) -> Slopes:
        fit = self.fitted.fit
        return self.slopes or Slopes(fit.shape, fit.substitution, 0 * fit.substitution).of(self.series)

    @functools.cached_property
    def shelf(self) -> NDArray:
        return self.fitted.panel.shelf[self.series]

    @functools.cached_property
    def _is_on_sale(self) -> NDArray:
        return np.atleast_2d(self.level)[0] > 0

    @functools.cached_property
    def substitution(self) -> NDArray:
        return self._slopes.substitution * (self.over_shelf(self._is_on_sale) > 1)

    @functools.cached_property
    def weight(self) -> NDArray:
        """Each one's share in its shelf's appeal, at the median prices."""
        usual = self.fitted.fit.usual_units[self.series] * self._is_on_sale
        return usual / np.maximum(self.over_shelf(usual), 1e-300)

    @functools.cached_property
    def with_tax(self) -> NDArray:
        """One plus the tax rate, which is a price divided by what the shop keeps of it."""
        return 1 + self.fitted["tax"][self.series]

    @functools.cached_property
    def _median_price(self) -> NDArray:
        return self.fitted["median_price"][self.series]

    def margin(self, prices: NDArray, cost: NDArray | float) -> NDArray:
        return prices / self.with_tax - cost

    def over_shelf(self, values: NDArray) -> NDArray:
        return sum_by(self.shelf, values.T.astype(float)).T[..., self.shelf]

    def on_curve(self, prices: NDArray) -> NDArray:
        return self.fitted.fit.curve.factor(self._slopes.shape, prices / self._median_price)

    def _uncrowded(self, prices: NDArray, curve: NDArray) -> NDArray:
        return self.level * curve * (prices / self._median_price) ** self._slopes.followed

    def demand(self, prices: NDArray) -> NDArray:
        """In a period, once a competitor has followed and buyers have got used to the prices."""
        curve = self.on_curve(prices)
        return self._uncrowded(prices, curve) * crowding(self.over_shelf(self.weight * curve), self.substitution)

    def sold(self, demand: NDArray) -> NDArray:
        return self.stock.sold(demand) if self.stock else demand

    def units(self, prices: NDArray) -> NDArray:
        return self.sold(self.demand(prices))

    def through(self, prices: NDArray, demand: NDArray) -> Outlook:
        """Returns a copy whose levels give this `demand` at `prices`."""
        unit = dataclasses.replace(self, level=1.0 * (demand > 0))
        return dataclasses.replace(self, level=demand / np.maximum(unit.demand(prices), 1e-300))

    def alone(self, prices: NDArray, moved: NDArray, cost: NDArray) -> tuple[NDArray, NDArray]:
        """If only one price went to `moved` (..., len(series)): its demand, and the profit of its whole shelf."""
        curve, new = self.on_curve(prices), self.on_curve(moved)
        appeal = self.over_shelf(self.weight * curve)
        before, after = (crowding(appeal + self.weight * (own - curve), self.substitution) for own in (curve, new))
        demand, new_demand = self._uncrowded(prices, curve) * before, self._uncrowded(moved, new) * after
        profit = self.sold(demand) * self.margin(prices, cost)
        # A product that will sell out anyway gains nothing from more buyers.
        exposed = (self.sold(1.01 * demand) * self.margin(prices, cost) - profit) / 0.01 if self.stock else profit
        others = self.over_shelf(profit) - profit + (self.over_shelf(exposed) - exposed) * (after / before - 1)
        return new_demand, others + self.sold(new_demand) * self.margin(moved, cost)

    def gain_alone(self, prices: NDArray, moved: NDArray, cost: NDArray) -> NDArray:
        """What each one's shelf gains if only that price goes to `moved`."""
        return self.alone(prices, moved, cost)[1] - self.alone(prices, prices, cost)[1]

    def best_prices(self, cost: NDArray, low: NDArray, high: NDArray) -> NDArray:
        """Returns the prices from `low` to `high` that maximise each shelf's profit. Stock is ignored.

        Each product's cost is raised by the profit that its buyers would have brought to the others on its shelf.
        """
        grid, every = np.geomspace(low, high, 120), np.arange(len(low))
        curves, prices = self.on_curve(grid), np.sqrt(low * high)
        profits = self._uncrowded(grid, curves) * self.margin(grid, cost)
        for _ in range(8):
            curve = self.on_curve(prices)
            earned = self.over_shelf(self._uncrowded(prices, curve) * self.margin(prices, cost))
            shadow = cost_of_appeal(self.substitution, earned, self.over_shelf(self.weight * curve))
            prices = grid[(profits - shadow * self.weight * curves).argmax(axis=0), every]
        return prices


MEASURES = ("profit", "revenue", "units")
