"""Recognises a catalogue's layout: a plain table, or the product export of Shopify or WooCommerce."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np
import polars as pl

from phantom_market.common.tables import Table
from phantom_market.retail.sales.periods import read_days
from phantom_market.retail.sales.usual_names import ID_NAMES, PARENTS, USUAL_NAMES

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
    "parent": PARENTS,
    "floor": ("floor", "price_floor", "floor_price", "min_price", "minimum_price"),
    "ceiling": ("ceiling", "price_ceiling", "ceiling_price", "max_price", "maximum_price"),
    "regular_price": ("variant_compare_at_price", "compare_at_price", "regular_price", "was_price"),
    "sale_price": ("sale_price",),
}
# WooCommerce writes 0 for a private product, -1 for a draft and 2 for one under review, and guards -1 as a formula.
_UNPUBLISHED = r"(?i)^('?-1|0|2|false|no|draft|private|pending)"
SHOPIFY, WOOCOMMERCE = "Shopify", "WooCommerce"


class Layout(NamedTuple):
    """table: the rows that are on sale. cells: what some roles are read from, where that is no single column.

    shop_system: its name, or "". labels: further names by which the sales may know each row.
    is_reduced: bool, for WooCommerce: the rows whose sale price is the live one.
    has_dated_sale: bool: the rows with a sale that is yet to start, or that runs until a date.
    """

    table: Table
    shop_system: str = ""
    cells: dict[str, pl.Series] = {}  # noqa: RUF012
    labels: tuple[pl.Series, ...] = ()
    is_reduced: pl.Series | None = None
    has_dated_sale: pl.Series | None = None


def layout_of(table: Table, today: np.datetime64, date_order: str | None) -> Layout:
    if (table.has("handle") or table.has("url_handle")) and table.has("title") and table.has("option1_value"):
        return _shopify(table)
    # WooCommerce lets a shop export any of its columns, and has none that is called Price.
    has_two_prices = table.has("sale_price") and not table.has("price")
    if table.has("regular_price") and (has_two_prices or (table.has("published") and table.has("type"))):
        return _woocommerce(table, today, date_order)
    return Layout(table)


def _cells(table: Table, *names: str) -> pl.Expr:
    found = table.find(*names)
    return pl.col(found).cast(pl.String) if found else pl.lit(None, pl.String)


def _is_a_price(cells: pl.Expr) -> pl.Expr:
    """What a shop system gives away for nothing, such as a sample, is not for a list to price."""
    return cells.str.contains("[^0.,]")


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
    table = _on_sale(table, frame, is_active & ~is_gift_card & _is_a_price(_cells(table, "variant_price", "price")))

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
    return Layout(table, SHOPIFY, cells, tuple(names))


def _woocommerce(table: Table, today: np.datetime64, date_order: str | None) -> Layout:
    """A variable product's own row has no price, and its variations name it as their parent."""
    parent, parents = _cells(table, "parent"), ("id:" + _cells(table, "id"), _cells(table, "sku"))

    def of_parent(cells: pl.Expr) -> pl.Expr:
        found = [table.frame.with_columns(key=key, value=cells).drop_nulls("key").unique("key") for key in parents]
        return pl.coalesce(parent.replace_strict(one["key"], one["value"], default=None) for one in found)

    published, category = _cells(table, "published"), _cells(table, "categories", *CATALOGUE_NAMES["category"])
    # Several categories are a list, and a variation's own cell is blank.
    category = pl.coalesce(category, of_parent(category)).str.extract(r"^((?:\\,|[^,])*)").str.replace_all(r"\\,", ",")
    is_live = ~pl.any_horizontal(
        one.fill_null("1").str.contains(_UNPUBLISHED) for one in (published, of_parent(published))
    )
    starts, ends = (_days_from(today, table, f"date_sale_price_{end}", date_order) for end in ("starts", "ends"))
    sale_price, regular_price = _cells(table, "sale_price"), _cells(table, "regular_price")
    has_sale = sale_price.is_not_null() & (ends.fill_null(0) >= 0)
    is_reduced = has_sale & (starts.fill_null(0) <= 0)
    is_out = _cells(table, "in_stock").eq_missing("0")
    stock = _cells(table, *(name for name in CATALOGUE_NAMES["stock"] if name != "in_stock"))
    derived = {
        "Categories": category,
        "Regular price": pl.when(is_reduced).then(sale_price).otherwise(regular_price),
        "Stock": pl.when(is_out).then(pl.lit("0")).otherwise(stock),
        "is_reduced": is_reduced,
        "has_dated_sale": has_sale & (~is_reduced | ends.is_not_null()),
    }
    found = table.frame.with_columns(**derived).select(list(derived))
    is_listed = _series(table, is_live & _is_a_price(derived["Regular price"]), "is_listed").fill_null(False)
    found = found.filter(is_listed)
    cells = {"category": found["Categories"], "price": found["Regular price"], "stock": found["Stock"]}
    return Layout(
        table.take(is_listed.arg_true()), WOOCOMMERCE, cells, (), found["is_reduced"], found["has_dated_sale"]
    )


def _days_from(today: np.datetime64, table: Table, name: str, date_order: str | None) -> pl.Expr:
    """How many days ahead each date in a column lies. It is null where the cell is blank, or there is no column."""
    if not (column := table.find(name)):
        return pl.lit(None, pl.Float64)
    return pl.lit(read_days(table, column, date_order).values - int(today.astype(int)))
