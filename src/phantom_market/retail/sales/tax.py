"""Finds the tax that prices include, from a flag, from the names of columns, or from how their amounts add up.

Prices stay as customers see them, and each row gets a column `tax` with the rate that its price includes.
"""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import some_of
from phantom_market.common.errors import InputError
from phantom_market.common.numbers import are_numbers, read_numbers
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales import orders
from phantom_market.retail.sales.exports import Export
from phantom_market.retail.sales.money import currency_of
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.roles import Columns, prices_in
from phantom_market.retail.sales.tally import SERIES, Tally

TAX_WORD = r"(?i)(?<![a-z])(tax(es)?|vat|gst|mwst|ust|tva|btw|iva|moms)(?![a-z])"
_INCLUDED = r"(?i)(?<![a-z])(inc|incl|inkl|included|including|inclusive|enthaltene?)(?![a-z])"
_EXCLUDED = r"(?i)(?<![a-z])(ex|excl?|exkl|excluded|excluding|exclusive|net|netto|before|without|w/o|not|ht)(?![a-z])"
_NO_TAX_COLUMN = (
    r"(?i)price|preis|total\W*(in|ex|before|with|after)|sales(?![ _-]?tax)|revenue|cost|shipping|discount|number|\bid\b"
)
# No country's rate is higher.
_HIGHEST = 0.5
# The standard and reduced rates of value-added tax that countries have.
VAT_RATES = (
    np.array([2.1, 2.5, 2.6, 3, 4, 5, 5.5, 6, 7, 7.5, 7.7, 8, 8.1, 9, 10, 11, 12, 13, 13.5, *range(14, 26), 25.5, 27])
    / 100
)
# In these currencies tax is added at the till, at any rate up to this one.
_SALES_TAX_CURRENCIES, _HIGHEST_SALES_TAX = ("USD", "CAD"), 0.155
# 25% within a price is the same amount as 20% on top of it.
_WITH_25_PERCENT = ("SEK", "DKK", "NOK", "kr")
_MOST_RATES, _SAMPLE_ROWS = 3, 5_000
# So many of the taxed rows must add up, to within a few cents, for a sum to show anything.
_MOST_ROWS, _CENTS = 0.8, 0.025


class FoundTax(NamedTuple):
    """source: the column, or the one rate, of the tax that prices include. It is None if they include none.

    values: each row's `tax` as a rate, or its `stated_tax`, which may be a rate or an amount.
    beside_revenue: the tax that each row's revenue lacks, although buyers saw it in the price.
    on_top: the rates of a tax that seems to be added to the prices.
    """

    source: str | float | None = None
    values: dict[str, NDArray] = {}  # noqa: RUF012
    beside_revenue: NDArray | float = 0.0
    on_top: tuple[float, ...] = ()


def tax_columns(table: Table) -> list[str]:
    """Those that are named as a tax, and not as an amount with or without one."""
    named = [name for name in table.frame.columns if re.search(TAX_WORD, _words(name))]
    return [
        name
        for name in named
        if not re.search(_NO_TAX_COLUMN, name) and not says_excluded(name) and table.frame[name].count()
    ]


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z]{2})", " ", name)


def says_included(name: str) -> bool:
    ways = (TAX_WORD, _INCLUDED), ("(?i)price|preis|prix", "(?i)gross|brutto|ttc")
    return any(all(re.search(word, _words(name)) for word in words) for words in ways) and not says_excluded(name)


def says_excluded(name: str) -> bool:
    return bool(re.search(_EXCLUDED, _words(name)))


def given_rate(given: str) -> float | None:
    """The rate that `--tax` gives, unless it names a column."""
    if not (number := re.fullmatch(r"(\d*\.?\d+) ?(%?)", given)):
        return None
    if (rate := float(number[1]) / (100 if number[2] or float(number[1]) >= 1 else 1)) > _HIGHEST:
        raise InputError(f"--tax is {given}, but a rate must be at most {_HIGHEST:.0%}. Write 20 for 20%.")
    return rate


def rates_between(
    table: Table, column: str, decimal: str | None, units: str | None = None
) -> tuple[str, NDArray] | None:
    """If a column of money has a twin without tax, for one unit or for all `units`: its name, and each row's rate."""
    twins = [name for name in table.frame.columns if re.search("(?i)price|preis|total|sales|revenue|amount", name)]
    for twin in (name for name in twins if name != column and says_excluded(name)):
        if says_included(column) or re.search(TAX_WORD, _words(twin)):
            ratio = prices_in(table, column, decimal) / prices_in(table, twin, decimal)
            for rates in [ratio - 1, ratio * prices_in(table, units, decimal) - 1] if units else [ratio - 1]:
                rates = nearest_rates(rates)
                if (
                    np.isin(rates, VAT_RATES).any()
                    and np.mean(np.isin(rates, VAT_RATES) | (np.abs(rates) < 1e-3)) > 0.6
                ):
                    return twin, np.where((rates > -1e-3) & (rates <= _HIGHEST), rates.clip(0), np.nan)
    return None


