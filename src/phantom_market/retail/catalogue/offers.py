"""The second stage of reading a catalogue, which works out what each row offers today: its price and its stock."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted, some_of
from phantom_market.common.errors import InputError
from phantom_market.common.numbers import are_numbers, read_numbers
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.catalogue.columns import Matched
from phantom_market.retail.catalogue.options import CatalogueOptions
from phantom_market.retail.catalogue.systems import PLAIN, PRICE_COLUMN
from phantom_market.retail.sales import tax
from phantom_market.retail.sales.periods import Times, read_days
from phantom_market.retail.sales.roles import NO
from phantom_market.retail.sales.table import Sales

_YES, _NO = "1|true|yes|y|ja|oui|s[ií]|sim|tak|wahr|是", f"0|{NO}"
# WooCommerce writes -1 for a draft, and guards it as a formula.
_INACTIVE = (
    rf"{_NO}|'?-1|draft|private|pending.*|archived|ina[ck]tive?|disabled|discontinued|deleted|trash|hidden|unpublished"
)
_ACTIVE = rf"{_YES}|a[ck]tive?|publish(ed)?|enabled|live|visible|unlisted|online"
# Such a row only gathers others, which have the prices.
_CONTAINER = r"(variable|configurable|grouped)( product|,.*|.subscription)?"
_NONE_LEFT, _IN_STOCK = r"out.?of.?stock|sold.?out|unavailable|not (in.stock|available)", r"in.?stock|available"
_ON_ORDER, _SELLS_ON = r"(on.?)?back.?order|pre.?order", rf"{_YES}|notify|continue"
# How databases write a date that was never set, such as 0000-00-00.
_NO_DATE = r"^[0\-/.: ]+$"
_PLAIN_AMOUNTS = ("cost", "salvage", "competitor_price", "floor", "ceiling")


class Offers(NamedTuple):
    """rows: one for each row of the table that is on sale, with the columns of `Catalogue`, but a product may repeat.

    off_sale: the `product` of every other row, and the `role` of the column that says so.
    price_cells: for each row of the table, its `column` of today's price. That is cell * `scale` - `offset`.
    """

    rows: pl.DataFrame
    off_sale: pl.DataFrame
    price_cells: pl.DataFrame
    notes: list[str]
    questions: list[str]


@dataclasses.dataclass(frozen=True)
class _Cells:
    """A catalogue's cells by role. Each method gives a value for every row, even without such a column."""

    matched: Matched
    options: CatalogueOptions
    is_on_sale: NDArray | bool = True

    @property
    def table(self) -> Table:
        return self.matched.table

    def text(self, role: str) -> pl.Series:
        if column := self.matched.columns.get(role):
            return self.table.frame[column].cast(pl.String)
        return pl.repeat(None, self.table.frame.height, dtype=pl.String, eager=True)

    def says(self, role: str, words: str) -> NDArray:
        return self.text(role).str.contains(rf"(?i)^({words})([.,]0+)?(e\+0+)?$").fill_null(False).to_numpy()

    def only(self, role: str, rows: NDArray | pl.Series) -> Table:
        """The table with the role's cells in these rows alone, so that no other row can be refused."""
        column = self.matched.columns[role]
        cells = pl.when(pl.Series(rows)).then(column)
        return dataclasses.replace(self.table, frame=self.table.frame.with_columns(cells))

    def numbers(self, role: str, rows: NDArray | bool | None = None) -> NDArray:
        if role not in self.matched.columns:
            return np.full(self.table.frame.height, np.nan)
        rows = np.broadcast_to(self.is_on_sale if rows is None else rows, self.table.frame.height)
        return read_numbers(self.only(role, rows), self.matched.columns[role], self.options.decimal, percent=1.0)

    def times(self, role: str) -> Times | None:
        is_set = (~self.text(role).str.contains(_NO_DATE)).fill_null(False).to_numpy() & self.is_on_sale
        if not is_set.any():
            return None
        return read_days(self.only(role, is_set), self.matched.columns[role], self.options.date_order)

    @functools.cached_property
    def parent_row(self) -> NDArray:
        """The row without a price that each row names as its parent, by its id or its SKU, or else -1."""
        is_parent = self.says("kind", _CONTAINER) | self.text("price").is_null().to_numpy()
        keys = self.table.frame.select(pl.col(list(self.table.candidates("id", "sku"))).cast(pl.String))
        found = pl.repeat(None, len(is_parent), dtype=pl.Int64, eager=True)
        for key in keys:
            parents = (
                pl.DataFrame({"key": key, "row": np.arange(len(key))}).filter(is_parent).drop_nulls().unique("key")
            )
            parent = self.text("parent").str.strip_prefix("id:")
            found = found.fill_null(parent.replace_strict(parents["key"], parents["row"], default=None).cast(pl.Int64))
        return found.fill_null(-1).to_numpy()

    def of_parent(self, values: NDArray, otherwise: object) -> NDArray:
        return np.where(self.parent_row >= 0, values[self.parent_row], otherwise)  # type: ignore[call-overload]


