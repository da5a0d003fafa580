"""The tax that only a catalogue and the sales together show. A ledger keeps it, so that `review` needs no catalogue."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.sales.table import Sales

_WHICH = {
    "sales": "The catalogue's prices include tax ({}), and those in the sales do not. The list includes it",
    "catalogue": "The prices in the sales include tax ({}), and the catalogue's do not. The list includes it, and a "
    "file to import does not",
    "neither": "The catalogue shows that the prices include tax ({})",
}


class TaxTerms(NamedTuple):
    """net: the file whose prices lack the tax, "sales", "catalogue" or "neither".

    rate: the usual one. others: the products that have another.
    """

    net: str
    rate: float
    others: Mapping[str, float]

    @classmethod
    def of(cls, rates: Mapping[str, float], net: str) -> TaxTerms:
        usual = collections.Counter(rate for rate in rates.values() if rate or not any(rates.values())).most_common(1)
        return cls(net, usual[0][0], {product: rate for product, rate in rates.items() if rate != usual[0][0]})

    @classmethod
    def in_entry(cls, entry: Mapping[str, Any]) -> TaxTerms | None:
        return cls(**entry["tax"]) if entry.get("tax") else None

    def rates_of(self, products: pl.Series) -> NDArray:
        return products.replace_strict(self.others, default=self.rate, return_dtype=pl.Float64).to_numpy()

    @property
    def sentence(self) -> str:
        rates = " and ".join(f"{rate:.1%}" for rate in dict.fromkeys([self.rate, *sorted(self.others.values())]))
        return f"{_WHICH[self.net].format(rates)}. Profit is net of it. If that is wrong, give --tax 0."


def with_tax_terms(sales: Sales, terms: TaxTerms) -> Sales:
    """With the prices that buyers saw, and the rate of tax in them."""
    rate = pl.lit(pl.Series(terms.rates_of(pl.Series(sales.products))).gather(sales.rows["product"]))
    # A product that has never sold has the catalogue's price.
    is_net = pl.col("is_listed").fill_null(False) if "is_listed" in sales.rows.columns else pl.lit(False)
    is_net = {"sales": ~is_net, "catalogue": is_net, "neither": pl.lit(False)}[terms.net]
    factor = pl.when(is_net).then(1 + rate).otherwise(1.0)
    shown = pl.col("^(asked|lowest_lately)$")
    changes = [
        pl.col("price") * factor,
        pl.when(is_net).then((shown * factor).round(2)).otherwise(shown),
        rate.alias("tax"),
    ]
    if "margin_percent" in sales.columns:  # Such a cost follows the price that the shop keeps.
        before = pl.col("tax") if "tax" in sales.rows.columns else pl.lit(0.0)
        changes.append(pl.col("cost") * factor * (1 + before) / (1 + rate))
    columns = sales.columns if "tax" in sales.columns else sales.columns.having("tax", terms.rate)
    return dataclasses.replace(sales, rows=sales.rows.with_columns(changes), columns=columns)
