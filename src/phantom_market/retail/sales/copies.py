"""Removes the rows that appear twice because two exports overlap.

Two identical lines of one order can both be real, as when a till scans each item, but such pairs are scattered through
the file. Where exports overlap, every line in some stretch of time is repeated, which would not happen by chance.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.retail.sales.tally import SERIES, Tally

_MOST_EXPORTS, _UNLIKELY = 6, 1e-3
_LARGEST_USUAL_LINE = 5
# A later export may show the same line with another status, cost or stock.
_MAY_DIFFER = (
    "row",
    "undone",
    "cost",
    "margin",
    "stock",
    "category",
    "regular_price",
    "order_discount",
    "order_refund",
    "subtotal",
)


def without_overlap(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """`rows` have a `time`. Of a line's copies, the first ones stay."""
    key = rows.select(pl.struct(pl.exclude(_MAY_DIFFER)).hash()).to_series().alias("key")
    if key.n_unique() == rows.height:
        return rows
    has_orders, when = "order" in rows.columns, [name for name in ("time", "turn") if name in rows.columns]
    lines = rows.select("market", *when, key, sale=pl.coalesce("order", key) if has_orders else key)
    lines = lines.group_by("key").agg(pl.all().first(), n=pl.len().cast(pl.Int64)).with_columns(real="n")
    # Without ids or a clock, like sales on one day are common, and an even number of them is a coin's toss.
    least_chance = 0.03 if has_orders or "turn" in when else 0.5
    # The exports may be of the whole shop, or of single markets.
    for place in ([], ["market"])[: 1 + (lines["market"].n_unique() > 1)]:
        lines = lines.sort(*place, *when, "sale")
        day, instant, sale = (
            lines.select(pl.struct(*place, *keys).rle_id()).to_series().to_numpy().astype(np.int64)
            for keys in (["time"], when, [*when, "sale"])
        )
        lines = lines.with_columns(real=_real_counts(lines["real"].to_numpy(), day, instant, sale, least_chance))
    copied = lines.filter(pl.col("real") < pl.col("n")).select("key", "real")
    if has_orders and (scattered := int(lines["real"].sum()) - lines.height):
        tally.notes.append(
            f"Counted {counted(scattered, 'line')} with the same cells as another of the same order. They are "
            "scattered through the file, so they are taken as real, and not as copies from exports that overlap."
        )
    if not copied.height:
        return rows
    rows = rows.with_columns(key).join(copied, on="key", how="left", maintain_order="left")
    for name in (name for name in _MAY_DIFFER[1:] if name in rows.columns):
        rows = rows.with_columns(pl.when(pl.col("real").is_null()).then(name).otherwise(pl.col(name).max().over("key")))
    is_copy = pl.int_range(pl.len()).over("key") >= pl.col("real")
    return tally.without(rows, "a copy in the file, as where exports overlap", is_copy).drop("key", "real")


def _real_counts(counts: NDArray, day: NDArray, instant: NDArray, sale: NDArray, least_chance: float) -> NDArray:
    """How many of each distinct line are real. They are in order of time, and numbered by day, instant and sale."""
    counts, starts = counts.copy(), np.flatnonzero(np.diff(instant, prepend=-1))
    sales = np.diff(sale[starts], append=sale[-1] + 1)
    common, is_settled = np.gcd.reduceat(counts, starts), np.zeros(len(starts), bool)
    for times in range(_MOST_EXPORTS, 1, -1):
        is_repeated = (common % times == 0) & ~is_settled
        # A stretch that two exports hold may lie around one that three do.
        stretch = np.cumsum(~is_repeated & ~is_settled)
        length, repeated = np.bincount(stretch, sales * is_repeated)[stretch], np.sum(sales * is_repeated)
        chance = np.maximum((repeated - length + 1) / (sales.sum() - length + 20), least_chance)
        is_overlap = is_repeated & (length * np.log(chance) + np.log(sales.sum()) < np.log(_UNLIKELY))
        # An export may begin or end within an order. Or within a day whose orders are not known to be in sequence,
        # which can be told from real repeats only in a file that has no others.
        is_near = np.convolve(is_overlap, [1, 1, 1], "full")[1:-1] > 0
        is_that_day, is_multiple = np.isin(day[starts], day[starts][is_near]), counts % times == 0
        if not (is_multiple & ~(is_that_day | is_settled)[instant]).any():
            is_near = is_that_day
        are_rare = (
            np.sum(is_multiple & ~is_overlap[instant]) < 0.1 * np.sum(~is_overlap[instant]) and least_chance < 0.1
        )
        counts[(is_overlap | (is_near & ~is_settled & are_rare))[instant] & is_multiple] //= times
        is_settled |= is_overlap
    return counts


def has_repeats(rows: pl.DataFrame) -> bool:
    return bool(rows.select(pl.struct(*SERIES, "time").n_unique()).item() < rows.height)


def are_large(rows: pl.DataFrame) -> bool:
    """Whether most rows sold more than an order line usually does."""
    return bool(rows.select(pl.col("units").median() > _LARGEST_USUAL_LINE).item())


def without_repeated_totals(rows: pl.DataFrame, tally: Tally) -> tuple[pl.DataFrame, bool]:
    """For rows without an order's id that share a series and a time. Returns them, and whether they are order lines."""
    is_copy = ~rows.select(pl.struct(pl.exclude("row")).is_first_distinct()).to_series()
    distinct, cell = rows.filter(~is_copy), [*SERIES, "time"]
    if not has_repeats(distinct):
        # Real order lines of many sizes would also repeat a time with another size.
        if not (are_large(distinct) or rows["units"].filter(is_copy).n_unique() > 3):
            return rows, True
        return tally.without(rows, "the same cells as an earlier row", is_copy), False
    if not (are_large(distinct) and _are_restated(rows)):
        return rows, True
    # An export that ended within a period has a smaller total for it than the next export has.
    is_smaller = pl.int_range(pl.len()).over(cell, order_by=["units", "price"]) < pl.len().over(cell) - 1
    return tally.without(
        rows, "a second total for its period, as where exports overlap (the larger is used)", is_smaller
    ), False


def _are_restated(rows: pl.DataFrame) -> bool:
    """Whether a full table has two totals for nearly every series in some of its periods, and one in all the others.

    Two rows for a few series, as when a price changed within a period, are parts of one total.
    """
    cells = rows.group_by(*SERIES, "time").len()
    repeated = cells.group_by("time").agg((pl.col("len") > 1).mean())["len"]
    is_full = cells.height > 0.7 * len(repeated) * cells.select(SERIES).n_unique()
    is_twice = repeated > 0.8
    return bool(is_full and (is_twice | (repeated == 0)).all() and 2 * is_twice.sum() < len(repeated))
