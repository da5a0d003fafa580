"""Reads the `--catalogue` of products on sale today, and matches them to those of a sales export."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted, some_of
from phantom_market.common.errors import InputError
from phantom_market.common.numbers import read_numbers
from phantom_market.common.tables import Table, plain_name, read_table
from phantom_market.common.writes import StrPath
from phantom_market.retail.sales.cells import NO_NAME
from phantom_market.retail.sales.names import check_products, natural_key, numbered, spelling_key, tidy
from phantom_market.retail.sales.options import CatalogueOptions, ReadingOptions
from phantom_market.retail.sales.periods import read_days
from phantom_market.retail.sales.product_exports import CATALOGUE_NAMES, Layout, layout_of
from phantom_market.retail.sales.table import LARGEST_SHELF, Sales

AMOUNTS = ("price", "cost", "stock", "salvage", "competitor_price", "floor", "ceiling", "regular_price", "sale_price")
_WORDS = ("category", "name", "variants", "parent")
# How databases write a date that was never set, such as 0000-00-00.
_NO_DATE = r"^[0\-/.: ]+$"


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """rows: one for each product, or product and market. Any of the `AMOUNTS` and of the others may be null.

        product, market: as the sales spell them, if they have them. index: the row of the layout's table.
        indices: that row, and any later ones that repeat it. category, name, variants, parent: text.
        regular_price: the one that is shown struck out. ends: a day since 1970, or a period's number.
        has_dated_sale: a sale is planned, or runs until a date.

    columns: the file's column for each role. identifiers: the columns by which products were found, the main one first.
    notes: what a user should be told.
    """

    rows: pl.DataFrame
    layout: Layout
    columns: dict[str, str]
    identifiers: list[str]
    notes: list[str]

    @property
    def has_markets(self) -> bool:
        return "market" in self.rows.columns

    def rows_of(self, sales: Sales) -> NDArray:
        """int (S,): the row for each series of the sales, or -1."""
        keys = ["market", "product"] if self.has_markets else ["product"]
        found = sales.names.join(self.rows.select(keys).with_row_index("row"), keys, "left", maintain_order="left")
        return found["row"].cast(pl.Int64).fill_null(-1).to_numpy()


def read_catalogue(path: StrPath, sales: Sales, options: CatalogueOptions) -> Catalogue:
    known = [name for names in CATALOGUE_NAMES.values() for name in names]
    whole = read_table(path, "catalogue", [*known, "handle", "variant_price"], verbatim=True)
    today = np.datetime64("today") if sales.last_day is None else sales.last_day + 1
    layout = layout_of(whole, today, options.date_order)
    check_products(path, whole.frame.height, "rows")
    table, notes = layout.table, list(whole.notes)
    if not table.frame.height:
        raise InputError(f"{path} has no product that is published and has a price. Export the products on sale.")
    if left_out := whole.frame.height - table.frame.height:
        notes.append(f"Left out {counted(left_out, 'row')} of the catalogue without a price, or not on sale.")
    cells = _cells_by_role(layout, options)
    product, identifiers = _products(layout, sales)
    columns = {"product": identifiers[0]} | {role: values.name for role, values in cells.items()}

    def alone(role: str) -> Table:
        return dataclasses.replace(table, frame=table.frame.with_columns(cells[role]))

    found: dict[str, Any] = {"product": product, "index": np.arange(table.frame.height)}
    for role in AMOUNTS:
        values = read_numbers(alone(role), columns[role], options.decimal) if role in cells else np.nan
        found[role] = _checked(layout, role, columns.get(role, ""), values + np.zeros(len(product)), notes)
    found |= {
        role: cells[role].cast(pl.String) if role in cells else pl.Series([None] * len(product), dtype=pl.String)
        for role in _WORDS
    }
    found["ends"] = (
        _ends(alone("ends"), columns["ends"], sales, options) if "ends" in cells else np.full(len(product), np.nan)
    )
    if "compareat" not in plain_name(columns.get("regular_price", "")):
        # A regular price is shown struck out only while the product is reduced. Otherwise it is the price itself.
        is_reduced = found["price"] < found["regular_price"] if layout.is_reduced is None else layout.is_reduced
        found["regular_price"] = np.where(is_reduced, found["regular_price"], np.nan)
    # A table that has a sale price beside its price does not say when that sale runs.
    is_dated = layout.has_dated_sale
    found["has_dated_sale"] = found["sale_price"] < found["price"] if is_dated is None else is_dated
    if "market" in cells and "market" in sales.columns:
        found["market"] = _markets(table, cells["market"], sales)
    rows = pl.DataFrame(found, nan_to_null=True)
    if blank := rows["product"].null_count():
        notes.append(f"Left out {counted(blank, 'row')} of the catalogue without a product.")
    if blank := rows["price"].null_count():
        notes.append(f"The catalogue has no price in {counted(blank, 'row')}, so the last price in the sales is used.")
    if (rows_beyond := rows.filter(pl.col("salvage") > 2 * pl.col("price"))["index"]).len():
        raise InputError(
            f"{table.place(rows_beyond[0], columns['salvage'])} is over twice the price, but it must be what one "
            "leftover unit fetches. If it is the value of the whole stock, divide it by the units."
        )
    # Rows that share a code but have never sold take no part, and so need not stop the list.
    is_twin = pl.struct("product", "^market$").is_duplicated() & ~pl.col("product").is_in(sales.products)
    if names := rows.filter(is_twin)["product"].unique().sort().to_list():
        notes.append(f"Not listed, as they have no sales and several rows in the catalogue: {some_of(names)}.")
        rows = rows.filter(~is_twin)
    source = f"{layout.shop_system}'s product export" if layout.shop_system else "a catalogue"
    rows, roles = _once_each(table, rows.drop_nulls("product")), ", ".join(map("=".join, columns.items()))
    return Catalogue(
        rows, layout, columns, identifiers, [f"Read {counted(rows.height, 'row')} of {source}: {roles}.", *notes]
    )


def _cells_by_role(layout: Layout, options: CatalogueOptions) -> dict[str, pl.Series]:
    table = layout.table
    columns = {role: table.find(*names) for role, names in CATALOGUE_NAMES.items() if role != "product"}
    if options.variants:
        columns["variants"] = table.need("--variants", options.variants)
    for role in ("ends", "market", "category", "competitor_price", "stock", "cost"):
        if named := options.column_for(role):
            columns[role] = table.find(named) or columns[role]
    for role in ("regular_price", "sale_price"):
        if columns[role] == columns["price"] and "price" not in layout.cells:
            columns[role] = None
    cells = {role: table.frame[column] for role, column in columns.items() if column} | layout.cells
    if "price" not in cells:
        raise InputError(
            f"{table.path} has no column of prices, but a catalogue must give today's. Its columns are: "
            f"{', '.join(table.frame.columns)}. Name one of them price."
        )
    return {role: values for role, values in cells.items() if values.count()}


def _spelt_as(cells: pl.Series, names: Sequence[str]) -> pl.Series:
    """Each cell as one of the `names`, or null. A spreadsheet may have dropped its leading zeros."""

    def bare(name: str) -> str:
        return spelling_key(name.removeprefix("'")).lstrip("0")

    exact, loose = {spelling_key(name): name for name in names}, dict[str, str | None]()
    for name in names:
        loose[bare(name)] = None if bare(name) in loose else name
    spelt = {cell: exact.get(spelling_key(cell)) for cell in cells.drop_nulls().unique()}
    taken = set(spelt.values())
    spelt |= {cell: loose.get(bare(cell)) for cell in spelt if not spelt[cell] and loose.get(bare(cell)) not in taken}
    return cells.replace_strict(spelt, default=None, return_dtype=pl.String).cast(pl.String)


def _products(layout: Layout, sales: Sales) -> tuple[pl.Series, list[str]]:
    """Each row's product; and the column that names most of those in the sales, and the others that fill its blanks."""
    table = layout.table
    names = table.candidates(*filter(None, [sales.columns.get("product")]), *CATALOGUE_NAMES["product"])
    labels = [cells.cast(pl.String) for cells in (*(table.frame[name] for name in names), *layout.labels)]
    matches = [(_spelt_as(cells, sales.products), cells) for cells in labels]

    def merit(match: tuple[pl.Series, pl.Series]) -> tuple[bool, bool, int]:
        n, name = match[0].drop_nulls().n_unique(), plain_name(match[1].name)
        return n > 0 and name == plain_name(sales.columns.get("product", "")), n > 0 and name != "id", n

    # A column of row numbers can match numbered products by accident.
    matches.sort(key=merit, reverse=True)
    matches[1:] = [match for match in matches[1:] if plain_name(match[1].name) != "id"]
    if not matches or not matches[0][0].count():
        theirs = f"has {labels[0].drop_nulls()[0]!r} in column {labels[0].name}" if labels else "names no product"
        raise InputError(
            f"The catalogue {table.path} shares no product with the sales: they have {sales.products[0]!r}, and it "
            f"{theirs}. Give both files a column sku with the same codes, or choose the sales' column with --product."
        )
    product, own = matches[0]
    identifiers = [own.name]
    for other, cells in matches[1:]:
        is_free = ~other.is_in(product.drop_nulls().implode()) & own.is_null()
        if (is_free & product.is_null()).any():
            identifiers.append(cells.name)
        product = product.fill_null(pl.select(pl.when(is_free).then(other)).to_series())
    for cells in (own, *layout.labels):  # Those that have never sold.
        product = product.fill_null(pl.Series([cell and tidy(cell) for cell in cells], dtype=pl.String))
    return product, identifiers


