"""The first stage of reading a catalogue, which chooses its columns and matches its rows to the sales."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.catalogue.latest import for_rows, latest_of
from phantom_market.retail.catalogue.matching import match_markets, match_products
from phantom_market.retail.catalogue.names import CATALOGUE_NAMES
from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.catalogue.systems import PLAIN, System
from phantom_market.retail.sales import tax
from phantom_market.retail.sales.options import NONE
from phantom_market.retail.sales.roles import (
    Chooser,
    Columns,
    Hint,
    contenders,
    distance,
    prices_in,
    quoted,
    says_something,
    unused_columns,
)
from phantom_market.retail.sales.table import Sales

_KINDS = r"(?i)^(simple|variable|variation|configurable|grouped|bundle|virtual|downloadable|external)( product|,.*)?$"
# The sales' flags for these roles name the catalogue's column too, if it has one of that name.
_SHARED_FLAGS = ("ends", "market", "category", "competitor_price", "stock", "cost")
_PLAIN_PRICES = ("price", "currentprice", "variantprice")
_OTHER_PRICE = (
    r"cost|wholesale|purchase|buy|suppl|vendor|compet|rival|^min|^max|old|previous|last|new|^map|show|shipping"
)
_REGULAR_PRICE = r"regular|compare|was|list|original|base|msrp|rrp|recommended|sale(?!s)|special|offer|promo|discount"
# Today's prices lie at most this far, in logs, from the last ones paid if one list has moved them since.
_ONE_MOVE = 0.12
_HINTS = {
    "cost": Hint(
        r"^(?!shipping|delivery|postage).*cost|wholesale|(buy(ing)?|supplier|purchase)price",
        "If it is what the goods cost you",
        says_something,
    ),
    "stock": Hint(
        r"^(?!low|min|max|new).*(stock(?!code|alert)|inventory|onhand|quantity|qty)",
        "If it is the stock on hand",
        says_something,
    ),
    "sale_price": Hint(r"(sale|special|offer|promo|deal|reduced).*price", "If a sale runs at it", says_something),
    "discount_percent": Hint(
        r"discount", "If it comes off the price, as discount_amount or as a percentage", says_something
    ),
    "ends": Hint(r"^end(date|s)|expir", "If the stock must be sold by then", lambda table, name: True),
    "competitor_price": Hint(r"compet|rival", "If it is a competitor's price", says_something),
}


class Matched(NamedTuple):
    """A catalogue's table, of which no row has been left out yet, and no amount parsed.

    keys: each row's `product`, and its `market` if both files have markets.
    identifiers: the columns by which products were found, the main one first.
    paid: (rows,), the last price in the sales, or NaN.
    """

    table: Table
    system: System
    columns: Columns
    keys: pl.DataFrame
    identifiers: list[str]
    paid: NDArray
    notes: list[str]
    questions: list[str]


def flag_for(role: str, column: str) -> str:
    return f"--catalogue_columns {quoted(f'{role}={column}')}"


def matched(table: Table, system: System, sales: Sales, options: CatalogueOptions) -> Matched:
    # A system's names for a role take the place of the usual ones.
    usual = {role: () if role in system.columns else names for role, names in CATALOGUE_NAMES.items()}
    chooser, notes = Chooser(table, usual, system.columns, _given(table, options)), list[str]()
    chooser.take("variant")
    chooser.take("market")
    products = match_products(table, sales, chooser.chosen.pop("product", None), chooser.chosen.get("variant"))
    keys = pl.DataFrame({"product": products.names})
    if (market := chooser.chosen.get("market")) and "market" in sales.columns:
        keys = keys.with_columns(market=match_markets(table, market, sales))
    paid = for_rows(latest_of(sales), keys)["paid"].to_numpy()

    chooser.take("kind", fits=lambda name: table.frame[name].cast(pl.String).str.contains(_KINDS).any())
    chooser.take("stock", fits=lambda name: plain_name(name) != "instock" or _holds_counts(table, name))
    counts = plain_name(chooser.chosen.get("stock") or "")
    chooser.take("in_stock", fits=lambda name: plain_name(name) != counts and not _holds_counts(table, name))
    for role in ("cost", "salvage", "competitor_price", "floor", "ceiling"):
        chooser.take(role)
    if not chooser.chosen.get("price"):
        chooser.chosen["price"] = _price(chooser, system, paid, options.decimal, notes)
    for role in (role for role in CATALOGUE_NAMES if role not in ("product", "kind", "stock", "in_stock", "parent")):
        chooser.take(role)
    # A product's name or its handle may also say which rows are variants of one.
    chooser.chosen.setdefault("parent", table.find(*chooser.names("parent")))
    if system is PLAIN and "sale_price" not in chooser.chosen:
        chooser.take("sale_price", table.frame.columns, lambda name: _is_charged(chooser, name, paid, options.decimal))

    columns = Columns({"product": products.identifiers[0], **chooser.columns.names})
    free = [name for name in table.frame.columns if name not in columns.used and name not in products.identifiers]
    free = [name for name in free if plain_name(name) != counts]
    hints = {role: hint for role, hint in _HINTS.items() if role not in chooser.chosen and role not in system.columns}
    questions = unused_columns(table, free, hints, lambda role, names: flag_for(role, names[0]))
    questions = [f"In the catalogue, c{sentence[1:]}" for sentence in questions]
    return Matched(table, system, columns, keys, products.identifiers, paid, notes, questions)


def _given(table: Table, options: CatalogueOptions) -> dict[str, str | None]:
    named = {role: table.find(name) for role in _SHARED_FLAGS if (name := options.column_for(role))}
    given: dict[str, str | None] = {role: column for role, column in named.items() if column}
    given |= {role: None for role in named if options.column_for(role) == NONE and role not in given}
    if options.variants:
        given["price_group"] = table.need("--variants", options.variants)
    for role, name in (options.catalogue_columns or {}).items():
        # A column that is empty in this week's export, as that of sale prices may be, is no mistake.
        is_off = (name.lower() == NONE or table.has(name)) and not table.find(name)
        given[role] = None if is_off else table.need("--catalogue_columns", name)
    return given


def _holds_counts(table: Table, column: str) -> bool:
    """A column that is called "In stock" may hold counts, or only say whether there is any."""
    return bool((table.frame[column].cast(pl.Float64, strict=False) > 1).any())


def _price(chooser: Chooser, system: System, paid: NDArray, decimal: str | None, notes: list[str]) -> str:
    """The column of today's prices. If several could be that, the last prices paid decide, or the user is asked."""
    table = chooser.table
    columns = chooser.free(chooser.names("price"))
    if system is PLAIN:
        named = [
            name for name in chooser.free(table.frame.columns) if re.search("price|^msrp$|^rrp$", plain_name(name))
        ]
        columns = list(dict.fromkeys([*columns, *(name for name in named if not _is_named(name, _OTHER_PRICE))]))
    prices = _mostly_filled(table, columns, decimal) if len(columns) > 1 else {}
    prices = {name: values for name, values in prices.items() if not _is_named(name, _REGULAR_PRICE)} or prices
    if not columns:
        raise _no_price(table, _mostly_filled(table, chooser.free(table.frame.columns), decimal), paid)
    if len(prices) < 2:
        return next(iter(prices), columns[0])
    found, first = contenders(prices, paid), next(iter(prices))
    is_plain = plain_name(first) in _PLAIN_PRICES and not re.search(tax.TAX_WORD, first)
    if is_plain and (first in found or distance(prices[first], paid) <= _ONE_MOVE):
        return first
    if len(found) > 1:
        raise InputError(
            f"{table.path} has the columns {' and '.join(found)}, and the sales do not show which holds today's "
            f"prices. Name it, as in {flag_for('price', found[0])}."
        )
    others = " or ".join(name for name in prices if name != found[0])
    notes.append(f"Today's prices are those of column {found[0]}, and not {others}, since the sales agree with it.")
    return found[0]


