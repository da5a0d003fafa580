"""Parses a table's text into each row's series, time, units and money, before any row is screened."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.tables import TOTAL, Table
from phantom_market.retail.sales import copies, orders, periods
from phantom_market.retail.sales.exports import export_of
from phantom_market.retail.sales.identities import names_in
from phantom_market.retail.sales.money import read_money
from phantom_market.retail.sales.names import MOST_PRODUCTS, check_products, numbered
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.periods import Times
from phantom_market.retail.sales.tally import SERIES, Tally
from phantom_market.retail.sales.tax import read_tax

NO_NAME = "(none)"
_LARGEST_USUAL_LINE = 5


def with_plain_columns(table: Table, options: ReadingOptions) -> Table:
    """Without the lists and the like that a Parquet or JSON file may hold. `--units 1` adds a column of ones."""
    frame = table.frame.select(
        cells for cells in table.frame if not (cells.dtype.is_nested() or cells.dtype in (pl.Duration, pl.Binary))
    )
    if options.units == "1" and "1" not in frame.columns:
        frame = frame.with_columns(pl.lit(1).alias("1"))
    return dataclasses.replace(table, frame=frame)


def without_footers(table: Table, columns: Mapping[str, Any], tally: Tally) -> Table:
    """Leaves out the rows that say something about the export, and would fail to be read as sales."""
    reasons = {}
    if "time" in columns and table.frame[columns["time"]].dtype == pl.String:
        reasons["totals in place of a time"] = pl.col(columns["time"]).str.contains(f"^({TOTAL})$")
    if footer := export_of(table).footer:
        reasons["the export's footer"] = pl.any_horizontal(pl.nth(0, 1).cast(pl.String).str.contains(footer))
    kept = pl.DataFrame({"row": table.lines}).with_row_index()
    for reason, applies in reasons.items():
        kept = tally.without(kept, reason, table.frame.select(applies).to_series().gather(kept["index"]))
    return table if kept.height == table.frame.height else table.take(kept["index"])


def read_names(
    table: Table, columns: Mapping[str, Any], options: ReadingOptions, tally: Tally
) -> tuple[pl.DataFrame, dict[str, list[str]]]:
    """Every row's number in the file and the indices of its market, product and category; and those names."""
    names = {role: ["all"] for role in SERIES}
    cells = {"row": table.lines} | {role: pl.zeros(table.frame.height, pl.Int32, eager=True) for role in SERIES}
    named = [columns[role] for role in SERIES if role in columns]
    if named and table.frame.height > MOST_PRODUCTS:
        check_products(table.path, table.frame.select(*dict.fromkeys(named)).n_unique(), "products")
    for role in (role for role in (*SERIES, "category") if role in columns):
        found = names_in(table, role, columns[role], bool(options.column_for(role)) or role == "category", tally.notes)
        # Online orders have no till, and so no location.
        if (role == "category" or (role == "market" and "order" in columns)) and found.has_nulls():
            tally.notes += [f"Rows with a blank {columns[role]} are the market {NO_NAME}."] * (role == "market")
            found = found.fill_null(NO_NAME)
        cells[role], names[role] = numbered(found, role, tally.notes if role != "category" else [])
    return pl.DataFrame(cells), names


def read_amounts(table: Table, columns: dict[str, Any], options: ReadingOptions, tally: Tally) -> pl.DataFrame:
    """Every row's units, money and controls, and what the file says of its order."""
    units = read_numbers(table, columns["units"], options.decimal)
    if (is_return := orders.marked_returns(table, tally)) is not None:
        units = np.where(is_return, -np.abs(units), units)
    numbers = read_money(table, columns, options, units)
    if "refunded" in columns:
        refunded = np.nan_to_num(np.abs(read_numbers(table, columns["refunded"], options.decimal)))
        numbers["units"] = numbers["units"] - np.minimum(refunded, numbers["units"].clip(0))
        tally.notes.append(f"Netted column {columns['refunded']} against the units.")
    for role in ("order_discount", "subtotal", "regular_price", "stock", "competitor_price"):
        if role in columns:
            numbers[role] = read_numbers(table, columns[role], options.decimal)
    if (tax := read_tax(table, columns, options)) is not None:
        numbers["tax"] = tax
    for k, column in enumerate(columns["controls"]):
        numbers[f"control_{k}"] = values = read_numbers(table, column, options.decimal)
        is_blank = np.isnan(values)
        if is_blank.any() and (values != 0).all() and (is_blank.mean() > 0.3 or np.ptp(values[~is_blank]) == 0):
            tally.notes.append(f"Column {column} has blanks and no 0, so its blanks are taken as 0.")
            values[is_blank] = 0.0
    rows = pl.DataFrame({name: pl.Series(values, nan_to_null=True) for name, values in numbers.items()})
    for role in (role for role in ("order", "line") if role in columns):
        ids = pl.when(pl.col(columns[role]).is_not_null()).then(pl.col(columns[role]).hash())
        rows = rows.with_columns(table.frame.select(ids.alias(role)))
    if (undone := orders.undone(table, columns)) is not None:
        rows = rows.with_columns(undone=undone)
    if options.discount:
        rows = _with_named_discount(rows, table, columns, options, tally)
    return rows


