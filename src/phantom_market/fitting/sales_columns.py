"""Which column of a sales export has which role, by the names that shop systems use."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from phantom_market.core.errors import InputError
from phantom_market.files.tables import Table, plain_name

# The earlier name wins a tie. Letter case, spaces and punctuation do not count.
USUAL_NAMES = {
    role: tuple(names.split())
    for role, names in {
        "market": "market store shop market_id store_id shop_id store_name location branch location_name "
        "pos_location_name region",
        "product": "product sku item product_id item_id product_name article upc stock_code lineitem_sku item_sku "
        "product_variant_sku variant_sku seller_sku asin lineitem_name item_name product_title brand",
        "category": "category product_category product_type department",
        "price": "price unit_price price_per_unit price_per_oz selling_price sale_price avg_price average_price "
        "lineitem_price",
        "revenue": "revenue net_sales net_revenue n_revenue product_net_revenue item_total line_total order_line "
        "sales_amount sales turnover gross_sales",
        "units": "units quantity qty units_sold quantity_sold sold unit_sales lineitem_quantity quantity_purchased "
        "item_quantity product_qty net_items_sold items_sold net_quantity volume ounces",
        "time": "date order_date invoice_date created_at purchase_date date_created sale_date transaction_date "
        "datetime timestamp week_start week_ending week_end_date paid_at day week month period time",
        "order": "order_id order_number order_no invoice invoice_no invoice_number invoice_id transaction_id "
        "amazon_order_id receipt_id receipt_number",
        "cost": "cost unit_cost cost_per_unit cost_price cost_per_item",
        "margin_percent": "margin_percent margin_pct gross_margin_percent",
        "variant": "price_point_name product_variant_title variant_title variant",
        "status": "financial_status order_status item_status status",
        "currency": "currency order_currency currency_code",
        # Each is for a whole line, and its price or takings are stated before it.
        "discount": "lineitem_discount item_promotion_discount",
    }.items()
}
_CODES = {plain_name(name) for name in USUAL_NAMES["product"] if name.endswith(("sku", "code", "upc"))}


def choose_columns(table: Table, options: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    """The column for each role that the table fills. `options` go before the usual names."""
    if options["price"] and options["revenue"]:
        raise InputError("--price and --revenue both give the price, so only one may be given. Drop one.")
    roles = [role for role in USUAL_NAMES if role not in ("cost", "margin_percent")]
    columns: dict[str, Any] = {role: table.need(f"--{role}", options[role]) for role in roles if options.get(role)}
    controls = [table.need("--controls", name) for name in options["controls"]]
    if len(set(used := [*(name for role, name in columns.items() if role != "category"), *controls])) < len(used):
        raise InputError(f"The columns chosen are {', '.join(used)}, but each may have only one role. Name others.")

    def unaided(*names: str) -> list[str]:
        # A control may also be the time, as a week's number is for a trend.
        return [name for name in table.candidates(*names) if name not in columns.values()]

    def take(role: str, *names: str) -> None:
        if role not in columns and (found := [n for n in unaided(*names) if role == "time" or n not in controls]):
            columns[role] = found[0]

    for role in ("product", "market"):
        if role not in columns and (
            found := [n for n in _naming(table, role) if n not in (*columns.values(), *controls)]
        ):
            columns[role] = _finest(table, role, found, notes)
    take("product", "description")
    for role in ("units", "time", "order", "category", "status", "currency"):
        take(role, *USUAL_NAMES[role])
    take("time", *_columns_of_dates(table) if "time" not in columns else ())
    is_amazon = bool(table.find("amazon_order_id", "quantity_purchased") or table.find("asin"))
    if "revenue" not in columns:
        take("price", *USUAL_NAMES["price"])
    if "price" not in columns:
        # Amazon's item-price is for the whole line. WooCommerce's is for a unit, and so is its "Item Cost".
        take("revenue", *["item_price"] * is_amazon, *USUAL_NAMES["revenue"][:-5])
        if "revenue" not in columns:
            take("price", "item_price", *["item_cost"] * ("order" in columns))
    if "price" not in columns:
        take("revenue", *USUAL_NAMES["revenue"])
    if plain_name(columns.get("price") or columns.get("revenue") or "") in ("lineitemprice", "itemprice"):
        take("discount", *USUAL_NAMES["discount"])
    # Without a time, a column named "order" may only number the rows.
    take("order", *["name"] * bool(table.find("lineitem_quantity")), *["order"] * ("time" in columns))

    for role in ("product", *["price"] * ("revenue" not in columns), "units"):
        if role not in columns:
            table.need(f"--{role}" + " or --revenue" * (role == "price"), None, USUAL_NAMES[role])
            raise InputError(f"{table.path} has no column left for the {role}. Name one with --{role}.")
    if "order" in columns and "time" not in columns:
        raise InputError(
            f"{table.path} has order lines (column {columns['order']}) but no time, and one order's size says little "
            "of demand. Export the orders' dates, and name them with --time. Its columns are: "
            f"{', '.join(table.frame.columns)}."
        )
    if "market" not in columns:
        notes.append("No column names a market, so all rows are one. --market can name a column.")
    return {role: columns[role] for role in USUAL_NAMES if role in columns} | {"controls": controls}


def _columns_of_dates(table: Table) -> list[str]:
    """Those that hold dates which vary, and are not named for a later event than the sale."""
    date = (
        r"(?i)^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})($|[ T,])"
    )
    return [
        cells.name
        for cells in table.frame
        if cells.dtype in (pl.String, pl.Date, pl.Datetime)
        and not re.search(
            r"(?i)ship|deliver|fulfil|updat|modif|cancel|refund|birth|expir|launch|export|sign", cells.name
        )
        and cells.head(200).cast(pl.String).str.contains(date).mean() == 1
        and cells.n_unique() > 2
    ]


def _naming(table: Table, role: str) -> list[str]:
    """The columns that could name a market or a product. WooCommerce's "Item #" and item_id only number the lines."""
    found = list(table.candidates(*USUAL_NAMES[role]))

    def numbers_lines(name: str) -> bool:
        is_unique = plain_name(name) == "itemid" and table.frame[name].n_unique() > 0.9 * table.frame.height
        return is_unique or (plain_name(name) == "item" and "#" in name and bool(table.find("order_number")))

    return [name for name in found if not numbers_lines(name)] or found


