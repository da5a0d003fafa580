"""Describes the product export of each shop system. To read another system's, add an entry to `SYSTEMS`."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Mapping

import polars as pl

from phantom_market.common.numbers import are_numbers
from phantom_market.common.tables import Table

# A system's `prepare` may add this column, to say in which of the file's columns each row's price belongs.
PRICE_COLUMN = "\0price column"


@dataclasses.dataclass(frozen=True)
class System:
    """One shop system's product export. Names are separated by spaces, and their case and punctuation are ignored.

    marks: a file is this export if it has every column of one of these groups, and none of those that begin with "-".
    columns: its names for some roles, which take the place of the usual ones.
    key: the column by which its importer finds a row. inactive, sells_on: its own words for a product that is not
    on sale, and for one that takes backorders.
    prepare: gives the table one row for each thing on sale, with its own cells filled in.

    In every system, a row without a price is not on sale, and a sale price holds unless its dates say otherwise.
    """

    name: str
    marks: tuple[str, ...] = ()
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    key: str = ""
    inactive: str = ""
    sells_on: str = ""
    prepare: Callable[[Table], Table] = lambda table: table

    def fits(self, table: Table) -> bool:
        return any(all(table.has(name) != name.startswith("-") for name in group.split()) for group in self.marks)


def _cells(table: Table, *names: str) -> pl.Expr:
    found = table.find(*names)
    return pl.col(found).cast(pl.String) if found else pl.lit(None, pl.String)


def _with(table: Table, *columns: pl.Expr | pl.Series, only: pl.Expr | None = None) -> Table:
    changed = dataclasses.replace(table, frame=table.frame.with_columns(*columns))
    return changed if only is None else changed.take(changed.frame.with_columns(is_kept=only)["is_kept"].arg_true())


def _shopify(table: Table) -> Table:
    """Only a product's first row has its title, type and status. Rows without a price are further images."""
    handle = table.need("--catalogue", None, ["handle", "url_handle"])
    shared = pl.col(list(table.candidates("title", "type", "product_category", "status", "gift_card")))
    values = pl.concat_str((_cells(table, f"option{n}_value") for n in "123"), separator=" / ", ignore_nulls=True)
    added = [
        shared.forward_fill().backward_fill().over(handle),
        values.replace(["Default Title", ""], None).alias("Options"),
    ]
    if any(map(table.has, trackers := ("variant_inventory_tracker", "inventory_tracker"))):
        added.append(_cells(table, *trackers).is_not_null().alias("Tracked"))
    return _with(table, *added, only=_cells(table, "variant_price", "price").is_not_null())


def _magento(table: Table) -> Table:
    """A store view's rows only translate the main ones. A configurable product lists its variants in one cell."""
    sku, listed = _cells(table, "sku"), _cells(table, "configurable_variations")
    children = listed.str.extract_all(r"(?:^|[|,])sku=[^,|]+").list.eval(pl.element().str.replace("^.?sku=", ""))
    pairs = table.frame.with_columns(child=children, parent=sku).select("child", "parent")
    pairs = pairs.explode("child", empty_as_null=False).drop_nulls().unique("child")
    parent = sku.replace_strict(pairs["child"], pairs["parent"], default=None, return_dtype=pl.String)
    is_main = _cells(table, "store_view_code").is_null()
    return _with(table, parent.alias("parent"), only=is_main | ~is_main.any().over(sku))


def _square(table: Table) -> Table:
    """Each location has columns of its own. A price that the cashier types in is written as a word."""
    counts = {name: found[1] for name in table.frame.columns if (found := re.match("(?i)current quantity (.+)", name))}
    price = table.frame[table.need("--catalogue", None, ["price"])]
    table = _with(table, pl.when(are_numbers(price)).then(price).alias(price.name))

    def stock(columns: list[str]) -> pl.Expr:
        # The till goes on selling below 0, so such a count is one that nobody keeps.
        each = [pl.col(name).cast(pl.String).str.replace(",", ".").cast(pl.Float64, strict=False) for name in columns]
        is_kept = pl.min_horizontal(each) >= 0
        return pl.when(is_kept).then(pl.sum_horizontal(each)).alias("Current Quantity")

    if not any(table.find(f"price {place}") for place in counts.values()):
        return _with(table, stock(list(counts))) if counts else table

    def at(place: str, count: str) -> Table:
        own = next((name for name in table.frame.columns if name.casefold() == f"price {place}".casefold()), price.name)
        added = pl.coalesce(own, price.name).alias(price.name), pl.lit(own).alias(PRICE_COLUMN), stock([count])
        is_sold = _cells(table, f"enabled {place}").str.to_uppercase().ne_missing("N")
        return _with(table, *added, pl.lit(place).alias("Location"), only=is_sold)

    places = [at(place, count) for count, place in counts.items()]
    frame, lines = pl.concat([one.frame for one in places]), pl.concat([one.lines for one in places])
    return dataclasses.replace(table, frame=frame, lines=lines)


