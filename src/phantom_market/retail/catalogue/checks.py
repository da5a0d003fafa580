"""Checks a catalogue against the sales, which catches a layout that nobody has described.

Most of the revenue must match a product, today's prices must be near the last ones paid, and costs near the prices.
A mismatch that the files explain is settled, and any other stops the run.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted, some_of
from phantom_market.common.errors import InputError
from phantom_market.retail.catalogue.columns import flag_for
from phantom_market.retail.catalogue.latest import for_rows, latest_of
from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.catalogue.systems import PLAIN
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.catalogue.tax_gap import tax_between, with_gross_prices
from phantom_market.retail.sales.options import NONE
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tax_terms import TaxTerms, with_tax_terms
from phantom_market.retail.sales.unit_prices import HIGHEST_COST
from phantom_market.shop.pricing.limits import FAR_COMPETITOR, FAR_COST, is_misread

# One price this many times the last one paid is a slip. Most of them `_UNLIKE` times it are another column's.
_FAR, _UNLIKE = 3.0, 1.25
# So many products are needed to speak of most of them.
_FEWEST = 3
_NEARLY_ALL = 0.75
# Ratios this close, in logs, are one.
_SAME = 0.01


class Expected(NamedTuple):
    """What may have changed the prices since the sales ended.

    step: the largest move of one list. listed: (S,), the last list's prices, or NaN. terms: the tax that it found.
    """

    step: float
    listed: NDArray
    terms: TaxTerms | None


class Checked(NamedTuple):
    """Both files in the same terms. terms: the tax that they showed together, if any."""

    sales: Sales
    catalogue: Catalogue
    terms: TaxTerms | None


def checked(sales: Sales, catalogue: Catalogue, options: CatalogueOptions, expected: Expected) -> Checked:
    """`sales` have the catalogue's products already."""

    def compared(sales: Sales, catalogue: Catalogue) -> pl.DataFrame:
        latest = latest_of(sales).with_columns(listed=pl.Series(expected.listed, nan_to_null=True))
        found = for_rows(latest, catalogue.rows.select(catalogue.keys)).rename({"cost": "last_cost"})
        return catalogue.rows.hstack(
            found.select("paid", "regular", "former", "listed", "revenue", "last_cost", "doubted_cost")
        )

    questions = _check_revenue(latest_of(sales), sales, catalogue, options)
    if terms := tax_between(compared(sales, catalogue), sales, catalogue, options, expected.step, expected.terms):
        sales, catalogue = with_tax_terms(sales, terms), with_gross_prices(catalogue, terms)
        questions += [] if expected.terms else [terms.sentence]
    rows = compared(sales, catalogue)
    is_far = _check_prices(rows, catalogue, expected.step, is_vouched=options.names("price"))
    is_cost_doubted = _check_costs(rows, catalogue, has_past_costs=sales.columns.margin is None)
    is_unread = is_misread(rows["competitor_price"].to_numpy(), rows["price"].fill_null(rows["regular"]).to_numpy())
    notes = _notes(rows.filter(is_far), int(is_unread.sum()))
    marked = catalogue.rows.with_columns(
        pl.when(~pl.Series(is_unread)).then("competitor_price"), is_far=is_far, is_cost_doubted=is_cost_doubted
    )
    return Checked(sales.noting(*notes, questions=questions), dataclasses.replace(catalogue, rows=marked), terms)


def _check_revenue(latest: pl.DataFrame, sales: Sales, catalogue: Catalogue, options: CatalogueOptions) -> list[str]:
    """A catalogue may list only some of the products, but then nearly all that it lists have sold."""
    missing = latest.join(catalogue.rows, "product", "anti").group_by("product").agg(pl.col("revenue").sum())
    total = float(latest["revenue"].sum())
    if 2 * (lost := float(missing["revenue"].sum())) <= total:
        return []
    missing, path = missing.sort("revenue", "product", descending=[True, False]), catalogue.table.path
    off_sale = missing.join(catalogue.off_sale.unique("product"), "product", maintain_order="left")
    # A system's own word for it is beyond doubt, but in another file a status of 0 may mean that all is well.
    is_doubtful = catalogue.system is PLAIN and off_sale["revenue"].sum() > _NEARLY_ALL * total
    if is_doubtful and not options.names(role := off_sale["role"][0]):
        way_on = flag_for(role, "COLUMN" if role == "price" else NONE)
        raise InputError(
            f"By column {catalogue.columns[role]} of {path}, the products that make {lost / total:.0%} of the recent "
            f"revenue are not on sale, such as {off_sale['product'][0]!r}. If that is wrong, give {way_on}. If it is "
            f"right, confirm it with {flag_for(role, catalogue.columns[role])}."
        )
    sold = latest.drop_nulls("paid")
    strangers = catalogue.rows.join(sold, "product", "anti")["product"].unique(maintain_order=True)
    if 2 * len(strangers) >= catalogue.rows["product"].n_unique() and not options.names("product"):
        raise InputError(
            f"Only {1 - lost / total:.0%} of the recent revenue matches a product in {path}, but most of it should. "
            f"The sales have {missing['product'][0]!r} in column {sales.columns.get('product')}, and the catalogue has "
            f"{strangers[0]!r} in column {catalogue.columns['product']}. Name columns that match, with --product and "
            "--catalogue_columns product=COLUMN, or confirm this one with "
            f"{flag_for('product', catalogue.identifiers[0])}."
        )
    return [
        f"The catalogue lacks the products that make {lost / total:.0%} of the recent revenue, so they are not "
        f"listed: {some_of(missing['product'].to_list())}."
    ]