def offers_of(matched: Matched, sales: Sales, options: CatalogueOptions) -> Offers:
    why_off, notes = _why_off_sale(_Cells(matched, options), sales), list[str]()
    cells = _Cells(matched, options, why_off == "")
    if not (why_off == "").any():
        role = str(why_off[0])
        raise InputError(
            f"{matched.table.path} has no product that is published and has a price, going by column "
            f"{matched.columns[role]}. Export the products on sale, or name another column with --catalogue_columns."
        )
    if left_out := int(np.sum(why_off != "")):
        notes.append(f"Left out {counted(left_out, 'row')} of the catalogue without a price, or not on sale.")
    today = np.datetime64("today") if sales.last_day is None else sales.last_day + 1
    prices, price_cells = _prices(cells, int(today.astype(int)), notes)
    amounts = {role: _checked(cells, role, cells.numbers(role), notes) for role in _PLAIN_AMOUNTS}
    twin = tax.rates_between(matched.table, matched.columns["price"], options.decimal)
    found = {"index": np.arange(len(why_off)), **prices, **amounts, **_stock(cells, notes), **_words(cells)}
    found |= {"ends": _ends(cells, sales), "tax": twin[1] if twin else np.full(len(why_off), np.nan)}
    rows = matched.keys.hstack(pl.DataFrame(found, nan_to_null=True))
    off_sale = pl.DataFrame({"product": matched.keys["product"], "role": why_off}).filter(why_off != "")
    return Offers(rows.filter(why_off == ""), off_sale, price_cells, notes, _unknown_words(cells))


def _unknown_words(cells: _Cells) -> list[str]:
    known = f"{_ACTIVE}|{_INACTIVE}|{_NONE_LEFT}|{_IN_STOCK}|{_ON_ORDER}"
    found = {
        role: cells.text(role).filter(cells.is_on_sale & ~cells.says(role, known)) for role in ("active", "in_stock")
    }
    return [
        f"In the catalogue's column {cells.matched.columns[role]}, these words are not known, and are taken to mean on "
        f"sale: {some_of(words.drop_nulls().unique().sort().to_list())}. Write no for any that does not."
        for role, words in found.items()
        if words.count()
    ]


def _why_off_sale(cells: _Cells, sales: Sales) -> NDArray:
    """For each row, the role of the column by which it is not on sale, or ""."""
    system, price = cells.matched.system, cells.text("price")
    is_inactive = cells.says("active", "|".join(filter(None, [_INACTIVE, system.inactive])))
    # Words in place of a price, such as "on request", are a mistake only in a product that sells.
    has_sold = cells.matched.keys["product"].is_in(sales.products).fill_null(False).to_numpy()
    lacks_price = (~are_numbers(price)).fill_null(False).to_numpy() & ~has_sold
    if system is not PLAIN:  # What it gives away for nothing, such as a sample, is not for a list to price.
        stated = price.fill_null(cells.text("sale_price")).str.normalize("NFKC")
        lacks_price |= ~stated.str.contains("[1-9]").fill_null(False).to_numpy()
    reasons = {
        "kind": cells.says("kind", _CONTAINER),
        "active": is_inactive | cells.of_parent(is_inactive, False),
        "archived": cells.says("archived", _YES),
        "gift_card": cells.says("gift_card", _YES),
        "price": lacks_price,
    }
    return np.select(list(reasons.values()), list(reasons), "")