def _markets(table: Table, cells: pl.Series, sales: Sales) -> pl.Series:
    cells = cells.cast(pl.String)
    if cells.has_nulls():
        raise InputError(
            f"{table.place(cells.is_null().arg_true()[0], cells.name)} is blank, but a catalogue with markets must "
            "name one in each row. Fill it in, or drop the column if the rows hold for all markets."
        )
    if not (found := _spelt_as(cells, sales.markets)).count():
        raise InputError(
            f"The catalogue {table.path} shares no market with the sales: they have {sales.markets[0]!r}, and it has "
            f"{cells[0]!r} in column {cells.name}. Spell them alike, or drop that column."
        )
    return found.fill_null(cells)


def _checked(layout: Layout, role: str, column: str, values: NDArray, notes: list[str]) -> NDArray:
    if role == "stock" and layout.shop_system and (oversold := int(np.sum(values < 0))):
        notes.append(f"Column {column} is negative in {counted(oversold, 'row')}, which are taken as sold out.")
        return values.clip(0)
    if (rows := np.flatnonzero(values < 0)).size:
        fix = "Write 0 if it is sold out, or leave it blank if it is unlimited" if role == "stock" else "Correct it"
        raise InputError(
            f"{layout.table.place(rows[0], column)} is {values[rows[0]]:g}, but it cannot be negative. {fix}."
        )
    if role in ("stock", "salvage") or not (zeros := int(np.sum(values == 0))):
        return values
    notes.append(f"The catalogue's column {column} is 0 in {counted(zeros, 'row')}, which counts as blank.")
    return np.where(values == 0, np.nan, values)


