"""This module recognises a catalogue's layout: a plain table, or the product export of Shopify or WooCommerce."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl

from phantom_market.files.tables import Table
from phantom_market.sales.usual_names import ID_NAMES, USUAL_NAMES

CATALOGUE_NAMES = {
    "product": (*USUAL_NAMES["product"][:-1], *ID_NAMES["product"], "variant_barcode", "id", "name", "title"),
    "market": (*USUAL_NAMES["market"], *ID_NAMES["market"]),
    "price": ("price", "current_price", "variant_price", *USUAL_NAMES["price"], "retail_price", "regular_price"),
    "cost": (*USUAL_NAMES["cost"], "cost_of_goods", "cogs", "meta_wc_cog_cost", "purchase_price"),
    "stock": (*USUAL_NAMES["stock"][:-1], "variant_inventory_qty", "inventory_quantity", "stock_quantity", "quantity"),
    "salvage": ("salvage", "salvage_value", "salvage_price"),
    "category": (*USUAL_NAMES["category"], "categories"),
    "name": ("name", "product_name", "title", "product_title", "item_name", "description"),
    "competitor_price": USUAL_NAMES["competitor_price"],
    "ends": ("ends", "end_date", "ends_on", "season_end", "sell_by", "sell_by_date"),
    "variants": ("price_group", "same_price"),
}


class Layout(NamedTuple):
    """table: the rows that are on sale. cells: what some roles are read from, where that is no single column.

    shop_system: its name, or "". labels: further names by which the sales may know each row.
    is_reduced: bool, for WooCommerce: the rows whose sale price is the live one.
    """

    table: Table
    shop_system: str = ""
    cells: dict[str, pl.Series] = {}  # noqa: RUF012
    labels: tuple[pl.Series, ...] = ()
    is_reduced: pl.Series | None = None


def layout_of(table: Table, today: np.datetime64) -> Layout:
    if (table.has("handle") or table.has("url_handle")) and table.has("title") and table.has("option1_value"):
        return _shopify(table)
    if table.has("regular_price") and table.has("published") and table.has("type"):
        return _woocommerce(table, today)
    return Layout(table)


def _cells(table: Table, *names: str) -> pl.Expr:
    found = table.find(*names)
    return pl.col(found).cast(pl.String) if found else pl.lit(None, pl.String)


def _on_sale(table: Table, frame: pl.DataFrame, is_on_sale: pl.Expr) -> Table:
    rows = frame.select(is_on_sale.fill_null(False) & pl.int_range(pl.len()).is_not_null()).to_series().arg_true()
    return dataclasses.replace(table, frame=frame).take(rows)


def _series(table: Table, cells: pl.Expr, name: str) -> pl.Series:
    return table.frame.with_columns(cells.alias(name))[name]


def _shopify(table: Table) -> Layout:
    """Only a product's first row has its title, type and status. Rows without a price are further images."""
    handle = table.find("handle", "url_handle")
    shared = table.candidates("title", "type", "product_category", "status", *(f"option{n}_name" for n in "123"))
    frame = table.frame.with_columns(pl.col(list(shared)).forward_fill().over(handle))
    is_active = _cells(table, "status").str.to_lowercase().fill_null("active").is_in(["active", "unlisted"])
    is_gift_card = _cells(table, "gift_card").str.to_lowercase().eq_missing("true").any().over(handle)
    table = _on_sale(table, frame, is_active & ~is_gift_card & _cells(table, "variant_price", "price").is_not_null())

    options = pl.concat_str((_cells(table, f"option{n}_value") for n in "123"), separator=" / ", ignore_nulls=True)
    options, title = options.replace(["Default Title", ""], [None, None]), _cells(table, "title")
    names = [_series(table, pl.coalesce(title + mark + options, title), "Title") for mark in (" - ", " / ")]
    cells = {"name": names[0], "category": _series(table, _cells(table, "type", "product_category"), "Type")}
    trackers = "variant_inventory_tracker", "inventory_tracker"
    if (stock := table.find(*CATALOGUE_NAMES["stock"])) and any(map(table.has, trackers)):
        policy = _cells(table, "variant_inventory_policy", "continue_selling_when_out_of_stock").str.to_lowercase()
        sells_on = policy.is_in(["continue", "true"]) & pl.col(stock).cast(pl.String).str.contains("^(-|0$)")
        is_limited = _cells(table, *trackers).is_not_null() & ~sells_on.fill_null(False)
        cells["stock"] = _series(table, pl.when(is_limited).then(stock), stock)
    return Layout(table, "Shopify", cells, tuple(names))


def _woocommerce(table: Table, today: np.datetime64) -> Layout:
    """A variable product's own row has no price, and its variations name it as their parent."""
    parent, parents = _cells(table, "parent"), ("id:" + _cells(table, "id"), _cells(table, "sku"))

    def of_parent(cells: pl.Expr) -> pl.Expr:
        found = [table.frame.with_columns(key=key, value=cells).drop_nulls("key").unique("key") for key in parents]
        return pl.coalesce(parent.replace_strict(one["key"], one["value"], default=None) for one in found)

    published, category = _cells(table, "published"), _cells(table, "categories")
    # Several categories are a list, and a variation's own cell is blank.
    category = pl.coalesce(category, of_parent(category)).str.extract(r"^((?:\\,|[^,])*)").str.replace_all(r"\\,", ",")
    frame = table.frame.with_columns(category.alias("\0category"))
    is_live = pl.all_horizontal(one.fill_null("1").is_in(["1", "1.0"]) for one in (published, of_parent(published)))
    starts, ends = (
        _cells(table, f"date_sale_price_{end}").str.head(10).fill_null(str(today)) for end in ("starts", "ends")
    )
    is_reduced = _cells(table, "sale_price").is_not_null() & (starts <= str(today)) & (ends >= str(today))
    price = pl.when(is_reduced).then(_cells(table, "sale_price")).otherwise(_cells(table, "regular_price"))
    table = _on_sale(table, frame, is_live & price.is_not_null())
    is_out = _cells(table, "in_stock").eq_missing("0")
    cells = {
        "category": table.frame["\0category"].alias("Categories"),
        "price": _series(table, price, "Regular price"),
        "stock": _series(table, pl.when(is_out).then(pl.lit("0")).otherwise(_cells(table, "stock")), "Stock"),
    }
    table = dataclasses.replace(table, frame=table.frame.drop("\0category"))
    return Layout(table, "WooCommerce", cells, is_reduced=_series(table, is_reduced, "is_reduced"))
