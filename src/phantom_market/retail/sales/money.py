"""Reads the prices, costs and currencies of a sales export."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import CURRENCY, read_numbers
from phantom_market.common.tables import Table
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.usual_names import USUAL_NAMES

_SYMBOLS = {"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "C$": "CAD", "A$": "AUD"}


def read_money(table: Table, columns: dict[str, Any], options: ReadingOptions, units: NDArray) -> dict[str, NDArray]:
    """Each row's `price` paid, its price as `asked`, its `cost` and its `units`, which are negative for a refund."""
    asked = read_numbers(table, columns.get("price") or columns["revenue"], options.decimal)
    with np.errstate(divide="ignore", invalid="ignore"):
        if "revenue" in columns:
            # Refunds are written with the takings negative, and the units either way.
            units = np.where(asked < 0, -np.abs(units), units)
            asked = np.where(units == 0, np.nan, np.abs(asked / units).round(10))
        price = asked
        if "revenue" in columns and not options.revenue and (gross := table.find("gross_sales")):
            asked = np.fmax(np.abs(read_numbers(table, gross, options.decimal) / units).round(10), price)
        if "discount" in columns and not options.discount:
            price = asked - np.nan_to_num(
                np.abs(read_numbers(table, columns["discount"], options.decimal) / units), posinf=0
            )
    cost = _costs(table, options, price, columns)
    return {"price": price, "asked": asked, "units": units, "cost": np.where(cost > 0, cost, np.nan)}


def _costs(table: Table, options: ReadingOptions, price: NDArray, columns: dict[str, Any]) -> NDArray:
    """Each row's unit cost, or NaN. Records in `columns` where it came from."""
    if options.cost and options.margin_percent:
        raise InputError("--cost and --margin_percent both give the costs, so only one may be given. Drop one.")
    roles = ("cost", "margin_percent")
    role = next((role for role in roles if options.column_for(role)), None) or next(
        (r for r in roles if table.find(*USUAL_NAMES[r])), None
    )
    if role is None:
        return np.full(len(price), np.nan)
    given = options.column_for(role)
    if given and not table.find(given) and (number := re.fullmatch(r"(\d*\.?\d+)(%?)", given)):
        value = float(number[1])
        if (role == "margin_percent" and value >= 100) or (role == "cost" and (not value or number[2])):
            raise InputError(
                f"--{role} is {given}, but it must leave a cost above 0. Give another number, or a column."
            )
        if role == "margin_percent" and 0 < value < 1 and not number[2]:
            raise InputError(
                f"--margin_percent is {given}, which is ambiguous: it takes a percentage, not a share. "
                f"Write {100 * value:g} for {100 * value:g}%, or {given}% if the margin is really so thin."
            )
        columns[role], values = value, np.full(len(price), value)
    else:
        columns[role] = table.need(f"--{role}", given, USUAL_NAMES[role])
        values = read_numbers(table, columns[role], options.decimal, percent=1.0)
        if role == "margin_percent" and 0 < np.nanmax(values, initial=0.0) <= 1:
            raise InputError(
                f"{table.path}, column {columns[role]}: no margin is above 1, which is ambiguous: --margin_percent "
                "takes 29 for 29%, not 0.29. Multiply the column by 100, or use --cost."
            )
    return values if role == "cost" else price * (1 - values / 100)


def whole_takings(rows: pl.DataFrame, n_markets: int) -> NDArray:
    """bool (markets,): whether nearly every row's takings are a whole number."""
    takings = pl.col("asked") * pl.col("units")
    is_whole = (pl.col("asked") % 1 == 0) | ((takings - takings.round()).abs() < 1e-4)
    found, whole = rows.group_by("market").agg(share=is_whole.mean()), np.zeros(n_markets, bool)
    whole[found["market"].to_numpy()] = found["share"].to_numpy() > 0.99
    return whole


def check_currencies(table: Table, columns: Mapping[str, Any], markets: pl.Series) -> list[str]:
    """The currencies that the file names. A market with two is refused."""
    found: set[str] = set()
    for column in filter(None, (columns.get("price") or columns["revenue"], columns.get("currency"))):
        cells = table.frame[column]
        if cells.dtype != pl.String or cells.cast(pl.Float32, strict=False).null_count() == cells.null_count():
            continue
        pairs = pl.DataFrame({"market": markets, "cell": cells}).unique()
        mark = pl.col("cell").str.to_uppercase() if column == columns.get("currency") else pl.col("cell")
        pairs = pairs.select("market", mark=mark.str.extract(f"({CURRENCY})").replace(_SYMBOLS)).drop_nulls().unique()
        pairs = pairs.filter(~pl.col("mark").is_in(["NAN", "N/A"]))
        if (mixed := pairs.filter(pl.len().over("market") > 1)).height:
            raise InputError(
                f"{table.path}, column {column} mixes {' and '.join(mixed['mark'].unique().sort())} within a market, "
                "but its prices must be in one currency. Convert them, split the file, or name a column with --market "
                "that tells the currencies apart."
            )
        found = set(pairs["mark"]) or found
    return sorted(found)
