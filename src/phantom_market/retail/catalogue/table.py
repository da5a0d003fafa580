"""Defines `Catalogue`, the table of the products that are on sale today."""

from __future__ import annotations

import dataclasses

import polars as pl
from numpy.typing import NDArray

from phantom_market.common.tables import Table
from phantom_market.retail.catalogue.systems import System
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.table import Sales


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """rows: one for each product, or product and market. Any amount or word may be null.

        product, market: as the sales spell them, if they have them. name, category, parent, price_group: text.
        index: the row of the `table`. indices: that row, and any later ones of the same product.
        price: today's. regular_price: the one that is shown struck out. sale_price: that of a sale, even a later one.
        has_dated_sale: a sale is planned, or runs until a date. tax: the rate that the price is shown to include.
        stock: null if unlimited. pool: the same for rows that draw on one stock. ends: a day since 1970, or a period.
        cost, salvage, competitor_price, floor, ceiling.
        is_far, is_cost_doubted: the checks against the sales found the price or the cost too far off to believe.

    off_sale: the `product` of each row that is not on sale, and the `role` of the column that says so.
    price_cells: for each row of the `table`, its `column` of today's price. That is cell * `scale` - `offset`.
    identifiers: the columns by which products were found, the main one first.
    states_stock: the file says what is in stock, even if all of it is unlimited.
    """

    rows: pl.DataFrame
    off_sale: pl.DataFrame
    table: Table
    system: System
    columns: Columns
    identifiers: list[str]
    price_cells: pl.DataFrame
    states_stock: bool
    notes: list[str]
    questions: list[str]

    @property
    def keys(self) -> list[str]:
        return ["market", "product"] if self.has_markets else ["product"]

    @property
    def has_markets(self) -> bool:
        return "market" in self.rows.columns

    def has(self, role: str) -> bool:
        """Whether some product has a value for a role."""
        return bool(self.rows[role].count())

    def rows_of(self, sales: Sales) -> NDArray:
        """int (S,): the row for each series of the sales, or -1."""
        rows = self.rows.select(self.keys).with_row_index("row")
        found = sales.names.join(rows, self.keys, "left", maintain_order="left")
        return found["row"].cast(pl.Int64).fill_null(-1).to_numpy()
