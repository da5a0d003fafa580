"""This module builds the table of `--changes_only`, which the shop's system can import.

It has only the rows whose price changes, beside the catalogue's own columns.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from phantom_market.advice.standing import Standing
from phantom_market.sales.catalogue import Catalogue


def changes(table: pl.DataFrame, catalogue: Catalogue | None, now: Standing) -> pl.DataFrame:
    """Returns the rows whose price changes. Each catalogue row appears once, with the new price in its own column."""
    new_price = table["new_price"].to_numpy()
    moved = np.flatnonzero((new_price != now.price) | (new_price != now.live_price))
    if not catalogue:
        return table[moved]
    moved = moved[np.sort(np.unique(now.row[moved], return_index=True)[1])]
    # A row that stands for several markets has one price, but not one set of forecasts.
    table = (
        table[moved]
        if np.bincount(now.row).max() == 1
        else table[moved].select("product", "price", "new_price", "change")
    )
    layout, rows = catalogue.layout, catalogue.rows["index"].gather(now.row[moved])
    own, new, column = layout.table.frame[rows], table["new_price"], catalogue.columns["price"]
    if layout.is_reduced is not None and (sale := layout.table.find("sale_price")):
        # A sale price must lie below the regular one. One that is not live stays as it is.
        regular, is_reduced = layout.table.need("--catalogue", "regular_price"), layout.is_reduced.gather(rows)
        was, was_sale = (
            pl.col(name).cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
            for name in (regular, sale)
        )
        stays_reduced = is_reduced & (new < was)
        own = own.with_columns(
            pl.when(stays_reduced).then(new).when(~is_reduced).then(was_sale).alias(sale),
            pl.when(stays_reduced).then(was).otherwise(new).alias(regular),
        )
    elif column != "price":
        own = own.with_columns(new.alias(column))
    # A name can stand only once, whatever its letter case. The list's own `price` stays today's.
    own, theirs = own.drop("price", "new_price", strict=False), {name.casefold(): name for name in own.columns}
    ours = table.rename({"price": "old_price"} if theirs.get("price", "price") != "price" else {})
    ours = ours.select(name for name in ours.columns if name not in theirs or name in ("price", "new_price"))
    return pl.concat([own, ours], how="horizontal")