def _check_prices(rows: pl.DataFrame, catalogue: Catalogue, step: float, is_vouched: bool) -> NDArray:
    """bool: the single prices that are too far from the sales' to believe, as when one is in cents."""
    path, column, price = catalogue.table.path, catalogue.columns["price"], pl.col("price")
    # A price is explained by one that was lately paid, by the last list, or as a reduction of one of those.
    ratios = [own / pl.col(last) for own in (price, pl.col("regular_price")) for last in ("paid", "regular", "listed")]
    ratios.append(pl.when((price / pl.col("former")).log().abs() < _SAME).then(1.0))
    rows = rows.with_columns(
        ratio=price / pl.col("regular"), apart=pl.min_horizontal(ratio.log().abs() for ratio in ratios)
    ).with_columns(is_far=(pl.col("ratio").log().abs() > np.log(_FAR)).fill_null(False))
    sold = rows.drop_nulls("ratio").sort("apart", descending=True)
    if 2 * sold["is_far"].sum() > sold.height:
        raise InputError(
            f"Most prices in {path} are over three times above or below those in the sales: "
            f"{_example(sold.filter('is_far'))}. Give both files in the same currency and unit, or name another column "
            f"than {column} with --catalogue_columns price=COLUMN."
        )
    recent = sold.filter(pl.col("revenue") > 0)
    if is_vouched or recent.height < _FEWEST:
        return rows["is_far"].to_numpy()
    apart, ratio = recent["apart"].to_numpy(), np.log(recent["ratio"].to_numpy())
    is_moved = apart > -np.log1p(-min(step, 0.9)) + _SAME
    has_one_ratio = np.mean(is_moved & (np.abs(ratio - np.median(ratio)) < _SAME)) > 0.5
    if has_one_ratio or (is_moved.mean() > _NEARLY_ALL and np.median(apart) > np.log(_UNLIKE)):
        how = f"{np.exp(np.median(ratio)):.3g} times" if has_one_ratio else "far from"
        tax = "If only one of the files includes tax, give its rate with --tax. " if has_one_ratio else ""
        raise InputError(
            f"Most prices in column {column} of {path} are {how} the last ones paid: {_example(recent)}. {tax}If "
            "another column holds today's prices, name it with --catalogue_columns price=COLUMN. If the prices have "
            f"really changed so much, confirm that with {flag_for('price', column)}."
        )
    return rows["is_far"].to_numpy()


def _example(rows: pl.DataFrame) -> str:
    product, price, regular = rows.select("product", "price", "regular").row(0)
    return f"{product!r} is at {price:g}, and was last sold at {regular:g}"


def _check_costs(rows: pl.DataFrame, catalogue: Catalogue, has_past_costs: bool) -> NDArray:
    """bool: the single costs that are too far from the price, or from the costs in the sales, to believe."""
    cost = pl.col("cost")
    rows = rows.with_columns(ratio=cost / pl.coalesce("price", "regular"))
    ratios = rows["ratio"].drop_nulls().to_numpy()
    if len(ratios) >= _FEWEST and np.median(ratios) > HIGHEST_COST:
        raise InputError(
            f"{catalogue.table.path}, column {catalogue.columns['cost']} is usually {np.median(ratios):.3g} times the "
            "price, but it must be the cost of one unit, in the same currency. If it is in cents, or for a whole case "
            f"or the whole stock, divide it. Otherwise name another column, or give {flag_for('cost', NONE)}."
        )
    is_doubted = pl.col("ratio") > FAR_COST
    if has_past_costs:  # A cost that the sales ended with, and that seemed wild there, is confirmed.
        is_confirmed = ((cost / pl.col("doubted_cost")).log().abs() < _SAME).fill_null(False)
        is_doubted |= ((cost / pl.col("last_cost")).log().abs() > np.log(FAR_COST)) & ~is_confirmed
    return rows.select(is_doubted.fill_null(False)).to_series().to_numpy()


def _notes(far: pl.DataFrame, n_misread: int) -> list[str]:
    notes = []
    if far.height:
        notes.append(
            f"Kept unchanged and left out of the totals: {counted(far.height, 'price')} in the catalogue over three "
            f"times above or below the last price in the sales. {_example(far)}."
        )
    if n_misread:
        notes.append(
            f"The catalogue has a competitor's price over {FAR_COMPETITOR:g} times above or below the shop's in "
            f"{counted(n_misread, 'row')}. Those cells count as blank."
        )
    return notes