def _prices(cells: _Cells, today: int, notes: list[str]) -> tuple[dict[str, NDArray], pl.DataFrame]:
    """Today's price is the sale price while a sale runs. Where neither dates nor the system say so, the sales do."""
    columns, paid = cells.matched.columns, cells.matched.paid
    listed, sale, struck_out = (
        _checked(cells, role, cells.numbers(role), notes) for role in ("price", "sale_price", "regular_price")
    )
    scale, offset = 1 - np.nan_to_num(cells.numbers("discount_percent")) / 100, cells.numbers("discount_amount")
    offset = np.where(scale == 1, np.nan_to_num(offset), 0.0)
    is_discounted = np.isnan(sale) & ((scale != 1) | (offset != 0))
    sale = _checked(cells, "price", np.where(is_discounted, (listed * scale - offset).round(2), sale), [])
    starts, ends = (
        times.values.to_numpy() - today if (times := cells.times(role)) else np.full(len(sale), np.nan)
        for role in ("sale_starts", "sale_ends")
    )
    has_sale = np.isfinite(sale) & ~(sale >= listed) & ~(ends < 0) & ~cells.says("on_sale", _NO)
    is_live = (cells.matched.system is not PLAIN) | is_discounted | np.isfinite(starts) | np.isfinite(ends)
    is_live |= cells.says("on_sale", _YES)
    is_reduced = has_sale & ~(starts > 0) & (is_live | (np.abs(paid - sale) < 0.5 * np.abs(paid - listed)))
    if "compareat" not in plain_name(columns.get("regular_price") or ""):
        # A regular price is shown struck out only while the product is reduced. Otherwise it is the price itself.
        struck_out = np.where(listed < struck_out, struck_out, np.nan)
    prices = {
        "price": np.where(is_reduced, sale, listed),
        # A discount follows the price that it comes off, so that price is no limit.
        "regular_price": np.where(is_reduced & ~is_discounted, listed, struck_out),
        "sale_price": sale,
        "has_dated_sale": has_sale & (~is_reduced | np.isfinite(ends)),
    }
    own = cells.table.frame.get_column(PRICE_COLUMN, default=None)
    column = np.where(
        is_reduced & ~is_discounted, columns.get("sale_price") or "", columns["price"] if own is None else own
    )
    is_derived = is_reduced & is_discounted
    price_cells = {"column": column.tolist(), "scale": np.where(is_derived, scale, 1.0), "offset": offset * is_derived}
    return prices, pl.DataFrame(price_cells)


def _stock(cells: _Cells, notes: list[str]) -> dict[str, NDArray]:
    """The units that can still be sold, or NaN for no limit. Rows with one `pool` draw on the same units."""
    own = _own_stock(cells)
    # A configurable product's own count is always 0, and says nothing of its variants.
    inherited = cells.of_parent(np.where(cells.says("kind", "configurable"), np.nan, own), np.nan)
    is_shared = np.isnan(own) & np.isfinite(inherited)
    stock = np.where(is_shared, inherited, own)

    takes_backorders = cells.says("backorders", "|".join(filter(None, [_SELLS_ON, cells.matched.system.sells_on])))
    sells_on = takes_backorders | (is_shared & cells.of_parent(takes_backorders, False))
    sells_on |= cells.says("in_stock", _ON_ORDER)
    stock = np.where(sells_on & (stock <= 0), np.nan, stock)

    says_none_left = [cells.says(role, _NONE_LEFT) for role in ("in_stock", "stock", "active")]
    stock = np.where(cells.says("in_stock", _NO) | np.any(says_none_left, axis=0), 0.0, stock)
    stock = _checked(cells, "stock", np.where(cells.is_on_sale, stock, np.nan), notes)
    return {"stock": stock, "pool": np.where(is_shared, cells.parent_row, _first_alike(cells))}


