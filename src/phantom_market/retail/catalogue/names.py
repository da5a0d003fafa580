"""The roles that a catalogue's columns can have, each with its usual names. Case and punctuation are ignored."""

from __future__ import annotations

from phantom_market.retail.sales.usual_names import ID_NAMES, PARENTS, USUAL_NAMES

CATALOGUE_NAMES = {
    "product": (
        *(name for name in USUAL_NAMES["product"] if name != "brand"),
        *ID_NAMES["product"],
        *("variant_barcode", "reference", "handle", "id", "name", "title"),
    ),
    "market": (*USUAL_NAMES["market"], *ID_NAMES["market"]),
    "price": ("price", "current_price", "variant_price", *USUAL_NAMES["price"], "retail_price", "regular_price"),
    "regular_price": ("variant_compare_at_price", "compare_at_price", "regular_price", "was_price"),
    "sale_price": ("sale_price", "special_price", "offer_price", "promo_price", "discount_price", "discounted_price"),
    "sale_starts": ("sale_starts", "sale_start", "sale_start_date", "sale_from"),
    "sale_ends": ("sale_ends", "sale_end", "sale_end_date", "sale_to"),
    "on_sale": ("on_sale", "is_on_sale"),
    "discount_percent": (),
    "discount_amount": (),
    "cost": (*USUAL_NAMES["cost"], "cogs", "purchase_price", "supply_price"),
    "stock": (
        *USUAL_NAMES["stock"],
        "variant_inventory_qty",
        "inventory_quantity",
        "stock_quantity",
        "quantity",
        "qty",
    ),
    "in_stock": ("in_stock", "is_in_stock", "stock_status", "availability"),
    "backorders": ("backorders_allowed", "allow_backorders", "backorders"),
    "tracked": ("manage_stock", "track_stock", "track_inventory", "subtract"),
    "salvage": ("salvage", "salvage_value", "salvage_price"),
    "ends": ("ends", "ends_on", "season_end", "sell_by", "sell_by_date"),
    "active": (
        "active",
        "is_active",
        "enabled",
        "published",
        "status",
        "visible",
        "product_visible",
        "available_for_sale",
    ),
    "archived": ("archived", "is_archived", "discontinued", "hidden"),
    "gift_card": ("gift_card",),
    "kind": ("type", "product_type"),
    "category": (*USUAL_NAMES["category"], "categories"),
    "name": ("name", "product_name", "title", "product_title", "item_name", "description"),
    "variant": (*USUAL_NAMES["variant"], "variation_name", "variant_name", "variation", "option1_value"),
    "parent": PARENTS,
    "price_group": ("price_group", "same_price"),
    "competitor_price": USUAL_NAMES["competitor_price"],
    "floor": ("floor", "price_floor", "floor_price", "min_price", "minimum_price"),
    "ceiling": ("ceiling", "price_ceiling", "ceiling_price", "max_price", "maximum_price"),
}
