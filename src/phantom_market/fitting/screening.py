"""Rows that are no evidence of demand: subtotals, mistyped prices and times, and stock-outs."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.files.tables import TOTAL
from phantom_market.fitting.order_lines import SERIES
from phantom_market.fitting.tally import Tally, some_of

# A price or a cost is wild if it is this many times above or below nine in ten of its series'.
_WILD_FACTOR = 3.0
# Selling nothing is put down to a stock-out where chance would give it less often than this.
_UNLIKELY, _UNLIKELY_RUN = 0.005, 1e-5


def without_subtotals(rows: pl.DataFrame, names: dict[str, list[str]], tally: Tally) -> pl.DataFrame:
    """A product may really be called Total. It is not if it has few rows, or sells as much as all the rest."""
    is_total = pl.lit(False)
    for role, spelt in names.items():
        for index in (i for i, name in enumerate(spelt) if re.fullmatch(rf"{TOTAL}|.+ total|total .+", name)):
            is_own, units = (rows[role] == index).fill_null(False).to_numpy(), rows["units"].fill_null(0).to_numpy()
            own, others = units[is_own], units[~is_own]
            if not len(others):
                continue
            is_sum = abs(own.sum() - others.sum()) <= 0.001 * others.sum()
            is_rare = 4 * len(own) <= len(others) / (len(spelt) - 1 or 1)
            # A longer name must show a total's size too, since "Greek Total" may be a yoghurt.
            if is_sum or (is_rare and (re.fullmatch(TOTAL, spelt[index]) or own.mean() > 5 * others.mean())):
                is_total |= pl.col(role) == index
    return tally.without(rows, "totals", is_total & pl.col("row").is_not_null())


def without_wild_money(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Leaves out the rows with a wild price, and blanks wild costs."""
    rows = tally.without(rows, "a wild price", _wild(rows, "price", tally))
    return rows.with_columns(cost=pl.when(~_wild(rows, "cost", tally)).then("cost"))


def _wild(rows: pl.DataFrame, column: str, tally: Tally) -> pl.Expr:
    value = pl.col(column)
    ranges = rows.group_by(SERIES).agg(lowest=value.min(), highest=value.max(), n=value.count())
    doubted = ranges.filter((pl.col("highest") > _WILD_FACTOR * pl.col("lowest")) & (pl.col("n") >= 5))
    suspects = rows.select(*SERIES, column, "row").join(doubted, on=SERIES, how="semi")
    low, high, usual = (value.quantile(*at).over(SERIES) for at in ((0.05, "higher"), (0.95, "lower"), (0.5, "lower")))
    wild = suspects.with_columns(usual=usual).filter((value * _WILD_FACTOR < low) | (value > _WILD_FACTOR * high))
    if wild.height:
        named = [
            f"row {row} ({found:g}, where {usual:g} is usual)"
            for row, found, usual in wild.sort("row").head(5).select("row", column, "usual").rows()
        ]
        tally.notes.append(f"Wild {column}s, left out: {some_of(named, wild.height)}.")
    return pl.col("row").is_in(wild["row"].implode())


def with_unit_costs(rows: pl.DataFrame, column: Any, tally: Tally) -> pl.DataFrame:
    """A column of costs that rise and fall with the units holds each row's total."""
    sample = rows.filter(pl.col("cost") > 0, pl.col("units") > 0).head(200_000)
    whole, each = (
        sample.select((c.log() - c.log().median().over(SERIES)).abs().mean()).item()
        for c in (pl.col("cost"), pl.col("cost") / pl.col("units"))
    )
    if not isinstance(column, str) or sample.height < 6 or not each < 0.5 * whole - 1e-9:
        return rows
    tally.notes.append(
        f"Column {column} follows the units, so it is taken as each row's total cost, and divided by them."
    )
    return rows.with_columns(
        cost=pl.when(pl.col("units") > 0).then((pl.col("cost") / pl.col("units")).round_sig_figs(10))
    )