def _ends(table: Table, column: str, sales: Sales, options: ReadingOptions) -> pl.Series:
    if table.frame[column].dtype == pl.String:
        is_set = ~pl.col(column).str.contains(_NO_DATE)
        table = dataclasses.replace(table, frame=table.frame.with_columns(pl.when(is_set).then(column)))
    if not table.frame[column].count():
        return table.frame[column].cast(pl.Float64)
    times = read_days(table, column, options.date_order)
    if times.are_dates != (sales.last_day is not None):
        wanted = "a period's number" if times.are_dates else "a date such as 2026-12-31"
        raise InputError(f"{table.path}, column {column} must count time as the sales do. Write each end as {wanted}.")
    return times.values


def _once_each(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    keys = [key for key in ("market", "product") if key in rows.columns]
    alike = [*keys, *AMOUNTS, "ends"]
    rows = rows.with_columns(indices=pl.col("index").over(alike, mapping_strategy="join"))
    rows = rows.unique(alike, keep="first", maintain_order=True)
    if (twice := rows.filter(pl.len().over(keys) > 1).sort(*keys, "index")).height:
        first, second = table.lines.gather(twice["index"].head(2))
        raise InputError(
            f"{table.path}, rows {first} and {second} both have the product {twice['product'][0]!r}, with other "
            "figures, but it can have only one row in a market. Keep one, or give both files a column of markets."
        )
    return rows


def with_catalogue(sales: Sales, catalogue: Catalogue) -> Sales:
    """The sales with the catalogue's names and categories, and a row without evidence for what has never sold."""
    rows, is_known = catalogue.rows, catalogue.rows_of(sales)
    sales = sales.with_rows(sales.rows)
    sales.tally.notes.extend(catalogue.notes)
    unsold = rows.filter(~np.isin(np.arange(rows.height), is_known))
    if not catalogue.has_markets:
        unsold = unsold.with_columns(market=pl.lit(sales.markets[0] if len(sales.markets) == 1 else None, pl.String))
    is_placed = pl.col("market").is_not_null() & pl.col("price").is_not_null()
    if names := unsold.filter(~is_placed)["product"].to_list():
        sales.tally.notes.append(f"Not listed, as they have no sales, and no market or no price:{some_of(names)}.")
    if (unsold := unsold.filter(is_placed)).height:
        sales = _with_unsold(sales, unsold)

    each = pl.DataFrame({"product": sales.products}).join(
        rows.group_by("product").agg(pl.col("name", "category").drop_nulls().first()),
        "product",
        "left",
        maintain_order="left",
    )
    titles = [new or old for new, old in zip(each["name"], sales.titles or [None] * each.height, strict=True)]
    titles = [None if title == product else title for title, product in zip(titles, sales.products, strict=True)]
    sales = dataclasses.replace(sales, titles=titles * any(titles))
    return _with_categories(sales, each["category"].to_list()) if each["category"].count() else sales


def _with_unsold(sales: Sales, unsold: pl.DataFrame) -> Sales:
    names = {"market": sales.markets, "product": sales.products}
    names = {role: [*known, *sorted(set(unsold[role]) - set(known), key=natural_key)] for role, known in names.items()}
    added = unsold.select(
        *(pl.col(role).replace_strict(own, range(len(own)), return_dtype=pl.Int32) for role, own in names.items()),
        *(pl.lit(0.0).alias(name) for name in sales.rows.columns if name.startswith("control_")),
        *[pl.lit(False).alias("has_sold")] * bool(sales.calendar),
        "price",
        asked="price",
        period=pl.lit(sales.rows["period"].max() if sales.calendar else 0, pl.Int32),
        is_listed=True,
    )
    rows = pl.concat([sales.rows, added], how="diagonal").with_columns(pl.col("is_listed").fill_null(False))
    new_markets, new_products = len(names["market"]) - len(sales.markets), len(names["product"]) - len(sales.products)
    whole = sales.takes_whole_money
    categories = sales.categories and list(dict.fromkeys([*sales.categories, NO_NAME]))
    return dataclasses.replace(
        sales,
        rows=rows.sort("market", "product", maintain_order=True),
        markets=names["market"],
        products=names["product"],
        categories=categories,
        category=np.pad(
            sales.category, (0, new_products), constant_values=categories.index(NO_NAME) if categories else 0
        ),
        titles=sales.titles and [*sales.titles, *[None] * new_products],
        takes_whole_money=None if whole is None else np.pad(whole, (0, new_markets), constant_values=whole.all()),
    )


def _with_categories(sales: Sales, given: list[str | None]) -> Sales:
    former = [sales.categories[index] if sales.categories else NO_NAME for index in sales.category]
    category, names = numbered(pl.Series([new or old for new, old in zip(given, former, strict=True)]), "category", [])
    is_grouped = sales.is_grouped or len(sales.products) > LARGEST_SHELF
    return dataclasses.replace(sales, categories=names, category=category.to_numpy(), is_grouped=is_grouped)