def _google(table: Table) -> Table:
    """One cell holds both of a sale's dates."""
    dates = _cells(table, "sale_price_effective_date").str.split_exact("/", 1).struct
    return _with(table, *(dates[n].str.strip_chars().alias(f"sale {end}") for n, end in enumerate(("starts", "ends"))))


def _wix(table: Table) -> Table:
    """One column holds each discount, and another says what kind it is."""
    is_share, value = _cells(table, "discountMode").str.to_uppercase() == "PERCENT", _cells(table, "discountValue")
    return _with(
        table, pl.when(is_share).then(value).alias("percent off"), pl.when(~is_share).then(value).alias("amount off")
    )


PLAIN = System("")
SHOPIFY = System(
    "Shopify",
    marks=("handle title option1_value", "url_handle title option1_value"),
    columns={
        "price": "variant_price price",
        "active": "status",
        "kind": "",
        "category": "type product_category",
        "name": "title",
        "variant": "options",
        "tracked": "tracked",
        "backorders": "variant_inventory_policy continue_selling_when_out_of_stock",
    },
    prepare=_shopify,
)
WOOCOMMERCE = System(
    "WooCommerce",
    # A shop may export any of the columns. Its own exporter has none called Price, and WP All Export's is derived.
    marks=("regular_price sale_price -price", "regular_price published type", "regular_price sale_price stock_status"),
    columns={
        "price": "regular_price",
        "sale_starts": "date_sale_price_starts sale_price_dates_from",
        "sale_ends": "date_sale_price_ends sale_price_dates_to",
        "cost": "cost_of_goods meta_wc_cog_cost cogs cost",
        "category": "categories product_categories category",
        "parent": "parent parent_product_id parent_sku parent_id",
    },
    inactive="2",  # A product under review.
)
SYSTEMS = (
    SHOPIFY,
    WOOCOMMERCE,
    System(
        "Square",
        marks=("token item_name variation_name price",),
        columns={
            "price": "price",
            "sale_price": "",
            "cost": "default_unit_cost",
            "stock": "current_quantity",
            "category": "categories reporting_category category",
            "name": "item_name",
            "parent": "item_name",
        },
        key="token",
        prepare=_square,
    ),
    System(
        "Magento",
        marks=("sku product_online", "sku store_view_code", "sku attribute_set_code"),
        columns={
            "price": "price",
            "sale_starts": "special_price_from_date special_from_date",
            "sale_ends": "special_price_to_date special_to_date",
            "active": "product_online",
            "category": "categories",
        },
        key="sku",
        inactive="2",
        sells_on="2",
        prepare=_magento,
    ),
    System(
        "PrestaShop",
        # The first two are the layout of its importer, and the last is that of its list of products.
        marks=("active price_tax_excluded", "active price_tax_included", "product_id reference position status"),
        columns={
            "price": "price_tax_excluded price_tax_included price final_price base_price",
            "discount_percent": "discount_percent",
            "discount_amount": "discount_amount",
            "sale_starts": "discount_from",
            "sale_ends": "discount_to",
            "on_sale": "",
            "cost": "wholesale_price cost_price",
            "backorders": "out_of_stock_action out_of_stock",
        },
        key="product_id id",
    ),
    System(
        "Google Merchant Center",
        marks=("id title price availability",),
        columns={
            "price": "price",
            "category": "product_type google_product_category",
            "floor": "auto_pricing_min_price",
        },
        key="id",
        prepare=_google,
    ),
    System(
        "Wix",
        marks=("handleId fieldType price",),
        columns={
            "price": "price",
            "discount_percent": "percent_off",
            "discount_amount": "amount_off",
            "category": "collection",
        },
        key="handleId",
        prepare=_wix,
    ),
)


def system_of(table: Table) -> System:
    return next((system for system in SYSTEMS if system.fits(table)), PLAIN)