def without_stray_times(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """A few dates beyond a long silence are mistyped, and would make every other sale look new, or long past."""
    days, counts = np.unique(rows["time"].to_numpy(), return_counts=True)
    if len(days) < 6:
        return rows
    gaps, before, few = np.diff(days), counts.cumsum()[:-1], max(2, 0.001 * rows.height)
    is_long = gaps > max(21, 5 * np.quantile(gaps, 0.8))
    first = days[1:][is_long & (before <= few)].max(initial=days[0])
    last = days[:-1][is_long & (rows.height - before <= few)].min(initial=days[-1])
    return tally.without(rows, "a date far from all the others", ~pl.col("time").is_between(first, last))


def lumps(series: NDArray, units: NDArray) -> NDArray:
    """(S,): the amount that each series' sales come in. Weights and other fractions are taken as finely divided."""
    starts, units = np.flatnonzero(np.diff(series, prepend=-1)), np.minimum(np.nan_to_num(units), 1e15)
    sold = np.add.reduceat(units > 0, starts, dtype=np.int64)
    whole = np.where(sold >= 8, np.gcd.reduceat(units.astype(np.int64), starts), 1)
    is_fine = np.logical_or.reduceat(units % 1 > 0, starts)
    return np.where(is_fine, np.minimum(0.01 * np.add.reduceat(units, starts) / np.maximum(sold, 1), 1.0), whole)


def counts_of(series: NDArray, rows: pl.DataFrame) -> NDArray:
    """(n,): how many sales each row stands for, or NaN."""
    units = rows["units"].to_numpy()
    if "lines" in rows.columns:
        return np.where(units > 0, rows["lines"].to_numpy().clip(1), units)
    return units / lumps(series, units)[series]


def stock_outs(series: NDArray, rows: pl.DataFrame, counts: NDArray, are_ordered: bool) -> NDArray:
    """bool (n,): the rows that sold nothing, when the series' other rows say that they should have.

    Runs of them are judged together, if the rows `are_ordered` in time.
    """
    units, log_price = rows["units"].to_numpy(), np.log(rows["price"].to_numpy())
    is_zero, has_sold = units == 0, units > 0
    if not is_zero.any():
        return is_zero

    def total(values: NDArray) -> NDArray:
        return np.bincount(series, values)[series]

    # A line through the logs of the rows that sold, leaning towards a usual elasticity.
    sold, log_count = total(has_sold), np.log(np.where(has_sold, counts, 1.0))
    x, y = (values - total(values * has_sold) / np.maximum(sold, 1) for values in (log_price, log_count))
    slope = np.minimum((total(x * y * has_sold) - 0.1) / (total(x * x * has_sold) + 0.05), 0.0)
    dispersion = np.expm1(np.minimum((total((y - slope * x) ** 2 * has_sold) + 0.3) / (sold + 1), 5.0))
    # Less 1, since rows that sold overstate a slow seller.
    mean = np.maximum(np.exp(log_count - y + slope * x) - 1, 0.0)
    log_chance = -np.log1p(dispersion * mean) / dispersion

    is_filled = rows["row"].is_null().to_numpy()
    # Above the usual prices, demand may really have ended.
    is_dear = ~is_filled & (x > 1.01 * np.sqrt(total(x * x * has_sold) / np.maximum(sold, 1)) + 1e-9)
    begins = is_zero & ~(np.roll(is_zero, 1) & (np.diff(series, prepend=-1) == 0) & are_ordered)
    run = np.cumsum(begins) * is_zero
    length, log_chance = np.bincount(run)[run], np.bincount(run, log_chance * ~is_dear)[run]
    usual_chance = (total(is_zero) - length + 1) / (total(is_zero) - length + sold + 2)
    is_long = np.bincount(run, ~is_dear)[run] * np.log(np.maximum(usual_chance, 0.2)) < np.log(_UNLIKELY_RUN)
    # Where a file states zeros as often as sales, that is how the product sells.
    is_usual = ~is_filled & (total(begins) > 0.5 * sold)
    return is_zero & (sold >= 3) & (is_long | (~is_usual & (log_chance < np.log(_UNLIKELY) - 1.5 * np.log(length))))
