"""Prepares the charts on a price list's page: each product's history and its fitted demand curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from phantom_market.retail.plan.price_list import PriceList

_MOST_PERIODS, _CURVE_POINTS = 104, 24


def product_charts(found: PriceList) -> Callable[[int], dict[str, Any]]:
    """Returns a function from a row of the list to the arrays of its charts.

    The units drawn beside the curve are adjusted to today's level of demand and to the other products' prices.
    """
    fitted, outlook, table = found.outlook.fitted, found.outlook, found.table
    price, new_price = table["price"].to_numpy(), table["new_price"].to_numpy()
    low = np.minimum(fitted["price_low"][outlook.series], 0.97 * np.minimum(price, new_price))
    high = np.maximum(fitted["highest"][outlook.series], np.maximum(price, new_price)) * 1.03
    grid = np.linspace(low, high, _CURVE_POINTS)
    curves, _ = outlook.alone(price, grid, 0 * price)
    panel, calendar = fitted.panel, fitted.sales.calendar
    surprise, periods = panel.units / fitted.fit.predict(panel), fitted.sales.rows["period"].to_numpy()
    ends = np.searchsorted(panel.series, [outlook.series, outlook.series + 1])

    def chart(row: int) -> dict[str, Any]:
        rows = slice(max(ends[0, row], ends[1, row] - _MOST_PERIODS), ends[1, row])
        prices, edges = panel.price[rows] * fitted["median_price"][outlook.series[row]], periods[rows][[0, -1]]
        return {
            "periods": periods[rows],
            "span": calendar.label(edges) if calendar else [f"row {edge + 1}" for edge in edges],
            "prices": prices,
            "units": panel.units[rows],
            "is_promoted": found.history.is_promoted[rows],
            "levelled": surprise[rows] * np.interp(prices, grid[:, row], curves[:, row]),
            "grid": grid[:, row],
            "curve": curves[:, row],
        }

    return chart