def _own_stock(cells: _Cells) -> NDArray:
    """The count that each row gives for itself, or NaN where it keeps none."""
    is_parent = np.isin(np.arange(len(cells.parent_row)), cells.parent_row[cells.is_on_sale])
    is_a_word = cells.says("stock", f"parent|unlimited|{_IN_STOCK}|{_NONE_LEFT}")
    own = cells.numbers("stock", (cells.is_on_sale | is_parent) & ~is_a_word)
    if column := cells.matched.columns.get("stock"):
        # Columns such as "In stock [North]" and "In stock [South]" are the stock of several places.
        _, *other_places = cells.table.candidates(column)
        own = own + sum(np.nan_to_num(read_numbers(cells.table, name, cells.options.decimal)) for name in other_places)
    return np.where(cells.says("tracked", _NO), np.nan, own)


def _first_alike(cells: _Cells) -> pl.Series:
    """For each row, the first that it repeats. A repeat, perhaps under a second category, adds no units."""
    category = cells.matched.columns.get("category") or ""
    alike = cells.table.frame.select(cells=pl.struct(pl.exclude(category)).hash()).with_row_index()
    return alike.select(pl.col("index").min().over("cells")).to_series()


def _words(cells: _Cells) -> dict[str, pl.Series]:
    category, name = cells.text("category"), cells.text("name")
    category = category.fill_null(category.gather(pl.Series(cells.parent_row).replace(-1, None)))
    if plain_name(cells.matched.columns.get("category") or "").endswith("categories"):
        # Of a list, the first counts. Magento begins every path with its root.
        first = category.str.replace(r"^Default Category(,Default Category)?/", "").str.extract(r"^((?:\\,|[^,|])*)")
        category = first.str.replace_all(r"\\,", ",")
    variant = cells.text("variant").replace("Regular", None)
    return {
        "category": category,
        "name": (name + " - " + variant).fill_null(name),
        "parent": cells.text("parent"),
        "price_group": cells.text("price_group"),
    }


def _checked(cells: _Cells, role: str, values: NDArray, notes: list[str]) -> NDArray:
    column = cells.matched.columns.get(role) or ""
    # In a file of its own, a shop may write -1 for no limit.
    is_a_count = cells.matched.system is not PLAIN or (values < -1).any()
    if role == "stock" and is_a_count and (oversold := int(np.sum(values < 0))):
        notes.append(f"Column {column} is negative in {counted(oversold, 'row')}, which are taken as sold out.")
        return values.clip(0)
    if (rows := np.flatnonzero(values < 0)).size:
        fix = "Write 0 if it is sold out, or leave it blank if it is unlimited" if role == "stock" else "Correct it"
        raise InputError(
            f"{cells.table.place(rows[0], column)} is {values[rows[0]]:g}, but it cannot be negative. {fix}."
        )
    if role in ("stock", "salvage") or not (zeros := int(np.sum(values == 0))):
        return values
    notes.append(f"The catalogue's column {column} is 0 in {counted(zeros, 'row')}, which counts as blank.")
    return np.where(values == 0, np.nan, values)


def _ends(cells: _Cells, sales: Sales) -> NDArray:
    if not (times := cells.times("ends")):
        return np.full(cells.table.frame.height, np.nan)
    if times.scale.are_dates != (sales.last_day is not None):
        wanted = "a period's number" if times.scale.are_dates else "a date such as 2026-12-31"
        raise InputError(
            f"{cells.table.path}, column {cells.matched.columns['ends']} must count time as the sales do. Write each "
            f"end as {wanted}."
        )
    return times.values.to_numpy()