def nearest_rates(rates: NDArray, within: NDArray | float = 0.003) -> NDArray:
    """Amounts are rounded to cents, so a rate that is that close to a country's is taken to be it."""
    nearest = VAT_RATES[np.searchsorted((VAT_RATES[1:] + VAT_RATES[:-1]) / 2, np.nan_to_num(rates))]
    return np.where(np.abs(rates - nearest) <= within, nearest, rates)


def find_tax(table: Table, export: Export, columns: Columns, options: ReadingOptions) -> FoundTax:
    if options.tax and not table.find(options.tax) and (rate := given_rate(options.tax)) is not None:
        return FoundTax(rate, {"tax": np.full(table.frame.height, rate)}) if rate else FoundTax()
    if options.tax:
        column = table.need("--tax", options.tax)
        return FoundTax(column, {"stated_tax": np.abs(read_numbers(table, column, options.decimal))})
    on_top: tuple[float, ...] = ()
    for column in filter(lambda name: _holds_tax(table, name), tax_columns(table)):
        tax = np.abs(read_numbers(table, column, options.decimal))
        taxed = _TaxedRows.of(table, tax, columns, options.decimal)
        if taxed.is_part_of_gross():
            return FoundTax(column, {"stated_tax": tax}, beside_revenue=np.nan_to_num(tax))
        if taxed.is_within_total(export):
            return FoundTax(column, {"tax": _rates_of_orders(table, tax, export, columns, options.decimal)})
        if not says_excluded(columns.money) and not taxed.is_added_to_total() and taxed.is_included(column, export):
            return FoundTax(column, {"stated_tax": tax})
        on_top = on_top or taxed.rates(is_included=False)[0]
    if twin := rates_between(table, columns.money, options.decimal, columns["units"] if "price" in columns else None):
        return FoundTax(twin[0], {"tax": twin[1]})
    return FoundTax(on_top=on_top)


def _holds_tax(table: Table, column: str) -> bool:
    """It may instead hold flags, tax codes or customers' tax numbers."""
    cells = table.frame[column].drop_nulls().unique().cast(pl.String)
    is_code = cells.str.contains(r"(?i)^([0-3]([.,]0*)?|true|false|yes|no|y|n)$")
    return bool(are_numbers(cells).all()) and not is_code.all()


