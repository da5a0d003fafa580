"""Finds the tax that lies between a catalogue's prices and those in the sales, where only one of them includes it."""

from __future__ import annotations

import collections
import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.sales import tax
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tax_terms import TaxTerms

# A price less its tax is rounded to cents, so two prices agree if they are this close, in money and relatively.
_CENT, _CLOSE = 0.011, 0.001
# The share of the products that must show a rate: on its own, and where something else names that rate too.
_MOST, _SOME = 0.6, 0.3
_MOST_RATES = 3
_PRICES = ("price", "regular_price", "sale_price", "floor", "ceiling")


def tax_between(
    rows: pl.DataFrame,
    sales: Sales,
    catalogue: Catalogue,
    options: CatalogueOptions,
    step: float,
    last: TaxTerms | None,
) -> TaxTerms | None:
    """`rows` are the catalogue's, with the last prices `paid` and `listed`. `last` is what the last list found."""
    if options.tax and tax.given_rate(options.tax) == 0:
        return None
    rows = rows.drop_nulls(["price", "paid"])
    rows = recent if (recent := rows.filter(pl.col("revenue") > 0)).height else rows
    if last and last.net != "neither" and _agreeing(rows, last) >= _agreeing(rows, None):
        return last
    # A price that our own list has set says nothing of tax.
    unlisted = rows.filter(~_agree(rows["price"].to_numpy(), rows["listed"].to_numpy()))
    for net in ("sales", "catalogue") if unlisted.height else ():
        if terms := _with_one_net(unlisted, net, _named_rates(net, sales, catalogue), step, rows.height):
            return terms
    if catalogue.has("tax") and "tax" not in sales.columns:
        return TaxTerms.of(
            dict(catalogue.rows.drop_nulls("tax").select("product", pl.col("tax").round(3)).rows()), "neither"
        )
    return None


def _agree(first: NDArray, second: NDArray) -> NDArray:
    return np.abs(first - second) <= _CENT + _CLOSE * second


def _agreeing(rows: pl.DataFrame, terms: TaxTerms | None) -> int:
    """How many of the catalogue's prices are, on these terms, the last one paid or listed."""
    with_tax = 1 + terms.rates_of(rows["product"]) if terms else 1.0
    price = rows["price"].to_numpy() * (with_tax if terms and terms.net == "catalogue" else 1.0)
    paid = rows["paid"].to_numpy() * (with_tax if terms and terms.net == "sales" else 1.0)
    return int(np.sum(_agree(price, paid) | (_agree(price, rows["listed"].to_numpy()) & bool(terms))))


def _named_rates(net: str, sales: Sales, catalogue: Catalogue) -> NDArray:
    """The rates that something else than the prices supports, if that file is `net`: a flag, a column or a header."""
    own, theirs = sales.columns.money, catalogue.columns["price"]
    stated = np.unique(tax.nearest_rates(sales.column("tax", np.nan)))
    stated = stated[stated > 0]
    if net == "sales":
        is_named = tax.says_included(theirs) or (tax.says_excluded(own) and not len(stated))
        stated = stated if "tax" in sales.columns.numbers else np.array(sales.tax_on_top)
    else:
        is_named = tax.says_excluded(theirs)
    return np.union1d(stated, tax.VAT_RATES) if is_named else stated


def _with_one_net(rows: pl.DataFrame, net: str, named: NDArray, step: float, n_compared: int) -> TaxTerms | None:
    """The terms on which one file is `net`, if its prices are the other's less a country's rates of tax."""
    price, paid, regular = (rows[name].to_numpy() for name in ("price", "paid", "regular"))
    is_same = _agree(price, paid) | _agree(price, regular)
    if np.mean(is_same | _agree(price, rows["former"].to_numpy())) > 0.9:  # A sale has just ended.
        return None
    lower, upper = (regular, price) if net == "sales" else (price, regular)
    for rates, share in ((named, _SOME), (tax.VAT_RATES, _MOST)):
        found = _commonest_rates(lower, upper, rates, ~is_same)
        is_shown = found > 0
        if is_shown.sum() < max(share * n_compared, 1 if rates is named else 2):
            continue
        if rates is named or not _may_be_a_change(lower[is_shown], upper[is_shown], step):
            is_known = is_shown | is_same
            return TaxTerms.of(dict(zip(rows["product"].filter(is_known), found[is_known].tolist(), strict=True)), net)
    return None


def _commonest_rates(lower: NDArray, upper: NDArray, rates: NDArray, may_differ: NDArray) -> NDArray:
    """For each row, the one of a few common `rates` that leads from its `lower` price to its `upper`, or 0."""
    fits = _agree(lower * (1 + rates[:, None]), upper) & may_differ
    found = np.zeros(len(lower))
    for _ in range(min(_MOST_RATES, len(rates))):
        counts = (fits & (found == 0)).sum(axis=1)
        if found.any() and counts.max() < max(0.1 * len(lower), 1 if len(rates) <= _MOST_RATES else 2):
            break
        found[fits[counts.argmax()] & (found == 0)] = rates[counts.argmax()]
    return found


def _may_be_a_change(lower: NDArray, upper: NDArray, step: float) -> bool:
    """Whether the shop may instead have moved all its prices, or let a list do so. Net prices are seldom round."""

    def are_round(prices: NDArray) -> bool:
        return bool(np.isin(np.round(prices * 100) % 10, (0, 5, 9)).mean() >= 0.8)

    ratio = collections.Counter(np.round(lower / upper, 2)).most_common(1)[0][0]
    is_a_step = min(abs(1 / ratio - 1 - step), abs(1 - ratio - step)) < 0.015
    is_a_sale = abs(np.median(lower / upper) * 20 - round(ratio * 20)) < 0.04  # As 20% off everything.
    return are_round(lower) or ((is_a_step or is_a_sale) and not are_round(upper))


def with_gross_prices(catalogue: Catalogue, terms: TaxTerms) -> Catalogue:
    """With the prices that buyers see. Its cells stay net, so a new price is divided again before it is written."""
    if terms.net != "catalogue":
        return catalogue
    rows = catalogue.rows.with_columns(with_tax=1 + terms.rates_of(catalogue.rows["product"]))
    cells = rows.select("indices", "with_tax").explode("indices", empty_as_null=False)
    factor = pl.ones(catalogue.price_cells.height, eager=True).scatter(cells["indices"], cells["with_tax"])
    return dataclasses.replace(
        catalogue,
        rows=rows.with_columns((pl.col(_PRICES) * pl.col("with_tax")).round(2)).drop("with_tax"),
        price_cells=catalogue.price_cells.with_columns(pl.col("scale", "offset") * factor),
    )
