"""Implements `read_sales`, which runs the steps from an export to clean sales in order.

It keeps count of every row that is not used, and of the reason.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.common.tables import read_table
from phantom_market.common.writes import StrPath
from phantom_market.retail.sales import asked, cells, copies, goods, order_lines, orders, periods, screening, tax
from phantom_market.retail.sales.columns import choose_columns, expected_names
from phantom_market.retail.sales.exports import export_of
from phantom_market.retail.sales.identities import parents_of, titles_of
from phantom_market.retail.sales.money import check_currencies, whole_takings
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import PRIOR_PRICE_DAYS, Calendar, Times
from phantom_market.retail.sales.table import LARGEST_SHELF, Sales
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.retail.sales.unused import unused_columns
from phantom_market.retail.sales.zeros import with_zeros


def read_sales(path: StrPath, options: ReadingOptions, needs_dates: bool = False) -> Sales:
    """Stock-outs are still in the result.

    A fit can do without dates that cannot be read. Whatever asks for the latest price `needs_dates`.
    """
    table = cells.with_plain_columns(read_table(path, "sales file", expected_names(options), every_sheet=True), options)
    tally = Tally(list(table.notes))
    columns, export = choose_columns(table, options, tally.notes), export_of(table).name
    what = f"Read {counted(table.frame.height, 'row')}{f' of {export}' * bool(export)}"
    if "order" in columns:
        table = orders.filled_in(table, columns)
    table = cells.without_footers(table, columns, tally)
    rows, names = cells.read_names(table, columns, options, tally)
    rows = rows.hstack(cells.read_amounts(table, columns, options, tally))
    times = cells.read_when(table, rows, columns, options, tally, needs_dates)
    currencies = check_currencies(table, columns, rows["market"])
    titles = titles_of(table, columns.get("product"), rows["product"], len(names["product"]))
    parents = parents_of(table, rows["product"], len(names["product"]))
    tally.questions += unused_columns(table, columns, options, tally.notes)
    del table
    if times:
        rows = rows.with_columns(time=times.values, **{} if times.turn is None else {"turn": times.turn})

    rows = screening.without_subtotals(rows, {role: names[role] for role in SERIES}, tally)
    rows = _as_sold(rows, columns, goods.other_lines(names["product"], titles, options, tally.notes), tally)
    stated = rows.select(*SERIES, "row", *["time"] * bool(times))
    rows, are_lines = _usable(rows, columns, times, tally)
    _check_some_sale(path, rows, tally)
    category = _category_of(rows, len(names["product"]))
    if are_lines and "price" in columns and not options.price:
        rows = screening.with_unit_prices(rows, columns, tally)
    whole = whole_takings(rows, len(names["market"]))
    rows = screening.with_unit_costs(rows.drop("category", strict=False), columns.get("cost"), tally)
    rows = tax.with_rates(rows, columns, path, tally)
    rows = screening.without_wild_money(rows, tally, not isinstance(columns.get("margin_percent"), float))
    rows = screening.with_sound_competitor(rows, columns, tally)
    shares = [k for k in range(len(columns["controls"])) if are_lines and rows[f"control_{k}"].is_in([0.0, 1.0]).all()]
    if "regular_price" in rows.columns:
        is_reduced = (pl.col("regular_price") > 1.02 * pl.col("asked")).fill_null(False)
        rows = rows.with_columns(reduced=is_reduced.cast(pl.Float64)).drop("regular_price")

    if times:
        unusable = stated.clear() if are_lines else stated.join(rows, on="row", how="anti").drop_nulls()
        del stated
        rows, calendar, how, last_day = _in_periods(rows, unusable, times, columns, options, are_lines, tally)
    else:
        rows, calendar, last_day = _as_they_come(rows.drop("reduced", strict=False), options, tally), None, None
        how = "Each is taken as a period's total, as none has a time"
        columns.pop("regular_price", None)
    _check_some_sale(path, rows, tally)
    is_dated_by_end = bool(calendar and not are_lines and periods.is_dated_by_end(calendar, columns["time"]))
    if calendar and is_dated_by_end and last_day is not None:
        last_day -= int(calendar.days) - 1
    rows = screening.with_telling_stock(rows, columns, calendar.noun if calendar else "period", tally)
    if columns.keys() & {"cost", "margin_percent"} and (lacking := rows.drop_nulls("row")["cost"].null_count()):
        tally.notes.append(f"No usable cost in {counted(lacking, 'row')}, which are still used to fit demand.")

    rows, markets, products = _renumbered(rows)
    is_grouped = "category" in columns and bool(options.category or len(products) > LARGEST_SHELF)
    return Sales(
        rows,
        [names["market"][index] for index in markets],
        [names["product"][index] for index in products],
        names.get("category", []),
        category[products],
        is_grouped,
        calendar,
        currencies,
        columns,
        f"{what}. {how}.",
        tally,
        shares,
        titles=[titles[index] for index in products] * any(titles),
        parents={names["product"][index]: parent for index in products if (parent := parents[index])},
        takes_whole_money=whole[markets],
        last_day=last_day,
        is_dated_by_end=is_dated_by_end,
    )


def _as_sold(rows: pl.DataFrame, columns: Mapping[str, Any], not_goods: list[int], tally: Tally) -> pl.DataFrame:
    """Each sale of goods once, at the price that was paid."""
    if "time" in rows.columns:
        rows = copies.without_overlap(rows, tally).drop("line", strict=False)
        if "order" in rows.columns:  # A row without an id is an order of its own.
            rows = rows.with_columns(pl.col("order").fill_null(pl.col("row")))
        # With takings in place of a price, a period without a sale has none. It counts as one without a row.
        rows = rows.filter(~((pl.col("units") == 0) & (pl.col("price").fill_null(0) == 0)).fill_null(False))
    rows = orders.on_goods_alone(orders.without_undone(rows, tally))
    rows = tally.without(rows, "no goods", pl.col("product").is_in(not_goods))
    return orders.with_discounts(rows, columns, tally)


def _usable(
    rows: pl.DataFrame, columns: Mapping[str, Any], times: Times | None, tally: Tally
) -> tuple[pl.DataFrame, bool]:
    """The rows that have all that a sale needs, and whether they are order lines."""
    needed = pl.col(*SERIES, "units", "price", "^(time|control_.*)$")
    rows = tally.without(rows, "blank cells", pl.any_horizontal(needed.is_null()))
    if times and times.are_dates and rows.height:
        rows = screening.without_stray_times(rows, tally)
    are_lines = "order" in columns
    if times and not are_lines and copies.has_repeats(rows):
        rows, are_lines = copies.without_repeated_totals(rows, tally)
    if not are_lines:
        rows = tally.without(rows, "returns (negative units)", pl.col("units") < 0)
    return tally.without(rows, "zero or negative prices", pl.col("price") <= 0), are_lines


def _renumbered(rows: pl.DataFrame) -> tuple[pl.DataFrame, NDArray, NDArray]:
    """Some names were only in rows that have gone. Returns the rows, and the former indices of what is left."""
    markets, products = kept = [rows[role].unique().sort().to_numpy() for role in SERIES]
    for role, indices in zip(SERIES, kept, strict=True):
        rows = rows.with_columns(pl.Series(role, np.searchsorted(indices, rows[role].to_numpy()), pl.Int32))
    return rows, markets, products


def _check_some_sale(path: StrPath, rows: pl.DataFrame, tally: Tally) -> None:
    if not (rows["units"] > 0).any():
        counts = "".join(f" {found['rows']:,} rows have {reason}." for reason, found in tally.not_used.items())
        raise InputError(f"{path} has no row with a sale at a positive price.{counts} Check --price and --units.")


def _category_of(rows: pl.DataFrame, n_products: int) -> NDArray:
    """(products,): the category that most of each product's rows give."""
    category = np.zeros(n_products, np.int32)
    if "category" in rows.columns:
        pairs = rows.group_by("product", "category").len().sort("len", "category").unique("product", keep="last")
        category[pairs["product"].to_numpy()] = pairs["category"].to_numpy()
    return category


