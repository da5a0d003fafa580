"""Gives the sales what a catalogue adds to them: names, categories, and the products that have never sold."""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl

from phantom_market.common.console import some_of
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.sales.names import NO_NAME, natural_key, numbered
from phantom_market.retail.sales.table import LARGEST_SHELF, Sales


def with_catalogue(sales: Sales, catalogue: Catalogue) -> Sales:
    """The sales with the catalogue's names and categories, and a row without evidence for what has never sold."""
    rows, is_known = catalogue.rows, catalogue.rows_of(sales)
    sales = sales.noting(*catalogue.notes, questions=catalogue.questions)
    unsold = rows.filter(~np.isin(np.arange(rows.height), is_known))
    if not catalogue.has_markets:
        unsold = unsold.with_columns(market=pl.lit(sales.markets[0] if len(sales.markets) == 1 else None, pl.String))
    is_placed = pl.col("market").is_not_null() & pl.col("price").is_not_null()
    if names := unsold.filter(~is_placed)["product"].to_list():
        sales = sales.noting(f"Not listed, as they have no sales, and no market or no price: {some_of(names)}.")
    if (unsold := unsold.filter(is_placed)).height:
        sales = _with_unsold(sales, unsold)

    each = pl.DataFrame({"product": sales.products}).join(
        rows.group_by("product").agg(pl.col("name", "category", "parent").drop_nulls().first()),
        "product",
        "left",
        maintain_order="left",
    )
    titles = [new or old for new, old in zip(each["name"], sales.titles or [None] * each.height, strict=True)]
    titles = [None if title == product else title for title, product in zip(titles, sales.products, strict=True)]
    parents = sales.parents | dict(each.select("product", "parent").drop_nulls().rows())
    sales = dataclasses.replace(sales, titles=titles if any(titles) else [], parents=parents)
    return _with_categories(sales, each["category"].to_list()) if each["category"].count() else sales


def _with_unsold(sales: Sales, unsold: pl.DataFrame) -> Sales:
    names = {"market": sales.markets, "product": sales.products}
    names = {role: [*known, *sorted(set(unsold[role]) - set(known), key=natural_key)] for role, known in names.items()}
    added = unsold.select(
        *(pl.col(role).replace_strict(own, range(len(own)), return_dtype=pl.Int32) for role, own in names.items()),
        *(pl.lit(0.0).alias(name) for name in sales.rows.columns if name.startswith("control_")),
        *(pl.lit(False).alias(name) for name in ("is_stated", "is_out", "has_sold") if name in sales.rows.columns),
        *(
            pl.lit(sales.rows[name].median()).alias(name)
            for name in ("kept", "standing_kept")
            if name in sales.rows.columns
        ),
        "price",
        asked="price",
        period=pl.lit(sales.rows["period"].max() if sales.calendar else 0, pl.Int32),
        is_listed=True,
    )
    rows = pl.concat([sales.rows, added], how="diagonal").with_columns(pl.col("is_listed").fill_null(False))
    new_markets, new_products = len(names["market"]) - len(sales.markets), len(names["product"]) - len(sales.products)
    whole = sales.takes_whole_money
    categories = sales.categories and list(dict.fromkeys([*sales.categories, NO_NAME]))
    return dataclasses.replace(
        sales,
        rows=rows.sort("market", "product", maintain_order=True),
        markets=names["market"],
        products=names["product"],
        categories=categories,
        category=np.pad(
            sales.category, (0, new_products), constant_values=categories.index(NO_NAME) if categories else 0
        ),
        titles=sales.titles and [*sales.titles, *[None] * new_products],
        takes_whole_money=None if whole is None else np.pad(whole, (0, new_markets), constant_values=whole.all()),
    )


def _with_categories(sales: Sales, given: list[str | None]) -> Sales:
    former = [sales.categories[index] if sales.categories else NO_NAME for index in sales.category]
    category, names = numbered(pl.Series([new or old for new, old in zip(given, former, strict=True)]), "category", [])
    is_grouped = sales.is_grouped or len(sales.products) > LARGEST_SHELF
    return dataclasses.replace(sales, categories=names, category=category.to_numpy(), is_grouped=is_grouped)