def _is_named(column: str, pattern: str) -> bool:
    return bool(re.search(pattern, plain_name(column)))


def _mostly_filled(table: Table, columns: list[str], decimal: str | None) -> dict[str, NDArray]:
    """The prices in those of the columns that have nearly as many as any."""
    prices = {name: prices_in(table, name, decimal) for name in columns if says_something(table, name)}
    counts = {name: np.isfinite(values).sum() for name, values in prices.items()}
    return {name: values for name, values in prices.items() if counts[name] > 0.5 * max(counts.values())}


def _no_price(table: Table, numbers: dict[str, NDArray], paid: NDArray) -> InputError:
    apart = {name: np.nan_to_num(distance(values, paid), nan=np.inf) for name, values in numbers.items()}
    nearest = min((name for name in apart if apart[name] < 2 * _ONE_MOVE), key=apart.__getitem__, default="COLUMN")
    return InputError(
        f"{table.path} has no column of prices under a name that is known, but a catalogue must give today's. Its "
        f"columns are: {', '.join(table.frame.columns)}. Name it, as in {flag_for('price', nearest)}, and after commas "
        "any that it has for product, sale_price, sale_starts, sale_ends, cost, stock, in_stock, active and parent."
    )


def _is_charged(chooser: Chooser, column: str, paid: NDArray, decimal: str | None) -> bool:
    """Whether a column of any name has lower prices for only some rows, and those are what buyers last paid."""
    table = chooser.table
    if _is_named(column, _OTHER_PRICE) or not says_something(table, column):
        return False
    price, other = (prices_in(table, name, decimal) for name in (chooser.columns["price"], column))
    is_lower = (other < price) & np.isfinite(paid)
    is_paid = np.isclose(other, paid, rtol=0.005) & is_lower
    return bool(2 * is_paid.sum() > is_lower.sum() and not (other > price).any() and not (other < price).all())
