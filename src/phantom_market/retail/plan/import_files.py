"""The files of `--changes_only`: one that sets the new prices in a shop's system, and one that puts the old ones back.

An importer writes back every column that it is given. So these files have only what it needs to find a product,
cell for cell as the shop exported it, and the prices.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.table_output import write_table
from phantom_market.common.tables import LINE, Table, plain_name
from phantom_market.common.writes import write_bytes
from phantom_market.retail.catalogue.systems import SHOPIFY, WOOCOMMERCE
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.plan.standing import Standing

_SHOPIFY_OPTION = re.compile(r"option\d+(name|value|linkedto)")
# A number with its thousands marks, but not the currency around it.
_NUMBER = re.compile(r"[.,]?\d(?:[\d.,'\u2019\s]*\d)?")
# A comma that cannot be a thousands mark.
_DECIMAL_COMMA = r"(,\d{1,2}|,\d{4,}|^\D*0,\d+)\D*$"
# A price without its tax or before its discount has this many decimals, so that buyers see the listed one.
_NET_DECIMALS = 4


class Changes(NamedTuple):
    """new, old: the rows to import, and to import to undo that. prices: their columns of prices."""

    new: pl.DataFrame
    old: pl.DataFrame
    prices: list[str]
    separator: str
    decimal: str


def changed_rows(new_price: NDArray, now: Standing) -> NDArray:
    return np.flatnonzero((new_price != now.price) | (new_price != now.live_price))


def check_importable(catalogue: Catalogue) -> None:
    """Shopify replaces all of a product's variants with a single one, unless each row has its options."""
    table = catalogue.table
    if not (catalogue.system is SHOPIFY or table.has("variant_price")):
        return
    options = [n for n in "123" if n == "1" or table.has(f"option{n}_name") or table.has(f"option{n}_value")]
    needed = ["Title", *(f"Option{n} {part}" for n in options for part in ("Name", "Value"))]
    missing = [name for name in needed if not table.has(name)]
    if not (table.has("handle") or table.has("url_handle")):
        missing.append("Handle")
    if missing:
        raise InputError(
            f"{table.path} has no column {missing[0]}, but Shopify needs it to find a variant, and may delete variants "
            "without it. Give --changes_only the whole product export."
        )


def changes_of(catalogue: Catalogue, now: Standing, new_price: NDArray, decimal: str | None) -> Changes:
    table, moved = catalogue.table, changed_rows(new_price, now)
    assert table.verbatim is not None
    # Only a price that one of our lists set in this period differs from the one to go back to.
    old_price = np.where(now.price != now.live_price, now.price, np.nan)
    edits = pl.DataFrame({"new": new_price[moved], "old": old_price[moved]}, nan_to_null=True)
    edits = edits.with_columns(index=catalogue.rows["indices"].gather(now.row[moved]))
    edits = edits.explode("index", empty_as_null=False).unique("index", keep="first", maintain_order=True)
    cells = catalogue.price_cells[edits["index"]]
    edits = edits.hstack(cells).with_columns(table.lines.gather(edits["index"]).alias(LINE))
    is_as_listed = (pl.col("scale") == 1) & (pl.col("offset") == 0)
    prices_in_cells = ((pl.col("new", "old") + pl.col("offset")) / pl.col("scale")).round(_NET_DECIMALS)
    edits = edits.with_columns(pl.when(is_as_listed).then(pl.col("new", "old")).otherwise(prices_in_cells))
    rows = table.verbatim.filter(pl.col(LINE).is_in(edits[LINE].implode()))
    keys, prices = _identifiers(catalogue, rows), sorted(set(edits["column"])) or [catalogue.columns["price"]]
    if catalogue.system is SHOPIFY:
        rows, keys = _whole_products(catalogue, rows)
    elif catalogue.system is WOOCOMMERCE:
        prices = _woocommerce_prices(table, rows)
    decimal = decimal or _decimal_mark(catalogue)
    columns = [name for name in table.verbatim.columns if name in (*keys, *prices)]
    new, old = (_edited(rows, edits, which, prices, decimal).select(columns) for which in ("new", "old"))
    return Changes(new, old, prices, table.separator or ",", decimal)


def _woocommerce_prices(table: Table, rows: pl.DataFrame) -> list[str]:
    """A cut can make WooCommerce drop the price of a sale that is over, so the undo file must be able to restore it."""
    sale = table.find("sale_price")
    has_sales = sale and (rows[sale].cast(pl.String).str.strip_chars() != "").any()
    return list(table.candidates("regular_price", *(["sale_price"] if has_sales else [])))