def _as_they_come(rows: pl.DataFrame, options: ReadingOptions, tally: Tally) -> pl.DataFrame:
    if rows.height >= 50 and rows.select((pl.col("units").min() == 1) & (pl.col("units").median() <= 2)).item():
        tally.notes.append(
            "Most rows sold 1 or 2 and none 0, as order lines do. If that is what they are, this fit is wrong: export "
            "their dates, and name them with --time."
        )
    if options.period:
        raise InputError(f"--period is {options.period}, but no column holds times. Name one with --time.")
    return rows.sort(SERIES, maintain_order=True).with_columns(
        period=pl.int_range(pl.len(), dtype=pl.Int32).over(SERIES)
    )


def _in_periods(
    rows: pl.DataFrame,
    unusable: pl.DataFrame,
    times: Times,
    columns: Mapping[str, Any],
    options: ReadingOptions,
    are_lines: bool,
    tally: Tally,
) -> tuple[pl.DataFrame, Calendar, str, np.datetime64 | None]:
    """One row for each series and period, the calendar, how the rows were taken, and the last day that they cover."""
    own = periods.own_calendar(times, rows["time"].unique().sort().to_numpy(), columns["time"])
    calendar = periods.chosen_calendar(own, options, columns["time"], are_lines)
    is_summed = are_lines or calendar != own
    rows = order_lines.net_returns(rows, tally).drop("order", strict=False)
    partial = periods.partial_periods(calendar, own, rows["time"].to_numpy(), rows["units"].to_numpy().clip(0))
    last_day = (
        own.starts(own.number(rows["time"].to_numpy().max(keepdims=True)) + 1)[0] - 1 if times.are_dates else None
    )
    rows = rows.with_columns(period=calendar.number(rows["time"].to_numpy()))
    if (n_periods := rows["period"].n_unique()) > periods.MOST_PERIODS:
        raise InputError(
            f"Column {columns['time']} makes {n_periods:,} periods, but the limit is {periods.MOST_PERIODS:,}. "
            "Choose a longer --period, or fit the later part of the file."
        )
    if are_lines:
        rows = screening.without_bulk_orders(rows, calendar, tally)
    lowest = _lowest_lately(rows, own)
    by_size = order_lines.size_discounts(rows if are_lines else rows.clear(), tally)
    rows = order_lines.summed(rows, by_size if are_lines else None, tally) if is_summed else rows
    rows = rows.drop("time", "turn", *["lines"] * (not are_lines), strict=False)
    if "reduced" in rows.columns:
        rows = asked.with_promotions(rows, calendar, columns["regular_price"], tally)
    unusable = unusable.select(*SERIES, period=calendar.number(unusable["time"].to_numpy()))
    rows = with_zeros(rows, unusable, calendar, tally).with_columns(has_sold=pl.col("units") > 0)
    rows = rows.join(by_size.with_columns(by_size=True), on=SERIES, how="left", maintain_order="left")
    rows = rows.join(lowest, on=SERIES, how="left", maintain_order="left")
    span = calendar.span(rows["period"].to_numpy())
    if partial and n_periods > len(partial):
        rows = rows.with_columns(units=pl.when(~pl.col("period").is_in(partial)).then("units"))
        starts = " and of ".join(calendar.label(np.array(partial)))
        tally.notes.append(f"Left out the {calendar.noun} of {starts}, of which the file has only a part.")
    summed = f"{'They are order lines, s' if are_lines else 'S'}ummed into {span}, at the mean price paid"
    return rows, calendar, summed if is_summed else f"They are totals for {span}", last_day


def _lowest_lately(rows: pl.DataFrame, own: Calendar) -> pl.DataFrame:
    """Each series' lowest price before discounts, in the file's own periods that reach into its last 30 days."""
    period = own.number(rows["time"].to_numpy())
    is_recent = period > period.max() - own.periods_in(PRIOR_PRICE_DAYS)
    return rows.filter(is_recent, pl.col("units") >= 0).group_by(SERIES).agg(lowest_lately=pl.col("asked").min())
