"""Defines `Sales`, the table of clean sales with one row for each series and period.

A series is one product in one market.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.retail.sales import stock_outs, unsold
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.tally import SERIES, Tally, understood

# In a shop with more products than this, buyers are taken to switch only within a category.
LARGEST_SHELF = 1_000


@dataclasses.dataclass(frozen=True)
class Sales:
    """rows: sorted by series and then by period.

        market, product: indices into the names. period: without a `calendar`, the row's place in its series.
        price: the mean paid. asked: the last one before discounts. units: null where they are no evidence.
        cost: the last, which may be null. control_<k>. row: the file's, or null for a period that it has no row for.
        With a calendar, has_sold: whether the file has a sale. by_size: true where the series' larger lines pay less.
        Only some sales have these. tax: the rate that the prices include. stock: what was left, if that ever changes;
        on_hand: the same, even if not. is_promoted. competitor_price: null where it was not read.
        doubted_cost: a last cost too wild to use. exposure, below, above, real, worth: see `unsold.Guess`.
        lowest_lately: the series' lowest price in the last 30 days, if it sold then.
        is_listed: the price came from one of our lists, so it is known even without a row.
        planned_move: the log of such a price without its test, over the price before our first list.

    category: (products,), indices into `categories`, within which products substitute if `is_grouped`.
    columns: the file's column for each role. what: how the rows were understood.
    shares: the controls that were 0 or 1 in order lines, and so are each period's share of the units.
    titles: of the products, where codes name them. takes_whole_money: bool (markets,), as with yen.
    parents: for the name of a product that is a variant, what it is a variant of.
    last_day: the last that the file covers, if it has dates. is_dated_by_end: a date is its period's last day.
    """

    rows: pl.DataFrame
    markets: list[str]
    products: list[str]
    categories: list[str]
    category: NDArray
    is_grouped: bool
    calendar: Calendar | None
    currencies: list[str]
    columns: dict[str, Any]
    what: str
    tally: Tally
    shares: list[int]
    titles: list[str | None] = dataclasses.field(default_factory=list)
    parents: dict[str, str] = dataclasses.field(default_factory=dict)
    takes_whole_money: NDArray | None = None
    last_day: np.datetime64 | None = None
    is_dated_by_end: bool = False

    @functools.cached_property
    def series(self) -> NDArray:
        """int (n,): each row's, counted from 0."""
        return self.rows.select(pl.struct(SERIES).rle_id()).to_series().to_numpy().astype(np.int32)

    @functools.cached_property
    def names(self) -> pl.DataFrame:
        """The market and the product of each series, as text."""
        firsts = self.rows.select(SERIES)[np.flatnonzero(np.diff(self.series, prepend=-1))]
        names = {"market": self.markets, "product": self.products}
        return pl.DataFrame({role: pl.Series(names[role], dtype=pl.String).gather(firsts[role]) for role in SERIES})

    @property
    def has_costs(self) -> bool:
        return bool(self.rows["cost"].count())

    @property
    def has_competitor(self) -> bool:
        return "competitor_price" in self.rows.columns

    @property
    def is_sold_out(self) -> NDArray:
        """bool (n,): the rows whose units are only a lower bound on demand."""
        return (self.column("stock", np.nan) <= 0) & (self.column("units", 0.0) > 0)

    @property
    def is_price_known(self) -> NDArray:
        """bool (n,): the others' prices are guesses."""
        return self.rows["row"].is_not_null().to_numpy() | self.column("is_listed", False)

    def competitor_prices(self) -> NDArray:
        """(n,): a blank is the last price read, or else the first. NaN for a series that has none."""
        if not self.has_competitor:
            return np.full(self.rows.height, np.nan)
        filled = pl.col("competitor_price").forward_fill().backward_fill().over(SERIES)
        return self.rows.select(filled).to_series().to_numpy()

    @property
    def noun(self) -> str:
        return self.calendar.noun if self.calendar else "period"

    def column(self, name: str, default: Any) -> NDArray:
        """(n,): with `default` where it is null, or throughout if these sales do not have it."""
        if name not in self.rows.columns:
            return np.broadcast_to(default, self.rows.height)
        return self.rows[name].fill_null(default).to_numpy()

    def shelves(self, market: NDArray, product: NDArray) -> NDArray:
        """A number from 0 for each of these series, the same for those whose products take each other's buyers."""
        return np.unique(market.astype(np.int64) << 32 | self.category[product] * self.is_grouped, return_inverse=True)[
            1
        ]

    def with_rows(self, rows: pl.DataFrame) -> Sales:
        return dataclasses.replace(self, rows=rows, tally=self.tally.copy())

    def hiding(self, rows: NDArray | pl.Series) -> Sales:
        """The units of those rows become null."""
        return self.with_rows(self.rows.with_columns(units=pl.when(~pl.Series(rows)).then("units")))

    def net_of_tax(self) -> Sales:
        """With the prices that the shop keeps, by each series' latest rate."""
        if "tax" not in self.rows.columns:
            return self
        net = pl.col("price", "asked") / (1 + latest_tax().over(SERIES))
        return self.with_rows(self.rows.with_columns(net.round(10)).drop("tax"))

    def without_stock_outs(self) -> Sales:
        """Sets the units of stock-outs to null. Other periods without a row are zeros, and get an imputed price."""
        counts = stock_outs.counts_of(self.series, self.rows)
        is_out = stock_outs.stock_outs(self.series, self.rows, counts, bool(self.calendar))
        sales, is_stated, each = self.hiding(is_out), self.rows["row"].is_not_null().to_numpy(), f"product-{self.noun}"
        sales.tally.without(self.rows, "no sales, taken as out of stock", pl.Series(is_out & is_stated))
        if (is_guessed := ~self.is_price_known & ~is_out & ~np.isnan(counts)).any():
            sales, is_chain = sales._with_guessed_prices()
            if zeros := int((is_guessed & (counts == 0)).sum()):
                sales.tally.notes.append(
                    f"Took {counted(zeros, each)} without a row as zero sales, each at its likeliest price by those "
                    f"paid {'in other markets, or ' * is_chain}before and after."
                )
        if gaps := int((~is_stated & is_out).sum()):
            sales.tally.notes.append(
                f"Left out {counted(gaps, each)} without a row as out of stock, since chance would rarely give no sale."
            )
        return sales

    def _with_guessed_prices(self) -> tuple[Sales, bool]:
        units, controls = self.rows["units"].to_numpy(), self.rows.select("^control_.*$")
        # A promotion's flag is as hidden as its price.
        flags = [cells.name for cells in controls if cells.is_between(0, 1).all()]
        counts = units / stock_outs.lumps(self.series, units)[self.series]
        guess, is_chain = unsold.guess_for(self.series, self.rows, counts, flags)
        found = {"exposure": guess.exposure, "below": guess.spread[0], "above": guess.spread[1]}
        found |= {"real": guess.real[self.series], "worth": guess.worth[self.series]}
        found = {name: values.astype(np.float32) for name, values in found.items()}
        rows = self.rows.with_columns(price=guess.price, **found, **dict(zip(flags, guess.flags, strict=True)))
        return self.with_rows(rows), is_chain

    def understood(self) -> list[str]:
        return understood(self.what, self.columns, self.tally)


def latest_tax() -> pl.Expr:
    """Of one series' rows. Amounts of tax are rounded to cents, so that a few periods give the rate better than one."""
    return pl.col("tax").drop_nulls().tail(5).median().round(3)
