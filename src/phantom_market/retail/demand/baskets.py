"""Estimates which products bring an order, and which are added to it.

An order has one line that brought the buyer. Each product brings its own share of the orders and its own number of
add-ons, and has its own share of all add-ons. Which line was which is hidden, so it is found by
expectation-maximisation. What tells them apart is that only a product that brings buyers is ever bought alone.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tally import SERIES

# An order with more lines is a trip to stock up, which no one product has brought.
_LARGEST_ORDER = 8
_ROUNDS = 50
# The number of add-ons is negative binomial with this shape. With a lighter tail, a few large orders would make any
# product in them seem to bring them.
_SHAPE = 4.0
# The shop's usual values count as so many of a product's own lines, and of the orders that it brought.
_PRIOR_LINES, _PRIOR_ORDERS = 3.0, 12.0
# Where fewer than this share of the orders have one line, the orders hardly show what brings them.
_TELLING_SHARE = 0.4


class Baskets(NamedTuple):
    """For S series. One more unit of series i brings `own[i] + usual[i] * mix[market of i]` units of the others.

    own: sparse (S, S), from its own orders. usual: (S,), and mix: (S,), stand in where those are few.
    market: int (S,). orders_per_unit: (S,), the orders that one more unit brings.
    """

    own: sparse.csr_array
    usual: NDArray
    mix: NDArray
    market: NDArray
    orders_per_unit: NDArray

    def of(self, series: NDArray) -> Baskets:
        return Baskets(self.own[series][:, series], *(values[series] for values in self[1:]))

    def credit(self, margin: NDArray) -> NDArray:
        """(S,): the margin of the add-ons that one more unit of each brings."""
        return self.own @ margin + self.usual * np.bincount(self.market, self.mix * margin)[self.market]

    def brought(self, more_units: NDArray) -> NDArray:
        """(..., S): the add-ons that come with these further units."""
        in_market = sparse.csr_array((self.usual, (np.arange(len(self.usual)), self.market)))
        return more_units @ self.own + (more_units @ in_market)[..., self.market] * self.mix


def baskets_in(sales: Sales) -> Baskets | None:
    """None unless the sales have orders' ids. The orders of campaigns are left out."""
    if sales.baskets is None:
        return None
    cells = sales.rows.select(*SERIES, "period", series=pl.Series(sales.series)).filter(~sales.is_campaign)
    lines = (
        sales.baskets.join(cells, [*SERIES, "period"]).group_by("market", "order", "series").agg(pl.col("units").sum())
    )
    if not lines.height:
        return None
    lines = lines.sort("market", "order", "series").with_columns(order=pl.struct("market", "order").rle_id())
    order, series, units = (lines[name].to_numpy() for name in ("order", "series", "units"))
    market, size = sales.rows["market"].to_numpy()[np.diff(sales.series, prepend=-1) > 0], np.bincount(order)[order]
    n_series, is_used = len(market), size <= _LARGEST_ORDER
    sold = np.bincount(series, units, n_series)
    is_first = np.where(is_used, 0.0, 1 / size)
    is_first[is_used] = _chances_of_bringing(order[is_used], series[is_used], size[is_used], n_series)

    def total(values: NDArray) -> NDArray:
        return np.bincount(series, values, n_series)

    # A product's add-ons for each order that it brings are its own, shrunk towards the shop's.
    first, added = is_first * is_used, units * (1 - is_first) * is_used
    orders_per_unit = (total(is_first) + _PRIOR_LINES * is_first.mean()) / (sold + _PRIOR_LINES * units.mean())
    believed = min(1.0, np.sum(size == 1) / (order.max() + 1) / _TELLING_SHARE)
    per_order = believed * orders_per_unit * (total(first) + 1) / (total(is_first) + 1) / (total(first) + _PRIOR_ORDERS)
    shape = (order.max() + 1, n_series)
    own = sparse.csr_array((first, (order, series)), shape).T @ sparse.csr_array(
        (units * is_used, (order, series)), shape
    )
    own = sparse.csr_array(sparse.diags_array(per_order) @ (own - sparse.diags_array(own.diagonal())))
    orders = np.bincount(market, total(first))[market]
    return Baskets(own, per_order * _PRIOR_ORDERS, total(added) / np.maximum(orders, 1), market, orders_per_unit)


def _chances_of_bringing(order: NDArray, series: NDArray, size: NDArray, n_series: int) -> NDArray:
    """For each line, the chance that it brought its order.

    Orders of two lines look the same whichever brought the other, so the likelihood has a second peak with the roles
    reversed. Both are climbed, and the higher is taken.
    """
    is_alone, chance = size == 1, 1 / size
    if is_alone.all():
        return chance
    alone = np.bincount(series[is_alone], minlength=n_series)
    lines = _Lines(np.unique(order[~is_alone], return_inverse=True)[1], series[~is_alone], size[~is_alone] - 1, alone)
    one = _climbed(lines, chance[~is_alone])
    other = _climbed(lines, lines.shares(1 / np.maximum(one[0], 1e-3)))
    chance[~is_alone] = max(one, other, key=lambda found: found[1])[0]
    return chance


class _Lines(NamedTuple):
    """Of the orders that have several. others: how many more each one's order has. alone: (S,), orders of one."""

    order: NDArray
    series: NDArray
    others: NDArray
    alone: NDArray

    def total(self, values: NDArray) -> NDArray:
        return np.bincount(self.series, values, len(self.alone))

    def shares(self, weights: NDArray) -> NDArray:
        return weights / np.bincount(self.order, weights)[self.order]


def _climbed(lines: _Lines, chance: NDArray) -> tuple[NDArray, float]:
    """Expectation-maximisation from some chances. Returns better ones, and their log likelihood, less a constant."""
    n_orders, counts = lines.alone.sum() + lines.order.max() + 1, lines.total(np.ones(len(chance)))
    share = n_orders / (lines.alone.sum() + len(chance))
    for _ in range(_ROUNDS):
        with_others = lines.total(chance)
        first = lines.alone + with_others + _PRIOR_LINES * share
        added = counts - with_others + _PRIOR_LINES * (1 - share)
        brings = (lines.total(chance * lines.others) + _PRIOR_ORDERS * (1 / share - 1)) / (first + _PRIOR_ORDERS)
        as_alone = first / (1 + brings / _SHAPE) ** _SHAPE
        weights = (as_alone / added)[lines.series] * np.exp(
            np.log(brings / (_SHAPE + brings))[lines.series] * lines.others
        )
        chance = lines.shares(weights)
    return chance, lines.alone @ np.log(as_alone) + counts @ np.log(added) + np.log(
        np.bincount(lines.order, weights)
    ).sum()
