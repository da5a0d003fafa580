"""Points out columns that seem to matter but were not used, each with the flag that would use it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.sales.options import ReadingOptions
from phantom_market.retail.sales.tax import says_included, tax_columns

_NOTHING = r"(?i)^(\W*0*([.,]0*)?\W*|false|no|n|none|n/a)$"
_NUMBER = r"(?i)^(\W*([A-Z]{3} ?)?\d[\d.,\s]*\W*([A-Z]{3})?|true|false|yes|no|y|n)$"
# For each flag: the names that suggest it, whether the column must hold numbers, and when to give it.
_SUGGESTIONS = {
    "competitor_price": (
        r"compet|rival|^comp(price|\d)|^(amazon|ebay|walmart|market)price",
        True,
        "If it is a competitor's price that yours follow, the elasticities are wrong without it",
    ),
    "discount": (
        r"disc(ount|$)|rabatt|markdown|couponamount|^(percent|pct|amount)?off$",
        True,
        "If that is still to come off the price",
    ),
    "stock": (r"stock(?!code)|inventory|onhand|available", True, "If it is the stock that was left"),
    "regular_price": (r"(list|regular|full|normal)price|^(rrp|msrp)$", True, "If prices below it are promotions"),
    "cost": (r"^(?!shipping|delivery|postage).*cost|^cogs$|purchaseprice", True, "If it is what the goods cost you"),
    "market": (r"store|branch|outlet|channel|filiale|^country$|^size$", False, "If each value has prices of its own"),
    "product": (
        r"sku|upc|gtin|barcode|^ean|(product|item|article|artikel)(code|id|n[or])",
        False,
        "If it is the product",
    ),
}
_PROMOTION = r"promo|^deal$|^feat(ure)?$|^display$|onsale|^tpr"


def unused_columns(table: Table, columns: Mapping[str, Any], options: ReadingOptions, said: list[str]) -> list[str]:
    """A note for each, unless one of those `said` has named it already."""
    used = {*(name for name in columns.values() if isinstance(name, str)), *columns["controls"]}
    free = [name for name in table.frame.columns if name not in used and not any(f" {name} " in note for note in said)]
    price, notes = columns.get("price") or columns["revenue"], []

    def suggest(names: list[str], flag: str, condition: str) -> None:
        if names:
            value = ",".join(names) if flag == "controls" else names[0]
            value = f'"{value}"' if re.search(r"[^\w,-]", value) else value
            which = f"Column {names[0]} is" if len(names) == 1 else f"Columns {', '.join(names[:4])} are"
            notes.append(f"{which} not used. {condition}: --{flag} {value}.")
            free[:] = [name for name in free if name not in names]

    taxes = [name for name in tax_columns(table) if name in free]
    if "tax" not in columns and not options.tax:
        suggest([name for name in taxes if _says_something(table, name)], "tax", "If the prices include this tax")
        if says_included(price) and not notes:
            notes.append(f"Column {price} includes tax, which is counted as profit. Give its rate with --tax.")
    free = [name for name in free if name not in taxes]
    # Net takings have had their discounts taken off.
    settled = {*columns, *["discount"] * ("order_discount" in columns or plain_name(price).startswith("net"))}
    settled = {*settled, *["cost"] * ("margin_percent" in columns)} - {"controls", "product"}
    for flag, (pattern, has_numbers, condition) in _SUGGESTIONS.items():
        names = [name for name in free if flag not in settled and re.search(pattern, plain_name(name))]
        if flag == "product" and "product" in columns:
            names = [name for name in names if _splits(table, name, columns["product"])]
        elif flag == "market":
            names = [name for name in names if table.frame[name].drop_nulls().n_unique() > 1]
        suggest([name for name in names if not has_numbers or _says_something(table, name)], flag, condition)
    promotions = [name for name in free if re.search(_PROMOTION, plain_name(name)) and _says_something(table, name)]
    suggest(promotions, "controls", "If promotions lifted sales, the fit gives the credit to the price")
    return notes


def _says_something(table: Table, name: str) -> bool:
    """Whether a column holds numbers, of which some are not 0."""
    cells = table.frame[name].drop_nulls().unique().cast(pl.String)
    return bool((cells.str.contains(_NUMBER) & ~cells.str.contains(_NOTHING)).any())


def _splits(table: Table, name: str, product: str) -> bool:
    """Whether a column has several values for one product, without being an id of each line."""
    pairs = table.frame.select(name, product).drop_nulls().unique()
    return pairs[product].n_unique() < pairs.height < 0.9 * table.frame.height
