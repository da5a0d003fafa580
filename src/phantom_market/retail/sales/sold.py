"""The reader's second stage, which keeps each sale of goods once, at the price that was paid."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.retail.sales import copies, goods, orders, screening
from phantom_market.retail.sales.cells import Cells, Source
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.tally import SERIES, Tally


class Sold(NamedTuple):
    """No row is a copy, a subtotal, a fee or part of a cancelled order, and an order's discount is in its prices.

    rows: each has a series, units, a positive price, its controls, and a time if any row has.
    are_lines: they are order lines, and may be returns. Otherwise they are totals for periods.
    stated: for totals, the series, `row` and time of all that the file has, usable or not.
    """

    rows: pl.DataFrame
    are_lines: bool
    stated: pl.DataFrame
    source: Source
    tally: Tally


def sold_in(cells: Cells, options: ReadingOptions) -> Sold:
    source, names, tally = cells.source, cells.source.names, cells.tally.copy()
    rows = screening.without_subtotals(cells.rows, {"market": names.markets, "product": names.products}, tally)
    del cells  # An export may be gigabytes, so no stage keeps the rows of the one before.
    not_goods = goods.other_lines(names.products, names.titles, options, tally.notes)
    rows = (
        rows.pipe(_once_each, tally)
        .pipe(orders.without_undone, tally)
        .pipe(orders.on_goods_alone)
        .pipe(tally.without, "no goods", pl.col("product").is_in(not_goods))
        .pipe(orders.with_discounts, source.columns, tally)
        .pipe(orders.with_partial_refunds, source.columns.get("order_refund"), tally)
    )
    stated = rows.select(*SERIES, "row", "^time$")
    rows, are_lines = _usable(rows, source, tally)
    check_some_sale(source.path, rows, tally)
    return Sold(rows, are_lines, stated.clear() if are_lines else stated, source, tally)


def _once_each(rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    if "time" not in rows.columns:
        return rows
    rows = copies.without_overlap(rows, tally).drop("line", strict=False)
    if "order" in rows.columns:  # A row without an id is an order of its own.
        rows = rows.with_columns(pl.col("order").fill_null(pl.col("row")))
    # With takings in place of a price, a period without a sale has none. It counts as one without a row.
    return rows.filter(~((pl.col("units") == 0) & (pl.col("price").fill_null(0) == 0)).fill_null(False))


def _usable(rows: pl.DataFrame, source: Source, tally: Tally) -> tuple[pl.DataFrame, bool]:
    """The rows that have all that a sale needs, and whether they are order lines."""
    needed, scale = pl.col(*SERIES, "units", "price", "^(time|control_.*)$"), source.scale
    rows = tally.without(rows, "blank cells", pl.any_horizontal(needed.is_null()))
    if scale and scale.are_dates and rows.height:
        rows = screening.without_stray_times(rows, tally)
    are_lines = "order" in source.columns
    if scale and not scale.splits_periods and not are_lines and copies.has_repeats(rows):
        rows, are_lines = copies.without_repeated_totals(rows, tally)
    if not are_lines:
        rows = tally.without(rows, "returns (negative units)", pl.col("units") < 0)
    return tally.without(rows, "zero or negative prices", pl.col("price") <= 0), are_lines


def check_some_sale(path: Path, rows: pl.DataFrame, tally: Tally) -> None:
    if not (rows["units"] > 0).any():
        counts = "".join(f" {found['rows']:,} rows have {reason}." for reason, found in tally.not_used.items())
        raise InputError(f"{path} has no row with a sale at a positive price.{counts} Check --price and --units.")
