"""Describes the sales export of each shop system. To read another system's, add an entry to `EXPORTS`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from phantom_market.common.tables import Table


@dataclasses.dataclass(frozen=True)
class Export:
    """One shop system's export. Column names are separated by spaces, and their case and punctuation are ignored.

    marks: a file is this export if it has every column of one of these groups.
    columns: its own names for some roles. Beyond the roles of the flags, there are these:

        line: an id that tells two like lines of one order apart. refunded: the units of a line that were given back.
        discount: for a whole line, and order_discount: for a whole order, including its lines' own discounts.
        subtotal: what an order's lines came to after discounts. shipping, total: the order's too.

    line_numbers: columns that look like a product's code, but only number the lines.
    footer: a pattern for the rows that follow the last sale. refusal: why no prices can be read from it.
    includes_vat: its prices include its column of tax, except in the dollars of the United States and Canada.
    """

    name: str
    marks: tuple[str, ...] = ()
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    line_numbers: tuple[str, ...] = ()
    footer: str = ""
    refusal: str = ""
    includes_vat: bool = False

    def names(self, role: str) -> list[str]:
        return self.columns.get(role, "").split()


EXPORTS = (
    Export(
        "Shopify's orders",
        marks=("lineitem_quantity", "lineitem_price"),
        columns={
            "order": "name",
            "price": "lineitem_price",
            "regular_price": "lineitem_compare_at_price",
            "discount": "lineitem_discount",
            "order_discount": "discount_amount",
            "subtotal": "subtotal",
            "shipping": "shipping",
            "total": "total",
        },
    ),
    Export(
        "Amazon's order report",
        marks=("amazon_order_id", "quantity_purchased", "asin"),
        columns={"revenue": "item_price", "discount": "item_promotion_discount", "line": "order_item_id"},
        includes_vat=True,
    ),
    Export(
        "Etsy's sold order items",
        marks=("listing_id item_name",),
        columns={"price": "price", "order_discount": "discount_amount", "line": "transaction_id"},
    ),
    Export(
        "eBay's orders report",
        marks=("sold_for",),
        columns={
            "product": "custom_label item_number item_title",
            "order": "order_number sales_record_number",
            "price": "sold_for",
        },
        footer=r"^(record\(s\) downloaded|Seller ID ?:)",
    ),
    Export(
        "WooCommerce Analytics' orders",
        marks=("n_revenue items_sold customer_type",),
        refusal="It has one row for each order, which does not say what each product was sold for. Export one row for "
        "each item instead, with a plugin such as Advanced Order Export for WooCommerce",
    ),
    Export(
        "WooCommerce's order items",
        marks=("item_cost order_number", "item_cost order_id", "item_refunded_qty"),
        columns={"price": "item_price item_cost", "refunded": "item_refunded_qty"},
        line_numbers=("Item #",),
    ),
    Export("Square's item details", marks=("price_point_name",), columns={"variant": "price_point_name"}),
)
UNKNOWN = Export("")


def export_of(table: Table) -> Export:
    """The first description that fits, or one that adds nothing to the usual names."""
    return next(
        (export for export in EXPORTS if any(all(map(table.has, group.split())) for group in export.marks)), UNKNOWN
    )