def _identifiers(catalogue: Catalogue, rows: pl.DataFrame) -> list[str]:
    table = catalogue.table
    market = [catalogue.columns["market"]] if "market" in catalogue.columns else []
    if catalogue.system is WOOCOMMERCE:
        number, sku = table.find("id"), table.find("sku")
        if number and not rows[number].has_nulls():
            return [number, *_intact_sku(catalogue), *market]
        if found := [name for name in (number, sku) if name]:
            return [*found, *market]
    return [*table.candidates(*catalogue.system.key.split()), *catalogue.identifiers, *market]


def _intact_sku(catalogue: Catalogue) -> list[str]:
    """The column of SKUs, for a person to read, unless importing it would change one that a spreadsheet has spoilt."""
    column = catalogue.identifiers[0]
    if plain_name(column) not in ("sku", "variantsku"):
        return []
    cells = catalogue.table.frame[column].gather(catalogue.rows["index"]).cast(pl.String)
    is_spoilt = (cells != catalogue.rows["product"]) | cells.str.contains(r"^\d[.,]\d+E\+\d+$")
    return [] if is_spoilt.any() else [column]


def _whole_products(catalogue: Catalogue, changed: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Shopify deletes a variant that an import leaves out, and makes a product active if it is given no status."""
    table = catalogue.table
    assert table.verbatim is not None
    handle = table.need("--catalogue", None, ["handle", "url_handle"])
    options = [name for name in table.frame.columns if _SHOPIFY_OPTION.fullmatch(plain_name(name))]
    product = pl.col(handle).cast(pl.String).str.strip_chars()
    of_variant = [catalogue.columns["price"], *(name for name in options if plain_name(name).endswith("value"))]
    is_variant = pl.any_horizontal(pl.col(of_variant).cast(pl.String).str.strip_chars() != "")
    rows = table.verbatim.filter(product.is_in(changed.select(product).to_series().implode()))
    # It reads a product's own fields from its first row, which may be another if the export has been sorted.
    of_product = [*table.candidates("title", "status"), *(name for name in options if name not in of_variant)]
    is_first = pl.col(LINE) == pl.col(LINE).filter(is_variant).min().over(product)
    rows = rows.with_columns(
        pl.when(is_first).then(pl.col(name).drop_nulls().first().over(product)).otherwise(name) for name in of_product
    )
    rows = rows.filter(is_variant).sort(pl.col(LINE).min().over(product), LINE)
    return rows, [handle, *of_product, *options, *_intact_sku(catalogue)]


def _decimal_mark(catalogue: Catalogue) -> str:
    """A shop whose mark is a point would read 19,50 as 1950, so a comma is written only if the shop writes one."""
    frame, roles = catalogue.table.frame, ("price", "regular_price", "sale_price", "cost")
    columns = {catalogue.columns.get(role) for role in roles} & set(frame.columns)
    has_comma = any(frame[name].cast(pl.String).str.contains(_DECIMAL_COMMA).any() for name in columns if name)
    return "comma" if has_comma else "point"


def _edited(rows: pl.DataFrame, edits: pl.DataFrame, which: str, prices: list[str], decimal: str) -> pl.DataFrame:
    for column in prices:
        own = edits.filter(pl.col("column") == column, pl.col(which).is_not_null())
        price_at = dict(own.select(LINE, which).rows())
        cells = [
            _written_like(cell, price_at[line], decimal) if line in price_at else cell
            for line, cell in zip(rows[LINE], rows[column].cast(pl.String), strict=True)
        ]
        rows = rows.with_columns(pl.Series(column, cells, pl.String))
    return rows


def _written_like(cell: str | None, price: float, decimal: str) -> str:
    """`price` with the currency and the decimal mark of the cell that it replaces, and no thousands marks."""
    has_cents = price % 1 != 0 or bool(re.search(r"[.,]\d{1,2}\D*$", cell or ""))
    number = np.format_float_positional(round(price, 10), min_digits=2 if has_cents else 0).rstrip(".")
    number = number.replace(".", ",") if decimal == "comma" else number
    return _NUMBER.sub(number, cell, count=1) if cell and _NUMBER.search(cell) else number


def write_changes(path: Path, rows: pl.DataFrame, changes: Changes, bom: bool) -> None:
    """A CSV file is for an importer and not for a spreadsheet, so no cell is guarded against being run as a formula."""
    if path.suffix.lower() not in (".xlsx", ".parquet"):
        write_bytes(path, rows.write_csv(separator=changes.separator).encode("utf-8-sig" if bom else "utf-8"))
        return
    table = Table(path, rows, pl.int_range(rows.height, eager=True))
    numbers = (pl.Series(name, read_numbers(table, name, changes.decimal), nan_to_null=True) for name in changes.prices)
    write_table(path, rows.with_columns(numbers))
