"""Matches a catalogue's rows to the products and the markets of the sales."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from phantom_market.common.errors import InputError
from phantom_market.common.tables import Table, plain_name
from phantom_market.retail.catalogue.names import CATALOGUE_NAMES
from phantom_market.retail.sales.names import spelling_key, tidy
from phantom_market.retail.sales.table import Sales

# How sales join a product's name to its variant's.
_JOINTS = (" / ", " - ")
_SAMPLE_ROWS = 2_000


class Products(NamedTuple):
    """names: each row's product as the sales spell it, or else as the catalogue does. It may be null.

    identifiers: the columns by which products were found, the main one first.
    """

    names: pl.Series
    identifiers: list[str]


class _Label(NamedTuple):
    """One way to name the rows. match: the product of the sales that each name is, or null."""

    columns: tuple[str, ...]
    cells: pl.Series
    match: pl.Series

    @property
    def n_found(self) -> int:
        return self.match.drop_nulls().n_unique()


def spelt_as(cells: pl.Series, names: Sequence[str]) -> pl.Series:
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


def match_products(table: Table, sales: Sales, given: str | None, variant: str | None) -> Products:
    """By the column that names most of the products in the sales. Other columns name the rows that it does not."""
    own = [name] if (name := sales.columns.get("product")) else []
    columns = [given] if given else list(table.candidates(*own, *CATALOGUE_NAMES["product"]))
    labels = [label for column in columns for label in _labels(table, column, variant, sales)]
    if not given and 2 * sum(label.n_found for label in labels) < min(len(sales.products), table.frame.height):
        labels += _by_values(table, columns, sales, more_than=sum(label.n_found for label in labels))

    def merit(label: _Label) -> tuple[bool, bool, int]:
        name = plain_name(label.columns[0])
        # A column of row numbers can match numbered products by accident.
        return label.n_found > 0 and name in map(plain_name, own), label.n_found > 0 and name != "id", label.n_found

    labels.sort(key=merit, reverse=True)
    if not labels or not labels[0].n_found:
        theirs = "names no product"
        if labels:
            theirs = f"has {labels[0].cells.drop_nulls()[0]!r} in column {labels[0].columns[0]}"
        raise InputError(
            f"The catalogue {table.path} shares no product with the sales: they have {sales.products[0]!r}, and it "
            f"{theirs}. Give both files a column sku with the same codes, or name the columns that match, with "
            "--product for the sales and --catalogue_columns product=COLUMN for the catalogue."
        )
    main, *others = labels
    names, identifiers = main.match, list(main.columns)
    for other in (label for label in others if label.n_found and plain_name(label.columns[0]) != "id"):
        is_free = other.match.is_unique() & ~other.match.is_in(names.drop_nulls().implode())
        is_free &= names.is_null() & (main.cells.is_null() | ~other.cells.str.contains(r"^\d+$"))
        if is_free.any():
            identifiers += [column for column in other.columns if column not in identifiers]
            names = names.fill_null(pl.select(pl.when(is_free).then(other.match)).to_series())
    # A row that has never sold goes by its own name, or by its title if that is blank.
    titles = [label for label in labels if plain_name(label.columns[0]) in map(plain_name, CATALOGUE_NAMES["name"])]
    for label in (main, *titles[:1]):
        names = names.fill_null(pl.Series([cell and tidy(cell) for cell in label.cells], dtype=pl.String))
    return Products(names, identifiers)


def _labels(table: Table, column: str, variant: str | None, sales: Sales) -> list[_Label]:
    cells = table.frame[column].cast(pl.String)
    ways: list[tuple[tuple[str, ...], pl.Series]] = [((column,), cells)]
    if variant and variant != column:
        ways += [((column, variant), (cells + joint + table.frame[variant]).fill_null(cells)) for joint in _JOINTS]
    return [_Label(columns, cells, spelt_as(cells, sales.products)) for columns, cells in ways]


def _by_values(table: Table, tried: list[str], sales: Sales, more_than: int) -> list[_Label]:
    """The columns of any other name, as in another language, that name products of the sales, mostly each once."""
    keys = [spelling_key(name) for name in sales.products]
    found = []
    for cells in (cells for cells in table.frame if cells.name not in tried and not cells.dtype.is_nested()):
        sample = cells.drop_nulls().gather_every(1 + cells.count() // _SAMPLE_ROWS).cast(pl.String)
        if sample.n_unique() > 0.5 * len(sample) and sample.str.to_lowercase().is_in(keys).any():
            found += [label for label in _labels(table, cells.name, None, sales) if label.n_found > max(more_than, 1)]
    return found


def match_markets(table: Table, column: str, sales: Sales) -> pl.Series:
    cells = table.frame[column].cast(pl.String)
    if cells.has_nulls():
        raise InputError(
            f"{table.place(cells.is_null().arg_true()[0], cells.name)} is blank, but a catalogue with markets must "
            "name one in each row. Fill it in, or drop the column if the rows hold for all markets."
        )
    if not (found := spelt_as(cells, sales.markets)).count():
        raise InputError(
            f"The catalogue {table.path} shares no market with the sales: they have {sales.markets[0]!r}, and it has "
            f"{cells[0]!r} in column {cells.name}. Spell them alike, or drop that column."
        )
    return found.fill_null(cells)
