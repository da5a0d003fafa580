"""Lists the common names by which the columns of a sales export are found without a flag.

Letter case, spaces and punctuation are ignored.
"""

from __future__ import annotations

import itertools

from phantom_market.common.tables import plain_name

# The earlier name wins a tie.
USUAL_NAMES = {
    role: tuple(names.split())
    for role, names in {
        "market": "market store shop market_id store_id shop_id store_name location branch location_name "
        "pos_location_name region",
        "product": "product sku item product_id item_id product_name article upc stock_code lineitem_sku item_sku "
        "product_variant_sku variant_sku seller_sku asin lineitem_name item_name product_title brand",
        "category": "category product_category product_type department",
        "price": "price unit_price price_per_unit price_per_oz selling_price sale_price avg_price average_price "
        "lineitem_price sell_price price_incl_vat price_incl_tax price_inc_vat price_excl_vat price_excl_tax",
        "revenue": "revenue net_sales net_revenue n_revenue product_net_revenue item_total line_total order_line",
        "units": "units quantity qty units_sold quantity_sold sold unit_sales lineitem_quantity quantity_purchased "
        "item_quantity product_qty net_items_sold items_sold net_quantity volume ounces",
        "time": "date order_date invoice_date created_at purchase_date date_created sale_date transaction_date "
        "datetime timestamp week_start week_ending week_end_date paid_at day week iso_week week_number "
        "week_no fiscal_week kw month period time",
        "order": "order_id order_number order_no invoice invoice_no invoice_number invoice_id transaction_id "
        "amazon_order_id receipt_id receipt_number basket_id",
        "cost": "cost unit_cost cost_per_unit cost_price cost_per_item cost_of_goods cost_of_goods_sold",
        "margin_percent": "margin_percent margin_pct gross_margin_percent",
        "variant": "product_variant_title variant_title variant",
        "extras": "modifiers_applied modifiers modifier add_ons extras toppings",
        "status": "financial_status order_status item_status payment_status status",
        "currency": "currency order_currency currency_code",
        "discount": "",
        "refunded": "returned_quantity quantity_returned refunded_quantity quantity_refunded returned_qty",
        "order_refund": "refunded_amount order_refund_amount",
        "regular_price": "regular_price compare_at_price base_price original_price",
        "stock": "stock stock_on_hand on_hand stock_level closing_stock inventory ending_inventory in_stock",
        "competitor_price": "competitor_price rival_price comp_price competition_price competitors_price "
        "competitor_prices price_competitor lowest_competitor_price competitor_min_price competitor_avg_price",
    }.items()
}
# These give the price only where no other column does.
VAGUE_REVENUE = ("sales_amount", "sales", "turnover", "gross_sales", "sales_value")
TITLES = ("product_name", "lineitem_name", "item_name", "product_title", "item_title", "description", "product", "item")
# Columns with such names tell a product's variants apart, but do so only where their prices differ.
OPTIONS = r"variation|variant(name)?$|options?$|^option\d+value$|size$"
# The parts of a time that lies in several columns.
TIME_PARTS = {
    "year": ("year", "iso_year", "fiscal_year", "calendar_year", "fy", "jahr"),
    "month": ("month",),
    "week": ("week", "iso_week", "week_number", "week_no", "fiscal_week", "kw"),
    "day": ("day",),
}
# These name the product of which a row is a variant.
PARENTS = ("handle", "url_handle", "parent", "parent_sku", "parent_id", "item_group_id")

_ID_WORDS = ("id", "code", "no", "nr", "num", "nbr", "number", "key")
_THINGS = {
    "market": ("store", "shop", "market", "branch", "outlet", "location", "site"),
    "product": ("sku", "upc", "ean", "gtin", "product", "item", "article", "listing", "variant"),
}
# Every way to call a column of ids, such as STORE_NUM or upc_id.
ID_NAMES = {role: tuple(map("_".join, itertools.product(things, _ID_WORDS))) for role, things in _THINGS.items()}
ID_NAMES["market"] += ("outlet", "shop_name", "branch_name", "outlet_name")
ID_NAMES["product"] += ("ean", "gtin", "barcode", "isbn", "plu")
# One of these names one product for certain, whatever its titles say.
CODES = {plain_name(name) for name in USUAL_NAMES["product"] if name.endswith(("sku", "code", "upc"))} | {"customlabel"}