def _with_named_discount(
    rows: pl.DataFrame, table: Table, columns: Mapping[str, Any], options: ReadingOptions, tally: Tally
) -> pl.DataFrame:
    """The column of --discount may hold percentages or shares of the price, or amounts for a line or for an order."""
    column, asked, units = columns["discount"], pl.col("asked"), pl.col("units").abs()
    values = pl.Series("off", np.abs(read_numbers(table, column, options.decimal, percent=1.0)), nan_to_null=True)
    rows, off = rows.with_columns(values), pl.col("off").fill_null(0)
    is_named = bool(re.search(r"(?i)%|percent|pct|rate", column))
    has_sign = table.frame[column].cast(pl.String).str.contains("%").any()
    # Amounts below 1 may be cents, but they would not be the same few for every price and size.
    is_small = rows.select((off.max() <= 1) & (is_named | (asked.median() > 3) & (off.n_unique() <= 20))).item()
    is_too_much = rows.select(((off > asked * units).sum() > 0.2 * (off > 0).sum()) & (off.max() <= 100)).item()
    is_for_orders = orders.is_for_whole_orders(rows.with_columns(price=asked), "off")
    if is_named or has_sign or is_small or (is_too_much and not is_for_orders):
        is_share = is_small and not has_sign
        price, kind = asked * (1 - off / (1 if is_share else 100)), "a share" if is_share else "a percentage"
        kind += " of the price"
    elif is_for_orders:
        return rows.rename({"off": "order_discount"})
    else:
        price, kind = pl.when(units > 0).then(asked - off / units).otherwise(asked), "an amount for the whole row"
    tally.notes.append(f"Took column {column} off the price, as {kind}.")
    cost = pl.col("cost") * (price / pl.col("price") if "margin_percent" in columns else 1)
    return rows.with_columns(price=price.round(10), cost=cost).drop("off")


def read_when(
    table: Table,
    rows: pl.DataFrame,
    columns: dict[str, Any],
    options: ReadingOptions,
    tally: Tally,
    needs_dates: bool,
) -> Times | None:
    """Reads the times. An unreadable column is ignored with a note, if no flag named it and the sums do not need it."""
    if not (column := columns.get("time")):
        return None
    is_needed = bool(options.time or options.period) or "order" in columns
    problem: str | None
    try:
        times = periods.read_days(table, column, options.date_order)
    except InputError as error:
        is_date = table.frame[column].cast(pl.String).str.contains(r"\d[-/.]\d").any()
        are_totals = copies.are_large(rows) and not copies.has_repeats(rows.with_columns(time=table.frame[column]))
        if is_needed or (is_date and (needs_dates or not are_totals)):
            raise
        problem = re.split(r"\. (Write|Give)", str(error))[0]
    else:
        if times.are_dates or not (problem := _why_no_period(rows.with_columns(time=times.values), times)):
            return dataclasses.replace(times, turn=_turns(table, columns, times))
        if is_needed or not (rows["units"] > _LARGEST_USUAL_LINE).any():
            raise InputError(
                f"{table.path}, column {column} cannot be the time: {problem}. Name a column of dates with --time."
            )
    tally.notes.append(f"Column {columns.pop('time')} is not used as the time: {problem}. --time can name one.")
    return None


def _turns(table: Table, columns: Mapping[str, Any], times: Times) -> pl.Series | None:
    """What puts the rows of one day in order: the time of day, or else the order's number if those rise with time."""
    for name in dict.fromkeys((columns["time"], *table.candidates("time", "order_time", "transaction_time"))):
        if (clock := periods.read_clock(table.frame[name])) is not None:
            return clock
    if "order" not in columns:
        return None
    ids = table.frame[columns["order"]].cast(pl.String)
    if (numbers := ids.cast(pl.Int64, strict=False)).null_count() > ids.null_count():
        numbers = ids.str.extract(r"(\d{1,18})\D*$").cast(pl.Int64)
    days = pl.DataFrame({"time": times.values, "number": numbers}).drop_nulls().group_by("time").median().sort("time")
    return numbers if days.select((pl.col("number").diff() > 0).mean().fill_null(0) > 0.9).item() else None


def _why_no_period(rows: pl.DataFrame, times: Times) -> str | None:
    """Whether numbers fail to count periods, as weeks do over a new year without the year."""
    if times.values.n_unique() > periods.MOST_PERIODS:
        return f"it has over {periods.MOST_PERIODS:,} values"
    if times.labels or (times.values > 53).any():
        return None
    steps = rows.select(pl.col("time").diff().over(SERIES)).to_series().drop_nulls().to_numpy()
    steps = steps[steps != 0] * (1 if (steps > 0).sum() >= (steps < 0).sum() else -1)
    wraps = np.sum(steps < -0.8 * np.ptp(times.values.drop_nulls().to_numpy()))
    if len(steps) > 5 and (steps > 0).mean() > 0.8 and wraps > 0.3 * rows.select(SERIES).n_unique():
        return "its numbers start again, as they do in a new year, and no column is named year"
    return None
