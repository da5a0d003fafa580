"""Reads the tax that prices include.

Prices stay as customers see them, and each row gets a column `tax` with the rate that its price includes.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import some_of
from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales import orders
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.tally import SERIES, Tally

TAX_WORD = r"(?i)(?<![a-z])(tax(es)?|vat|gst|mwst|ust|tva|btw|iva|moms)(?![a-z])"
_INCLUDED = r"(?i)(?<![a-z])(inc|incl|inkl|included|including|inclusive|enthaltene?)(?![a-z])"
_EXCLUDED = r"(?i)(?<![a-z])(ex|excl?|exkl|excluding|exclusive|net|netto|before|without|not)(?![a-z])"
_NO_TAX_COLUMN = (
    r"(?i)price|preis|total\W*(in|ex|before|with|after)|sales(?![ _-]?tax)|revenue|cost|shipping|discount|number|\bid\b"
)
# No country's rate is higher.
_HIGHEST = 0.5


def tax_columns(table: Table) -> list[str]:
    """Those that are named as a tax, and not as an amount with or without one."""
    named = [name for name in table.frame.columns if re.search(TAX_WORD, _words(name))]
    return [name for name in named if not re.search(_NO_TAX_COLUMN, name) and table.frame[name].count()]


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z]{2})", " ", name)


def says_included(name: str) -> bool:
    return all(re.search(word, _words(name)) for word in (TAX_WORD, _INCLUDED)) and not re.search(_EXCLUDED, name)


def read_tax(table: Table, columns: dict[str, Any], options: ReadingOptions) -> NDArray | None:
    """Each row's tax as the file or the flag states it, or None. Records in `columns` where it came from."""
    if given := options.tax:
        if table.find(given) or not (number := re.fullmatch(r"(\d*\.?\d+) ?(%?)", given)):
            columns["tax"] = table.need("--tax", given)
            return np.abs(read_numbers(table, columns["tax"], options.decimal))
        rate = float(number[1]) / (100 if number[2] or float(number[1]) >= 1 else 1)
        if rate > _HIGHEST:
            raise InputError(f"--tax is {given}, but a rate must be at most {_HIGHEST:.0%}. Write 20 for 20%.")
        columns |= {"tax": rate} if rate else {}
        return np.full(table.frame.height, rate) if rate else None
    price = columns.get("price") or columns["revenue"]
    for name in tax_columns(table) if not re.search(_EXCLUDED, _words(price)) else ():
        if plain_name(name) == "vat" or says_included(name) or says_included(price):
            if re.search(_EXCLUDED, name) or table.frame[name].cast(pl.String).str.contains("(?i)true|false|yes").any():
                continue
            try:
                values = np.abs(read_numbers(table, name, options.decimal))
            except InputError:  # It holds tax codes or customers' tax numbers, and is only named.
                continue
            are_codes = np.isin(values[~np.isnan(values)], [0, 1, 2, 3]).all()
            if np.nansum(values) > 0 and not are_codes and not _is_on_top(table, columns, values, options):
                columns["tax"] = name
                return values
    return None


def _is_on_top(table: Table, columns: Mapping[str, Any], tax: NDArray, options: ReadingOptions) -> bool:
    """Whether a column of totals shows that the tax was added to the price."""
    head = table.take(pl.Series(np.flatnonzero(tax > 0)[:2000]))
    tax = tax[tax > 0][:2000]
    for name in (name for name in table.frame.columns if re.search("(?i)total|gross|paid", name)):
        with contextlib.suppress(InputError):
            total, value, units = (
                read_numbers(head, column, options.decimal)
                for column in (name, columns.get("price") or columns["revenue"], columns["units"])
            )
            value = value * units if "price" in columns else value
            added = np.stack([tax, tax * units, value * tax / 100, value * tax])
            if (np.abs(total - value - added) < 0.02).mean(axis=1).max() > 0.8:
                return True
    return False


def with_rates(rows: pl.DataFrame, columns: Mapping[str, Any], path: Any, tally: Tally) -> pl.DataFrame:
    """Makes `tax` a rate on the net price, whether the file has rates or the amounts of units, lines or orders."""
    if "tax" not in rows.columns:
        return rows
    source = "as --tax says"
    if isinstance(columns["tax"], str):
        rate, kind = _as_rates(rows, columns["tax"])
        rows, source = rows.with_columns(tax=rate), f"from column {columns['tax']}, read as {kind}"
        if (
            usual := rows.select(pl.col("tax").filter(pl.col("tax") != 0).median()).item()
        ) and not 0 < usual <= _HIGHEST:
            raise InputError(
                f"{path}, column {columns['tax']} gives a tax of {usual:.0%}, but a rate must be from 0 to "
                f"{_HIGHEST:.0%}. Name another column or a rate with --tax, or give --tax 0 if the prices include none."
            )
        # Amounts are rounded to cents, and some customers are exempt, so a series' usual rate in each period counts.
        rate = pl.col("tax").clip(0, _HIGHEST)
        rows = rows.with_columns(tax=rate.fill_null(rate.median().over(SERIES)).fill_null(0))
    rates = rows.group_by(SERIES).agg(pl.col("tax").median().round(3))["tax"].value_counts().sort("count", "tax")["tax"]
    tally.notes.append(
        f"The prices include tax ({some_of([f'{rate:.1%}' for rate in rates.reverse()])}), {source}. Costs are taken "
        "as net of it, and so are margins, profit and revenue. --tax 0 turns that off."
    )
    return rows.with_columns(cost=pl.col("cost") / (1 + pl.col("tax"))) if "margin_percent" in columns else rows


def _as_rates(rows: pl.DataFrame, column: str) -> tuple[pl.Expr, str]:
    """The reading that varies least within each series."""
    tax, price = pl.col("tax"), pl.col("price")
    is_percent = rows.select(tax.max().fill_null(0) >= 1).item()
    shares = {"each line's amount": tax / (price * pl.col("units").abs()), "each unit's amount": tax / price}
    if orders.is_for_whole_orders(rows, "tax"):
        shares["each order's amount"] = orders.share_of_order("tax")
    readings = {kind: (share / (1 - share)).fill_nan(None) for kind, share in shares.items()}
    readings["a rate"] = tax / (100 if is_percent else 1)
    if re.search(r"(?i)rate|%|percent|pct|satz", column):
        return readings["a rate"], "a rate"

    def unevenness(kind: str) -> float:
        rate = readings[kind]
        found = rows.select(*SERIES, rate=rate).filter(pl.col("rate").is_finite(), pl.col("rate") != 0)
        size = pl.col("rate").abs().log()
        spread, usual = found.select(
            (size - size.median().over(SERIES)).abs().mean(), usual=pl.col("rate").median()
        ).row(0)
        if spread is None:
            return np.inf
        # Where prices and sizes never vary, only the result can tell: a rate is a round number, and not too high.
        return float(spread + 1e-3 * abs(100 * usual - round(100 * usual)) + 0.02 * (not 0 < usual <= _HIGHEST))

    kind = min(readings, key=unevenness)
    return readings[kind], kind
