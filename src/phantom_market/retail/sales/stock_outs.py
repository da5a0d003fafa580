"""Decides whether a period without sales was a stock-out.

Such a period counts as zero demand, unless the stock was 0 or the series' other periods make zero sales very unlikely.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.tally import Tally, series_of
from phantom_market.retail.sales.zeros import log_chance_of_silence

# Selling nothing is put down to a stock-out where chance would give it less often than this.
_UNLIKELY, _UNLIKELY_RUN = 0.005, 1e-5


def without_stock_outs(rows: pl.DataFrame, calendar: Calendar | None, tally: Tally) -> pl.DataFrame:
    """Marks the stock-outs as `is_out`, and makes their units null. `rows` are in order of series and period."""
    series = series_of(rows)
    is_out = pl.Series(_stock_outs(series, rows, _counts_of(series, rows), are_ordered=bool(calendar)))
    tally.without(rows, "no sales, taken as out of stock", is_out & rows["is_stated"])
    if gaps := int((is_out & ~rows["is_stated"]).sum()):
        each = f"product-{calendar.noun if calendar else 'period'}"
        tally.notes.append(
            f"Left out {counted(gaps, each)} without a row as out of stock, since chance would rarely give no sale."
        )
    return rows.with_columns(is_out=is_out, units=pl.when(~is_out).then("units"))


class _Line(NamedTuple):
    """A line through the logs of the rows that sold, leaning towards a usual elasticity. Each is (n,).

    log_mean: on that line. dispersion: of the series' rows about it. is_dear: above the prices that it usually sold at.
    """

    log_mean: NDArray
    dispersion: NDArray
    is_dear: NDArray

    @classmethod
    def through(cls, series: NDArray, rows: pl.DataFrame, amounts: NDArray) -> _Line:
        def total(values: NDArray) -> NDArray:
            return np.bincount(series, values)[series]

        has_sold = amounts > 0
        sold, logs = total(has_sold), (np.log(rows["price"].to_numpy()), np.log(np.where(has_sold, amounts, 1.0)))
        x, y = (values - total(values * has_sold) / np.maximum(sold, 1) for values in logs)
        moved = total(x * x * has_sold)
        slope = np.minimum((total(x * y * has_sold) - 0.1) / (moved + 0.05), 0.0)
        dispersion = np.expm1(np.minimum((total((y - slope * x) ** 2 * has_sold) + 0.3) / (sold + 1), 5.0))
        is_dear = rows["is_stated"].to_numpy() & (x > 1.01 * np.sqrt(moved / np.maximum(sold, 1)) + 1e-9)
        return cls(logs[1] - y + slope * x, dispersion, is_dear)


def lumps(series: NDArray, units: NDArray) -> NDArray:
    """(S,): the amount that each series' sales are counted in. Weights and other fractions are finely divided."""
    starts, units = np.flatnonzero(np.diff(series, prepend=-1)), np.minimum(np.nan_to_num(units), 1e15)
    sold = np.add.reduceat(units > 0, starts, dtype=np.int64)
    whole = np.where(sold >= 8, np.gcd.reduceat(units.astype(np.int64), starts), 1)
    is_fine = np.logical_or.reduceat(units % 1 > 0, starts)
    return np.where(is_fine, np.minimum(0.01 * np.add.reduceat(units, starts) / np.maximum(sold, 1), 1.0), whole)


def sale_sizes(series: NDArray, rows: pl.DataFrame) -> NDArray:
    """(S,): the amount that sales come in, which is more than `lumps` where a few buyers each take several.

    Such a series often sells nothing, though its mean is high, and the periods that did sell vary as widely.
    """
    units = rows["units"].to_numpy()
    grain, is_zero, has_sold = lumps(series, units), units == 0, units > 0
    if not is_zero.any():
        return grain

    def total(values: NDArray) -> NDArray:
        return np.bincount(series, values)

    line = _Line.through(series, rows, units)
    # Above the usual prices, demand may really have ended.
    is_zero &= ~line.is_dear
    zeros, sold, typical = total(is_zero), np.maximum(total(has_sold), 1), np.exp(line.log_mean)
    empty = np.maximum(zeros, 0.5) / (zeros + sold)
    capped = np.where(has_sold, np.minimum(units, 8 * typical), 0.0)
    mean, rate = total(capped) / (zeros + sold), -np.log(empty)
    # Buyers who come at this rate make so many a period that has any, with this squared coefficient of variation.
    buyers = rate / (1 - empty)
    is_as_varied = total(line.dispersion * has_sold) / sold > 0.4 * (1 + rate - buyers) / buyers
    is_scattered = (empty >= 0.08) & (total(is_zero & ~np.roll(is_zero, 1)) >= 4)
    nearly_empty = total(has_sold & (units < 0.2 * typical))
    is_lumpy = (empty >= 0.5) | (is_scattered & is_as_varied) | ((zeros > 0) & (nearly_empty > 1 + 0.02 * sold))
    size, spread = mean / rate, total(capped**2) / np.maximum(total(capped), 1e-300) - mean
    return np.where(is_lumpy, np.maximum(np.minimum(size + empty * (spread - size), spread), grain), grain)


def _counts_of(series: NDArray, rows: pl.DataFrame) -> NDArray:
    """(n,): how many sales each row stands for, or NaN."""
    units = rows["units"].to_numpy()
    counts = units / sale_sizes(series, rows)[series]
    if "lines" in rows.columns:
        return np.where(units > 0, np.minimum(rows["lines"].to_numpy().clip(1), counts), units)
    return counts


def _stock_outs(series: NDArray, rows: pl.DataFrame, counts: NDArray, are_ordered: bool) -> NDArray:
    """bool (n,): the rows that sold nothing, when their stock, or the series' other rows, say that they could not have.

    Runs of them are judged together, if the rows `are_ordered` in time.
    """
    is_zero, has_sold = counts == 0, counts > 0
    if not is_zero.any():
        return is_zero

    def total(values: NDArray) -> NDArray:
        return np.bincount(series, values)[series]

    line, sold = _Line.through(series, rows, counts), total(has_sold)
    # Less 1, since rows that sold overstate a slow seller.
    mean = np.maximum(np.exp(line.log_mean) - 1, 0.0)
    log_chance = -np.log1p(line.dispersion * mean) / line.dispersion

    begins = is_zero & ~(np.roll(is_zero, 1) & (np.diff(series, prepend=-1) == 0) & are_ordered)
    run = np.cumsum(begins) * is_zero
    length, log_chance = np.bincount(run)[run], np.bincount(run, log_chance * ~line.is_dear)[run]
    # The run might have followed any of the sales. Even the steadiest seller is allowed a few empty periods.
    silent = np.bincount(run, ~line.is_dear)[run]
    by_chance = log_chance_of_silence(silent * is_zero, sold, sold + total(is_zero)) + np.log1p(sold)
    is_long = np.maximum(by_chance, silent * np.log(0.2)) < np.log(_UNLIKELY_RUN)
    # Where a file states zeros as often as sales, that is how the product sells.
    is_usual = rows["is_stated"].to_numpy() & (total(begins) > 0.5 * sold)
    is_out = (sold >= 3) & (is_long | (~is_usual & (log_chance < np.log(_UNLIKELY) - 1.5 * np.log(length))))
    if "stock" in rows.columns:
        stock = rows["stock"].to_numpy()
        is_out = np.where(np.isnan(stock), is_out, stock <= 0)
    return is_zero & is_out
