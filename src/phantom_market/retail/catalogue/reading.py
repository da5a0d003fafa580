"""Implements `read_catalogue`, which takes a product export through three stages.

    Matched    its columns chosen, and its rows matched to the sales    columns.py
    Offers     each row's price and stock today                         offers.py
    Catalogue  one row for each product                                 this file

checks.py then compares the result with the sales.
"""

from __future__ import annotations

import polars as pl

from phantom_market.common.console import counted, some_of
from phantom_market.common.errors import InputError
from phantom_market.common.tables import read_table
from phantom_market.common.writes import StrPath
from phantom_market.retail.catalogue.columns import Matched, matched
from phantom_market.retail.catalogue.names import CATALOGUE_NAMES
from phantom_market.retail.catalogue.offers import Offers, offers_of
from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.catalogue.systems import system_of
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.sales.names import check_products
from phantom_market.retail.sales.table import Sales


def read_catalogue(path: StrPath, sales: Sales, options: CatalogueOptions) -> Catalogue:
    known = [name for names in CATALOGUE_NAMES.values() for name in names]
    whole = read_table(path, "catalogue", [*known, *(options.catalogue_columns or {}).values()], verbatim=True)
    check_products(path, whole.frame.height, "rows")
    system = system_of(whole)
    found = matched(system.prepare(whole), system, sales, options)
    return _catalogue(found, offers_of(found, sales, options), sales, options)


def _catalogue(found: Matched, offers: Offers, sales: Sales, options: CatalogueOptions) -> Catalogue:
    table, columns, notes = found.table, found.columns, [*found.table.notes, *found.notes, *offers.notes]
    if blank := offers.rows["product"].null_count():
        notes.append(f"Left out {counted(blank, 'row')} of the catalogue without a product.")
    if blank := offers.rows["price"].null_count():
        notes.append(f"The catalogue has no price in {counted(blank, 'row')}, so the last price in the sales is used.")
    if (beyond := offers.rows.filter(pl.col("salvage") > 2 * pl.col("price"))["index"]).len():
        raise InputError(
            f"{table.place(beyond[0], columns['salvage'])} is over twice the price, but it must be what one "
            "leftover unit fetches. If it is the value of the whole stock, divide it by the units."
        )
    questions = [*found.questions, *offers.questions]
    rows = _merged(
        _with_one_price(offers.rows.drop_nulls("product"), found, sales, notes, questions), found.keys.columns
    )
    source = f"{found.system.name}'s product export" if found.system.name else "a catalogue"
    roles = ", ".join(map("=".join, columns.names.items()))
    has_count = any(table.has(name) for name in CATALOGUE_NAMES["stock"]) and not options.names("stock")
    return Catalogue(
        rows=rows.with_columns(is_far=False, is_cost_doubted=False),
        off_sale=offers.off_sale,
        table=table,
        system=found.system,
        columns=columns,
        identifiers=found.identifiers,
        price_cells=offers.price_cells,
        states_stock=has_count or "stock" in columns,
        notes=[f"Read {counted(rows.height, 'row')} of {source}: {roles}.", *notes],
        questions=questions,
    )


def _with_one_price(
    rows: pl.DataFrame, found: Matched, sales: Sales, notes: list[str], questions: list[str]
) -> pl.DataFrame:
    """Leaves out or refuses the products whose rows disagree on the price."""
    keys = found.keys.columns
    is_torn = pl.col("price").drop_nulls().n_unique().over(keys) > 1
    has_sold, is_variant = pl.col("product").is_in(sales.products), pl.col("parent").is_not_null().all().over(keys)
    if names := rows.filter(is_torn, ~has_sold)["product"].unique().sort().to_list():
        notes.append(f"Not listed, as they have no sales and several rows in the catalogue: {some_of(names)}.")
    if (twice := rows.filter(is_torn, has_sold, ~is_variant).unique([*keys, "price"]).sort(*keys, "index")).height:
        first, second = found.table.lines.gather(twice["index"].head(2))
        raise InputError(
            f"{found.table.path}, rows {first} and {second} both have the product {twice['product'][0]!r}, at other "
            "prices, but it can have only one in a market. Keep one, or give both files a column of markets."
        )
    if names := rows.filter(is_torn, has_sold)["product"].unique().sort().to_list():
        questions.append(
            f"Not listed, as their variants have different prices but one name in the sales: {some_of(names)}. "
            "Give each variant a SKU of its own, or name a column of the sales that does so with --product."
        )
    return rows.filter(~is_torn)


def _merged(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Rows that share a product and a price are one product, with all their stock and their strictest limits."""
    stock = pl.col("stock")
    merged = {
        "indices": pl.col("index"),
        "stock": pl.when(~stock.has_nulls()).then(stock.filter(pl.col("pool").is_first_distinct()).sum()),
        "has_dated_sale": pl.col("has_dated_sale").any(),
        "cost": pl.col("cost").mean(),
        **{role: pl.col(role).max() for role in ("floor", "sale_price")},
        **{role: pl.col(role).min() for role in ("ceiling", "regular_price", "ends")},
    }
    return rows.group_by(keys, maintain_order=True).agg(pl.exclude(list(merged)).drop_nulls().first(), **merged)
