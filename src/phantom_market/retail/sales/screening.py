"""Removes rows that are no evidence of demand: subtotals, mistyped prices and dates, and bulk orders."""

from __future__ import annotations

import re

import numpy as np
import polars as pl

from phantom_market.common.console import amount, counted, some_of
from phantom_market.common.tables import TOTAL
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.shop.pricing.limits import FAR_COMPETITOR

# A price or a cost is wild, or an outlier, if it lies this factor outside the middle 90% of its series' values.
_WILD_FACTOR = 3.0
# A bulk order is over this many times the 95th percentile of the units in its series' order lines.
_BULK = 8
# If a series has more bulk orders than this, they are a part of its regular trade.
_MOST_BULK = 3
# A silence in which the shop would usually have had this many rows is no chance.
_MISSED_ROWS = 6
STRAY = "a date far from all the others"


def without_subtotals(rows: pl.DataFrame, names: dict[str, list[str]], tally: Tally) -> pl.DataFrame:
    """Drops rows of totals. A name like Total marks one only if it has few rows, or sells as much as all the rest."""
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


def without_wild_money(rows: pl.DataFrame, tally: Tally, costs_too: bool = True) -> pl.DataFrame:
    """Leaves out the rows with a wild price, and moves wild costs to `doubted_cost`."""
    rows = tally.without(rows, "a wild price", _wild(rows, "price", tally))
    if not costs_too or not (is_wild := rows.select(_wild(rows, "cost", tally)).to_series()).any():
        return rows
    return rows.with_columns(cost=pl.when(~is_wild).then("cost"), doubted_cost=pl.when(is_wild).then("cost"))


def _wild(rows: pl.DataFrame, column: str, tally: Tally) -> pl.Expr:
    value = pl.col(column)
    ranges = rows.group_by(SERIES).agg(lowest=value.min(), highest=value.max(), n=value.count())
    doubted = ranges.filter((pl.col("highest") > _WILD_FACTOR * pl.col("lowest")) & (pl.col("n") >= 5))
    suspects = rows.select(*SERIES, column, "row", "^time$").join(doubted, on=SERIES, how="semi")
    low, high, usual = (value.quantile(*at).over(SERIES) for at in ((0.05, "higher"), (0.95, "lower"), (0.5, "lower")))
    suspects = suspects.with_columns(usual=usual, is_wild=(value * _WILD_FACTOR < low) | (value > _WILD_FACTOR * high))
    is_wild = pl.col("is_wild")
    if column == "price" and "time" in rows.columns:  # A deep cut that has lasted to the end is a clearance.
        is_last = is_wild & (pl.col("time") >= pl.col("time").filter(~is_wild).max()) & (20 * value > pl.col("usual"))
        is_wild &= ~(is_last & (is_last.sum() >= 3)).over(SERIES)
    wild = suspects.filter(is_wild)
    if wild.height:
        named = [
            f"row {row} ({found:g}, where {usual:g} is usual)"
            for row, found, usual in wild.sort("row").head(5).select("row", column, "usual").rows()
        ]
        tally.notes.append(f"Wild {column}s, left out: {some_of(named, wild.height)}.")
    return pl.col("row").is_in(wild["row"].implode())


def without_stray_times(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """A few dates beyond a long silence are mistyped, and would make every other sale look new, or long past."""
    days, counts = np.unique(rows["time"].to_numpy(), return_counts=True)
    if len(days) < 6:
        return rows
    gaps, before, few = np.diff(days), counts.cumsum()[:-1], max(2, 0.001 * rows.height)
    is_long = gaps > max(21, 5 * np.quantile(gaps, 0.8))
    first = days[1:][is_long & (before <= few)].max(initial=days[0])
    # At the end, a shorter silence is enough, since the last date says which prices are today's.
    step, after = np.quantile(gaps, 0.8), rows.height - before
    lately = np.searchsorted(days, days[:-1] - 8 * max(step, 7), "right")
    a_day = (before - np.r_[0, before][lately]) / (days[:-1] - days[lately] + step)
    is_silence = (gaps > max(7, 1.5 * step)) & (a_day * gaps >= _MISSED_ROWS)
    is_lone = after <= np.minimum(0.5 * a_day * max(step, 7), np.maximum(few, 0.05 * 7 * a_day))
    last = days[:-1][(is_long & (after <= few)) | (is_silence & is_lone)].min(initial=days[-1])
    return tally.without(rows, STRAY, ~pl.col("time").is_between(first, last))


def without_bulk_orders(rows: pl.DataFrame, calendar: Calendar, tally: Tally) -> pl.DataFrame:
    """A line far larger than its series' others, and than a usual week's sales, was a deal of its own."""
    size = pl.col("units").abs()
    doubted = rows.group_by(SERIES).agg(n=pl.len(), spread=size.max() / size.filter(size > 0).min())
    suspects = rows.join(doubted.filter(pl.col("n") >= 8, pl.col("spread") > _BULK), on=SERIES, how="semi")
    is_large = size > _BULK * size.quantile(0.95, "lower")
    a_week = size.filter(~is_large).sum() / pl.col("period").n_unique() * max(7 / calendar.days, 1)
    bulk = suspects.filter((is_large & (size > 2 * a_week) & (is_large.sum() <= _MOST_BULK)).over(SERIES)).sort(
        "units", "row", descending=True
    )
    if named := [
        f"row {row} ({amount(units)} at {price:.4g})"
        for row, units, price in bulk.head(5)["row", "units", "price"].rows()
    ]:
        tally.notes.append(f"Bulk orders, left out of demand and of the expected units: {some_of(named, bulk.height)}.")
    return tally.without(rows, "a bulk order", pl.col("row").is_in(bulk["row"].implode()))


def with_telling_stock(rows: pl.DataFrame, columns: Columns, noun: str, tally: Tally) -> pl.DataFrame:
    """Blanks a stock that never changes: it is today's, copied to every row, and says nothing of the past."""
    if "stock" not in rows.columns:
        return rows
    stock = pl.col("stock")
    rows = rows.with_columns(pl.when((stock.min() != stock.max()).over(SERIES)).then(stock), on_hand=stock)
    if not rows["stock"].count():
        tally.notes.append(f"Column {columns['stock']} never changes for a product, so it shows no past stock-outs.")
    elif sold_out := rows.filter(stock <= 0, pl.col("units") > 0).height:
        tally.notes.append(
            f"By column {columns['stock']}, {counted(sold_out, f'product-{noun}')} sold out. What was sold then is "
            "taken as a lower bound on demand."
        )
    return rows


def with_sound_competitor(rows: pl.DataFrame, columns: Columns, tally: Tally) -> pl.DataFrame:
    """A competitor's price of 0, or one far from the shop's own, is a reading that failed, and counts as a blank."""
    if "competitor_price" not in rows.columns:
        return rows
    ratio, column = pl.col("competitor_price") / pl.col("asked"), columns["competitor_price"]
    is_wild = ~ratio.is_between(1 / FAR_COMPETITOR, FAR_COMPETITOR)
    if (wild := rows.filter(is_wild)).height:
        tally.notes.append(
            f"Column {column} is 0, or over {FAR_COMPETITOR:g} times above or below the shop's price, in "
            f"{counted(wild.height, 'row')}, the first being row {wild['row'].min()!s}. Those cells count as blank."
        )
    rows = rows.with_columns(pl.when(~is_wild).then("competitor_price"))
    if not rows["competitor_price"].count():
        return rows.drop("competitor_price")
    if rows["competitor_price"].has_nulls():
        tally.notes.append(f"Where column {column} is blank, the competitor's price is estimated from those around it.")
    return rows
