"""`--changes_only`: the rows that move, beside the catalogue's own columns, for the shop's system to import."""

from __future__ import annotations

import polars as pl
from numpy.typing import NDArray

from phantom_market.sales.catalogue import Catalogue


def changes(table: pl.DataFrame, catalogue: Catalogue | None, rows: NDArray) -> pl.DataFrame:
    """`rows` (n,) are the catalogue's, for those of the list. Its column of prices gets the new ones."""
    is_moved = (table["new_price"] != table["price"]).to_numpy()
    table = table.filter(is_moved)
    if not catalogue:
        return table
    source = catalogue.layout.table
    own = source.frame[catalogue.rows["index"].gather(rows[is_moved])]
    new, column = table["new_price"], catalogue.columns["price"]
    if catalogue.layout.shop_system == "WooCommerce" and (sale := source.find("sale_price")):
        # A sale price is the live one, and it must lie below the regular price.
        regular = source.need("--catalogue", "regular_price")
        was = pl.col(regular).cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False)
        is_sale = pl.col(sale).is_not_null() & (new < was)
        own = own.with_columns(
            pl.when(is_sale).then(new).alias(sale), pl.when(is_sale).then(was).otherwise(new).alias(regular)
        )
    elif column != "price":
        own = own.with_columns(new.alias(column))
    # A name can stand only once, whatever its letter case. The list's own `price` stays today's.
    own, theirs = own.drop("price", "new_price", strict=False), {name.casefold(): name for name in own.columns}
    ours = table.rename({"price": "old_price"} if theirs.get("price", "price") != "price" else {})
    ours = ours.select(name for name in ours.columns if name not in theirs or name in ("price", "new_price"))
    return pl.concat([own, ours], how="horizontal")
