"""Refuses a file that does not have the shape of a sales table, and says why."""

from __future__ import annotations

import re

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table
from phantom_market.common.times import MONTHS
from phantom_market.retail.sales.exports import Export
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.usual_names import USUAL_NAMES

_SHAPE = "Sales need one table with a row for each product and period, or for each order line, with its price and units"
_PERIOD = rf"(?i)(d|day|w|wk|week|month|kw)?[ _-]?\d[\d/. :W-]*|({'|'.join(MONTHS)})[a-z]*([ _-]?\d+)?"
# As in "2 x Mug, 1 x Tee".
_BASKET = r"^\d+ ?\u00d7 |^\d+ ?x .+[,;|] ?\d+ ?x "


def refuse_described(table: Table, export: Export, options: ReadingOptions) -> None:
    if export.refusal and not options.product:
        raise InputError(f"{table.path} looks like {export.name}. {export.refusal}.")


def check_columns(table: Table, columns: Columns, notes: list[str]) -> None:
    """Refuses a table that lacks a role which no sale can do without."""
    lacking = [
        role for role in ("price", "units") if role not in columns and (role == "units" or "revenue" not in columns)
    ]
    periods = [name for name in table.frame.columns if re.fullmatch(_PERIOD, name)]
    if lacking and len(periods) >= 5:
        raise InputError(
            f"{table.path} is a wide table, with a column for each period ({periods[0]} to {periods[-1]}). {_SHAPE}. "
            "Unpivot those columns into rows, and join each row's price to it."
        )
    if "product" not in columns:
        if lacking or not _is_one_product(table, columns):
            _refuse_without(table, "product", "--product", "")
        notes.append("No column names a product, so all rows are one. --product can name a column.")
    elif (cells := table.frame[columns["product"]]).dtype == pl.String:
        baskets = (distinct := cells.unique().drop_nulls()).filter(distinct.str.contains(_BASKET))
        if len(baskets) > 0.4 * len(distinct):
            raise InputError(
                f"{table.path}, column {cells.name} holds whole orders, such as {baskets.min()!r}, which does not say "
                f"what each product was sold for. {_SHAPE}. Export one row for each item."
            )
    for role in lacking:
        advice = f" {_SHAPE}, so join prices and units if they lie in separate files."
        if role == "price":
            _refuse_without(table, role, "--price or --revenue", advice)
        _refuse_without(table, role, "--units", f"{advice} If each row is one unit, give --units 1.")
    if "order" in columns and "time" not in columns:
        raise InputError(
            f"{table.path} has order lines (column {columns['order']}) but no time, and one order's size says little "
            "of demand. Export the orders' dates, and name them with --time. Its columns are: "
            f"{', '.join(table.frame.columns)}."
        )


def _refuse_without(table: Table, role: str, flags: str, advice: str) -> None:
    try:
        table.need(flags, None, USUAL_NAMES[role])
    except InputError as error:
        raise InputError(f"{error}{advice}") from None
    raise InputError(f"{table.path} has no column left for the {role}. Name one with --{role}.")


def _is_one_product(table: Table, columns: Columns) -> bool:
    """Rows of one time may be several products, whose column has an unusual name or was left out of the export."""
    keys = [columns[role] for role in ("market", "time") if role in columns]
    if "time" in columns and not table.frame.select(keys).is_duplicated().any():
        return True
    known = {*columns.names.values(), *table.candidates(*USUAL_NAMES["cost"], *USUAL_NAMES["margin_percent"])}
    if any(cells.n_unique() > 1 for cells in table.frame if cells.name not in known):
        return False
    # One product has about one price at a time.
    prices = table.frame.group_by(keys or pl.lit(0)).agg(n=pl.col(columns.get("price") or columns["units"]).n_unique())
    return "time" not in columns or ("price" in columns and bool(prices.select(pl.col("n").mean() < 1.2).item()))
