"""Parses the prices, discounts, costs and currencies of a sales export."""

from __future__ import annotations

import re

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import CURRENCY, read_numbers
from phantom_market.common.tables import Table
from phantom_market.retail.sales import orders
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import Tally

_SYMBOLS = {
    **{"$": "USD", "US$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "円": "JPY", "₹": "INR"},
    **{"C$": "CAD", "A$": "AUD", "AU$": "AUD", "R": "ZAR", "Rp": "IDR", "Ft": "HUF", "원": "KRW"},
}


def read_money(
    table: Table, columns: Columns, options: ReadingOptions, units: NDArray, tax_beside_revenue: NDArray | float
) -> dict[str, NDArray]:
    """Each row's `price` paid, its price as `asked`, its `cost` or `margin`, and its `units`, negative for a refund."""
    asked = read_numbers(table, columns.money, options.decimal)
    with np.errstate(divide="ignore", invalid="ignore"):
        if "revenue" in columns:
            # Refunds are written with the takings negative, and the units either way.
            units = np.where(asked < 0, -np.abs(units), units)
            asked = np.where(units == 0, np.nan, ((np.abs(asked) + tax_beside_revenue) / np.abs(units)).round(10))
        price = asked
        if "revenue" in columns and not options.revenue and (gross := table.find("gross_sales")):
            asked = np.fmax(np.abs(read_numbers(table, gross, options.decimal) / units).round(10), price)
        if "discount" in columns and not options.discount:
            off = np.abs(read_numbers(table, columns["discount"], options.decimal) / units)
            price = asked - np.nan_to_num(off, posinf=0)
    return {"price": price, "asked": asked, "units": units} | _costs(table, columns, options.decimal)


def _costs(table: Table, columns: Columns, decimal: str | None) -> dict[str, NDArray]:
    """Those that stand in a column. A margin gives a cost only once the price is known."""
    if column := columns.get("cost"):
        cost = read_numbers(table, column, decimal, percent=1.0)
        return {"cost": np.where(cost > 0, cost, np.nan)}
    if column := columns.get("margin_percent"):
        margin = read_numbers(table, column, decimal, percent=1.0)
        if 0 < np.nanmax(margin, initial=0.0) <= 1:
            raise InputError(
                f"{table.path}, column {column}: no margin is above 1, which is ambiguous: --margin_percent "
                "takes 29 for 29%, not 0.29. Multiply the column by 100, or use --cost."
            )
        return {"margin": margin}
    return {}


def with_named_discount(
    rows: pl.DataFrame, table: Table, column: str, options: ReadingOptions, tally: Tally
) -> pl.DataFrame:
    """The column of --discount may hold percentages or shares of the price, or amounts for a line or for an order."""
    asked, units = pl.col("asked"), pl.col("units").abs()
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
    return rows.with_columns(price=price.round(10)).drop("off")


def currency_of(cells: pl.Expr) -> pl.Expr:
    """The currency that each cell names, by its code where its symbol has only one."""
    mark = cells.str.extract(f"({CURRENCY})").str.replace_all("[ .]", "").replace(_SYMBOLS)
    return pl.when(~mark.is_in(["NAN", "N/A"])).then(mark)


def check_currencies(table: Table, columns: Columns, markets: pl.Series) -> list[str]:
    """The currencies that the file names. A market with two is refused."""
    found: set[str] = set()
    for column in filter(None, (columns.money, columns.get("currency"))):
        cells = table.frame[column]
        if cells.dtype != pl.String or cells.cast(pl.Float32, strict=False).null_count() == cells.null_count():
            continue
        pairs = pl.DataFrame({"market": markets, "cell": cells}).unique()
        cell = pl.col("cell").str.to_uppercase() if column == columns.get("currency") else pl.col("cell")
        pairs = pairs.select("market", mark=currency_of(cell)).drop_nulls().unique()
        if (mixed := pairs.filter(pl.len().over("market") > 1)).height:
            raise InputError(
                f"{table.path}, column {column} mixes {' and '.join(mixed['mark'].unique().sort())} within a market, "
                "but its prices must be in one currency. Convert them, split the file, or name a column with --market "
                "that tells the currencies apart."
            )
        found = set(pairs["mark"]) or found
    return sorted(found)
