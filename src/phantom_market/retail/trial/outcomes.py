"""Arranges the sales of a trial's series as a panel, with a column for each period before and during the trial."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from phantom_market.retail.sales.table import Sales

# The last is not reported. It counts a unit at its shelf's mean price, and so shows how many buyers the shelves have.
PROFIT, REVENUE, UNITS, VOLUME = range(4)
_LONGEST_PAST_DAYS, _MOST_PAST_PERIODS = 3 * 366, 182


@dataclasses.dataclass(frozen=True)
class Outcomes:
    """S series in T `periods`, of which the first `n_past` came before the trial.

    units: (S, T), NaN where the series was not on sale. price, cost: (S, T), net of tax; a cost may be NaN throughout.
    is_open: bool (S, T), whether its market traded. unit, shelf: int (S,), each counted from 0: what was drawn by lot,
    and within what products take each other's buyers. standing_price: (S,), when the trial began.
    """

    units: NDArray
    price: NDArray
    cost: NDArray
    is_open: NDArray
    unit: NDArray
    shelf: NDArray
    standing_price: NDArray
    periods: NDArray
    n_past: int
    periods_per_week: float

    @property
    def standing_cost(self) -> NDArray:
        """(S,): when the trial began."""
        return self.cost[:, self.n_past - 1]

    @functools.cached_property
    def is_present(self) -> NDArray:
        return ~np.isnan(self.units)

    @functools.cached_property
    def shelf_price(self) -> NDArray:
        """(S,): the mean price of a unit on each one's shelf."""
        units = np.nan_to_num(self.units[:, : self.n_past]).sum(axis=1)
        return (np.bincount(self.shelf, units * self.standing_price) / np.bincount(self.shelf, units))[self.shelf]

    def measures(self, units: NDArray, price: NDArray, cost: NDArray) -> NDArray:
        """From arrays (S, K) to (4, S, K), with 0 for what is not known."""
        return np.nan_to_num([units * (price - cost), units * price, units, units * self.shelf_price[:, None]])

    @functools.cached_property
    def values(self) -> NDArray:
        """(4, S, T)."""
        return self.measures(self.units, self.price, self.cost)

    @functools.cached_property
    def _members(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(self.unit)), (self.unit, np.arange(len(self.unit)))))

    def by_unit(self, values: NDArray) -> NDArray:
        """From (S, K) to (U, K), or from (M, S, K) to (M, U, K)."""
        return self._members @ values if values.ndim < 3 else np.stack([self._members @ own for own in values])

    def with_zeros(self, series: NDArray) -> Outcomes:
        """In the trial, these `series` (bool (S,)) sold nothing wherever their market was open without them."""
        is_zero = series[:, None] & self.is_open & ~self.is_present & (np.arange(len(self.periods)) >= self.n_past)
        return dataclasses.replace(self, units=np.where(is_zero, 0.0, self.units))


def periods_with_sales(sales: Sales, first: float, stop: int | None = None) -> NDArray:
    """Those from `first`, and before `stop`, in which anything was sold."""
    period = np.unique(sales.rows["period"].to_numpy()[sales.column("units", 0.0) > 0])
    return period[(period >= first) & (period < (np.inf if stop is None else stop))]


def past_periods(sales: Sales, first_period: int) -> NDArray:
    """The periods with sales, before `first_period`, that a trial's baselines rest on."""
    assert sales.calendar
    earliest = first_period - min(_MOST_PAST_PERIODS, _LONGEST_PAST_DAYS / sales.calendar.days)
    return periods_with_sales(sales, earliest, first_period)


def sold_in(sales: Sales, periods: NDArray) -> NDArray:
    """bool, for each series of the sales."""
    has_sold = (sales.column("units", 0.0) > 0) & np.isin(sales.rows["period"].to_numpy(), periods)
    return np.bincount(sales.series, has_sold) > 0


def outcomes_of(
    sales: Sales, design: pl.DataFrame, past: NDArray, trial: NDArray, listed_cost: NDArray | None = None
) -> Outcomes:
    """`design` has the columns series, unit, shelf, price and cost, for series that sold in the `past` periods.

    `listed_cost` (S, len(trial)) has later costs, for series whose sales have none.
    A period without sales counts as a zero, unless the reader finds the product off sale.
    """
    assert sales.calendar
    rows, periods, series = sales.rows, np.concatenate([past, trial]), design["series"].to_numpy()
    place = np.full(sales.series[-1] + 1, -1)
    place[series] = np.arange(len(series))
    period, market = rows["period"].to_numpy(), rows["market"].to_numpy()
    column, is_timely = np.searchsorted(periods, period), np.isin(period, periods)
    is_used = is_timely & (place[sales.series] >= 0)

    def table(values: NDArray) -> NDArray:
        found = np.full((len(series), len(periods)), np.nan)
        found[place[sales.series[is_used]], column[is_used]] = values[is_used]
        return found

    units, with_tax = sales.column("units", np.nan), 1 + sales.column("tax", 0.0)
    last_rows = np.searchsorted(sales.series, series, "right") - 1
    standing_price, standing_cost = design["price"].to_numpy() / with_tax[last_rows], design["cost"].to_numpy()
    # A cost from one margin for all would follow the prices, and hide what a move does to the profit.
    is_guessed = sales.columns.margin is not None
    cost = table(sales.column("cost", np.nan) * (np.nan if is_guessed else 1))
    if listed_cost is not None:
        has_none = np.isnan(cost).all(axis=1)
        cost[has_none, len(past) - 1 :] = np.column_stack([standing_cost, listed_cost])[has_none]
    cost = _filled(cost, standing_cost)
    unit, shelf = (np.unique(design[name].to_numpy(), return_inverse=True)[1] for name in ("unit", "shelf"))
    traded = np.zeros((len(sales.markets), len(periods)), bool)
    traded[market[is_timely & (units > 0)], column[is_timely & (units > 0)]] = True
    return Outcomes(
        table(units),
        _filled(table(sales.column("price", np.nan) / with_tax), standing_price),
        cost,
        traded[market[last_rows]],
        unit,
        shelf,
        standing_price,
        periods,
        len(past),
        7 / sales.calendar.days,
    )


def _filled(values: NDArray, otherwise: NDArray) -> NDArray:
    """Each NaN in `values` (S, T) becomes the last number before it, or else the first after it, or `otherwise`."""
    is_known = ~np.isnan(values)
    last = np.maximum.accumulate(np.where(is_known, np.arange(values.shape[1]), -1), axis=1)
    found = np.take_along_axis(values, np.where(last < 0, is_known.argmax(axis=1)[:, None], last), axis=1)
    return np.where(np.isnan(found), otherwise[:, None], found)