def _finest(table: Table, role: str, found: list[str], notes: list[str]) -> str:
    """The column with the most values. A product's code goes first, as its name may be respelt or changed."""
    if len(found) == 1:
        return found[0]
    counts = {name: table.frame[name].drop_nulls().n_unique() for name in found}
    best = max(found, key=lambda name: counts[name] * (1.3 if plain_name(name) in _CODES else 1))
    if coarser := [name for name in found if counts[name] != counts[best]]:
        notes.append(
            f"The {role} is {best} ({counts[best]:,} values), not {coarser[0]} ({counts[coarser[0]]:,}). "
            f"--{role} can name another column."
        )
    return best


def names_in(table: Table, role: str, column: str, is_given: bool, notes: list[str]) -> pl.Series:
    """Each row's market or product. Unless the column was named, others fill its blanks and tell its twins apart."""
    names = table.frame[column].cast(pl.String)
    if is_given:
        return names
    others = [name for name in _naming(table, role) if name != column]
    variants = list(table.candidates(*USUAL_NAMES["variant"])) if role == "product" else []
    if role == "product" and names.has_nulls():
        for other in (name for name in others if plain_name(name) != "brand"):
            cells = table.frame[other].cast(pl.String)
            # A product that has its code in some rows gets it in all.
            pairs = pl.DataFrame({"own": names, "other": cells}).drop_nulls().unique().unique("other", keep="none")
            filled = names.fill_null(cells.replace(pairs["other"], pairs["own"]))
            if blanks := names.null_count() - filled.null_count():
                notes.append(f"Where {column} is blank, in {blanks:,} rows, {other} names the product.")
            names = filled
    for other in others * (plain_name(column) not in _CODES) + variants:
        cells = table.frame[other].cast(pl.String)
        pairs = pl.DataFrame({"own": names, "other": cells}).drop_nulls().unique()
        if pairs.height > (1.0 if other in variants else 1.3) * pairs["own"].n_unique():
            notes.append(f"One {column} comes with several values of {other}, so each pair is a {role}.")
            names = pl.select(pl.coalesce(names + " / " + cells, names)).to_series()
    return names
