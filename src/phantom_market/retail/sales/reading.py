"""Implements `read_sales`, which takes an export through five stages to clean sales.

    Cells       every row, parsed                          cells.py
    Sold        each sale of goods, once                   sold.py
    UnitPrices  money for one unit, checked                unit_prices.py
    Totals      a row for each series and period           totals.py
    Sales       without stock-outs, and with its names     this file

The docstring of each type says what is true of its rows. No stage changes the one before it, and each hands on a
tally of what has been assumed and left out so far.
"""

from __future__ import annotations

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.writes import StrPath
from phantom_market.retail.sales import screening, stock_outs
from phantom_market.retail.sales.cells import read_cells
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.sold import check_some_sale, sold_in
from phantom_market.retail.sales.table import LARGEST_SHELF, Sales
from phantom_market.retail.sales.tally import SERIES
from phantom_market.retail.sales.totals import Totals, totals_of
from phantom_market.retail.sales.unit_prices import unit_prices


def read_sales(path: StrPath, options: ReadingOptions, needs_dates: bool = False) -> Sales:
    """A fit can do without dates that cannot be read. Whatever asks for the latest price `needs_dates`."""
    # No stage is kept in a variable, so that its rows are freed as soon as the next is done with them.
    totals = totals_of(unit_prices(sold_in(read_cells(path, options, needs_dates), options), options), options)
    return _clean(totals, options)


def _clean(totals: Totals, options: ReadingOptions) -> Sales:
    source, timeline, tally = totals.source, totals.timeline, totals.tally.copy()
    columns, names, noun = source.columns, source.names, timeline.calendar.noun if timeline.calendar else "period"
    check_some_sale(source.path, totals.rows, tally)
    lacking = totals.rows.filter("is_stated")["cost"].null_count()
    if lacking and ("cost" in columns or "margin_percent" in columns):
        tally.notes.append(f"No usable cost in {counted(lacking, 'row')}, which are still used to fit demand.")
    # Some names were only in rows that have gone.
    markets, products = (totals.rows[role].unique().sort().to_numpy() for role in SERIES)
    rows = (
        totals.rows.with_columns((pl.col(SERIES).rank("dense") - 1).cast(pl.Int32))
        .pipe(screening.with_telling_stock, columns, noun, tally)
        .pipe(stock_outs.without_stock_outs, timeline.calendar, tally)
    )
    titles = [names.titles[index] for index in products]
    return Sales(
        rows=rows,
        markets=[names.markets[index] for index in markets],
        products=[names.products[index] for index in products],
        categories=names.categories,
        category=np.asarray(totals.category[products]),
        is_grouped="category" in columns and bool(options.category or len(products) > LARGEST_SHELF),
        calendar=timeline.calendar,
        currencies=source.currencies,
        columns=columns,
        what=f"{source.what}. {timeline.how}.",
        tally=tally,
        promotions=source.promotions,
        shares=totals.shares,
        titles=titles if any(titles) else [],
        parents={names.products[index]: parent for index in products if (parent := names.parents[index])},
        takes_whole_money=totals.takes_whole_money[markets],
        tax_on_top=source.tax_on_top,
        baskets=_renumbered(timeline.baskets, markets, products),
        last_day=timeline.last_day,
        is_dated_by_end=timeline.is_dated_by_end,
    )


def _renumbered(lines: pl.DataFrame | None, markets: NDArray, products: NDArray) -> pl.DataFrame | None:
    if lines is None:
        return None
    places = (np.searchsorted(kept, lines[role]) for role, kept in zip(SERIES, (markets, products), strict=True))
    return lines.with_columns(pl.Series(role, found, pl.Int32) for role, found in zip(SERIES, places, strict=True))