@dataclasses.dataclass(frozen=True)
class _TaxedRows:
    """Some rows with a positive `tax`, whose sums may show whether it is part of the price."""

    table: Table
    tax: NDArray
    columns: Columns
    decimal: str | None

    @classmethod
    def of(cls, table: Table, tax: NDArray, columns: Columns, decimal: str | None) -> _TaxedRows:
        is_used = tax > 0
        if "order" in columns:  # An amount may be a whole order's, which matters least in orders of one line.
            is_alone = is_used & table.frame[columns["order"]].is_unique().to_numpy()
            is_used = is_alone if is_alone.sum() > 0.1 * is_used.sum() else is_used
        rows = np.flatnonzero(is_used)[:: 1 + is_used.sum() // _SAMPLE_ROWS]
        return cls(table.take(pl.Series(rows)), tax[rows], columns, decimal)

    def amounts(self, *names: str) -> NDArray:
        """Those of the first of these columns that the table has, with 0 for any that is missing."""
        column = self.table.find(*names)
        return np.nan_to_num(prices_in(self.table, column, self.decimal)) if column else np.zeros(len(self.tax))

    @property
    def units(self) -> NDArray:
        return np.maximum(self.amounts(self.columns["units"]), 1e-9)

    @property
    def value(self) -> NDArray:
        return self.amounts(self.columns.money) * (self.units if "price" in self.columns else 1)

    def agree(self, first: NDArray, second: NDArray) -> bool:
        return bool(np.sum(np.abs(first - second) < np.minimum(_CENTS, self.tax / 2)) > _MOST_ROWS * len(self.tax))

    def is_part_of_gross(self) -> bool:
        """Whether net sales lack the tax, which the gross sales, and so the prices, have."""
        gross = self.amounts("gross_sales") - self.amounts("discounts", "discount")
        return "revenue" in self.columns and self.agree(gross, self.value + self.tax)

    def is_within_total(self, export: Export) -> bool:
        """Whether an order's total is only its goods and its shipping, although it has tax."""
        total, subtotal, shipping = (self.amounts(*export.names(role)) for role in ("total", "subtotal", "shipping"))
        # Some systems state the subtotal before the order's discount.
        rests = subtotal + shipping, subtotal + shipping - self.amounts(*export.names("order_discount"))
        nearest = np.where(np.abs(total - rests[0]) < np.abs(total - rests[1]), *rests)
        return "order" in self.columns and bool(total.any()) and self.agree(total, nearest)

    def is_added_to_total(self) -> bool:
        totals = [self.amounts(name) for name in self.table.frame.columns if re.search("(?i)total|gross|paid", name)]
        readings = self.tax, self.tax * self.units, self.value * self.tax / 100, self.value * self.tax
        return any(self.agree(total, self.value + added) for total in totals for added in readings)

    def is_included(self, column: str, export: Export) -> bool:
        """By the names of the columns, or since only then does the tax come to rates that countries have."""
        if says_included(column) or says_included(self.columns.money):
            return len(self.tax) > 0
        cells = self.table.frame[self.columns.get("currency") or self.columns.money].cast(pl.String)
        currencies = set(pl.select(currency_of(pl.lit(cells))).to_series().drop_nulls())
        may_be_sales_tax = not currencies or bool(currencies.intersection(_SALES_TAX_CURRENCIES))
        if export.includes_vat and not may_be_sales_tax:
            return True
        if_included, if_added = (self.rates(is_included)[1] for is_included in (True, False))
        if plain_name(column) == "vat":  # That is included unless its amounts, or a column of net ones, say otherwise.
            is_net = any(
                self.agree(self.amounts(name), self.value) for name in self.table.frame.columns if says_excluded(name)
            )
            is_nordic = if_included >= if_added and bool(currencies.intersection(_WITH_25_PERCENT))
            return len(self.tax) > 0 and not is_net and (is_nordic or if_added < max(_MOST_ROWS, if_included))
        if may_be_sales_tax and len(self.tax):
            if_added = max(if_added, float(np.mean(self.tax < _HIGHEST_SALES_TAX * self.value)))
        return if_included > max(_MOST_ROWS, if_added + 0.2)

    def rates(self, is_included: bool) -> tuple[tuple[float, ...], float]:
        """The few rates that give the tax of most rows, as an amount for a line or a unit, and those rows' share."""
        shares = VAT_RATES / (1 + VAT_RATES) if is_included else VAT_RATES
        rounding = 0.51 if (self.tax % 1 == 0).all() and self.tax.sum() > 20 * len(self.tax) else 0.0051
        best: tuple[tuple[float, ...], float] = (), 0.0
        for value in (self.value, self.value / self.units):
            fits = np.abs(self.tax - shares[:, None] * value) <= rounding * np.ceil(self.units)
            found, is_left = list[float](), np.ones(len(self.tax), bool)
            while len(found) < _MOST_RATES and (counts := (fits & is_left).sum(axis=1)).max() > 0.05 * len(is_left):
                found.append(float(VAT_RATES[counts.argmax()]))
                is_left &= ~fits[counts.argmax()]
            if found and 1 - is_left.mean() > best[1]:
                best = tuple(found), float(1 - is_left.mean())
        return best


def _rates_of_orders(table: Table, tax: NDArray, export: Export, columns: Columns, decimal: str | None) -> NDArray:
    """Each line's rate is its order's, whose tax is on its shipping too."""
    total = prices_in(table, table.need("--tax", None, export.names("total")), decimal)
    rates = pl.Series(nearest_rates(tax / (total - tax)), nan_to_null=True)
    return (
        table.frame.select(order=columns["order"], rate=rates)
        .select(pl.col("rate").max().over("order"))
        .to_series()
        .to_numpy()
    )


def with_rates(rows: pl.DataFrame, columns: Columns, path: Path, tally: Tally) -> pl.DataFrame:
    """Makes `tax` a rate on the net price, whether the file has rates or the amounts of units, lines or orders."""
    if "tax" not in columns:
        return rows
    source = f"by column {columns['tax']}" if columns.get("tax") else "as --tax says"
    if "stated_tax" in rows.columns:
        rows = rows.rename({"stated_tax": "tax"})
        rate, kind = _as_rates(rows, columns["tax"])
        rows, source = rows.with_columns(tax=rate), f"from column {columns['tax']}, read as {kind}"
        usual = rows.select(pl.col("tax").filter(pl.col("tax") != 0).median()).item()
        if usual and not 0 < usual <= _HIGHEST:
            raise InputError(
                f"{path}, column {columns['tax']} gives a tax of {usual:.0%}, but a rate must be from 0 to "
                f"{_HIGHEST:.0%}. Name another column or a rate with --tax, or give --tax 0 if the prices include none."
            )
    if columns.get("tax"):
        # Amounts are rounded to cents, and some customers are exempt, so a series' usual rate in each period counts.
        rate = pl.col("tax").clip(0, _HIGHEST)
        rows = rows.with_columns(tax=rate.fill_null(rate.median().over(SERIES)).fill_null(0))
    rates = rows.group_by(SERIES).agg(pl.col("tax").median().round(3))["tax"].value_counts().sort("count", "tax")["tax"]
    tally.notes.append(
        f"The prices include tax ({some_of([f'{rate:.1%}' for rate in rates.reverse()])}), {source}. Costs are taken "
        "as net of it, and so are margins, profit and revenue. --tax 0 turns that off."
    )
    return rows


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
