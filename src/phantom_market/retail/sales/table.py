"""Defines `Sales`, the table of clean sales with one row for each series and period.

A series is one product in one market.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.sales import stock_outs
from phantom_market.retail.sales.asked import PROMOTED_SHARE
from phantom_market.retail.sales.periods import Calendar
from phantom_market.retail.sales.roles import Columns
from phantom_market.retail.sales.tally import SERIES, Tally, series_of, understood

# In a shop with more products than this, buyers are taken to switch only within a category.
LARGEST_SHELF = 1_000
# In a campaign, a price below this share of the one before is a part of it.
_FLASH_PRICE = 0.89


@dataclasses.dataclass(frozen=True)
class Sales:
    """rows: sorted by series and then by period.

        market, product: indices into the names. period: without a `calendar`, the row's place in its series.
        price: the mean paid. asked: the last one before discounts. units: null where they are no evidence.
        cost: the last, which may be null. control_<k>. is_out: the period was a stock-out.
        is_stated: the file has a row for the period. row: that row's number, for messages.
        With a calendar, has_sold: whether the file has a sale. by_size: true where the series' larger lines pay less.
        Only some sales have these. tax: the rate that the prices include. stock: what was left, if that ever changes;
        on_hand: the same, even if not. is_reduced: below its regular price for a while.
        competitor_price: null where it was not read.
        doubted_cost: a last cost too wild to use. exposure, below, above, real, worth: a fit adds these.
        kept: the share of the price on the shelf that was paid. standing_kept: the market's usual one. is_campaign.
        lowest_lately: the series' lowest price in the last 30 days, if it sold then.
        is_listed: the price came from one of our lists, so it is known even without a row.
        planned_move: the log of such a price without its test, over the price before our first list.

    category: (products,), indices into `categories`, within which products substitute if `is_grouped`.
    columns: the file's column for each role. what: how the rows were understood.
    promotions: the controls that mark them. tax_on_top: the rates of tax that the file adds to its prices.
    shares: the controls that were 0 or 1 in order lines, and so are each period's share of the units.
    titles: of the products, where codes name them. takes_whole_money: bool (markets,), as with yen.
    parents: for the name of a product that is a variant, what it is a variant of.
    baskets: the latest order lines, with their order, market, product, period and units, if orders have ids.
    events: if the user lists campaigns, each one's `name`, its periods, and the `share` of each `period` that it has.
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
    columns: Columns
    what: str
    tally: Tally
    promotions: tuple[int, ...]
    shares: tuple[int, ...]
    titles: list[str | None] = dataclasses.field(default_factory=list)
    parents: dict[str, str] = dataclasses.field(default_factory=dict)
    takes_whole_money: NDArray | None = None
    tax_on_top: tuple[float, ...] = ()
    baskets: pl.DataFrame | None = None
    events: pl.DataFrame | None = None
    last_day: np.datetime64 | None = None
    is_dated_by_end: bool = False

    @functools.cached_property
    def series(self) -> NDArray:
        """int (n,): each row's, counted from 0."""
        return series_of(self.rows)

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
    def is_stated(self) -> NDArray:
        """bool (n,): the periods for which the file has a row."""
        return self.rows["is_stated"].to_numpy()

    @property
    def is_price_known(self) -> NDArray:
        """bool (n,): the others' prices are guesses."""
        return self.is_stated | self.column("is_listed", False)

    @functools.cached_property
    def is_promoted(self) -> NDArray:
        """bool (n,). A flag is a probability where the file has no row, and in order lines a share of the units."""
        found = np.array(self.column("is_reduced", False))
        if self.is_campaign.any():
            before = pl.when("is_stated", ~pl.Series(self.is_campaign)).then("asked")
            rows = self.rows.with_columns(before=before).with_columns(pl.col("before").forward_fill().over(SERIES))
            is_cut = rows.select((pl.col("asked") < _FLASH_PRICE * pl.col("before")).fill_null(False)).to_series()
            found |= self.is_campaign & is_cut.to_numpy() & ~self.column("is_listed", False)
        for k in self.promotions:
            least = np.where(self.is_stated, PROMOTED_SHARE if k in self.shares else 0.0, 0.5)
            found |= self.column(f"control_{k}", 0.0) > least
        return found

    @property
    def is_campaign(self) -> NDArray:
        """bool (n,): the periods of site-wide codes, flash sales and the like."""
        return self.column("is_campaign", False)

    @functools.cached_property
    def families(self) -> NDArray:
        """int (products,): the same for the variants of one product."""
        names = [
            (self.parents.get(name), self.category[i]) if name in self.parents else i
            for i, name in enumerate(self.products)
        ]
        numbers: dict[object, int] = {}
        return np.array([numbers.setdefault(name, len(numbers)) for name in names])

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

    def usual(self, values: NDArray) -> NDArray:
        """(n,) to (S,): the median over the periods at regular prices that the shop set, or NaN."""
        counts = self.is_stated & ~self.is_promoted & ~self.column("is_listed", False) & ~self.column("is_later", False)
        rows = pl.DataFrame({"series": self.series, "value": np.where(counts, values, np.nan)}, nan_to_null=True)
        return rows.group_by("series").median().sort("series")["value"].to_numpy(writable=True)

    def shelves(self, market: NDArray, product: NDArray) -> NDArray:
        """A number from 0 for each of these series, the same for those whose products take each other's buyers."""
        keys = market.astype(np.int64) << 32 | (self.category[product] if self.is_grouped else 0)
        return np.unique(keys, return_inverse=True)[1]

    def with_rows(self, rows: pl.DataFrame) -> Sales:
        return dataclasses.replace(self, rows=rows)

    def noting(self, *notes: str, questions: Iterable[str] = ()) -> Sales:
        """A copy that says more about how it was read."""
        tally = Tally([*self.tally.notes, *notes], self.tally.not_used, [*self.tally.questions, *questions])
        return dataclasses.replace(self, tally=tally)

    def before(self, is_later: NDArray) -> Sales:
        """Hides the units of the later rows, and judges the stock-outs among the others as if those were all."""
        units = pl.when(~pl.Series(is_later)).then(pl.when("is_out").then(0.0).otherwise("units"))
        return self.with_rows(
            stock_outs.without_stock_outs(
                self.rows.with_columns(units=units, is_later=is_later), self.calendar, Tally()
            )
        )

    def hiding(self, rows: NDArray | pl.Series) -> Sales:
        """The units of those rows become null."""
        return self.with_rows(self.rows.with_columns(units=pl.when(~pl.Series(rows)).then("units")))

    def net_of_tax(self) -> Sales:
        """With the prices that the shop keeps, by each series' latest rate of tax, and after its standing codes."""
        rows = self.rows
        if "tax" in rows.columns:
            rows = rows.with_columns((pl.col("price", "asked") / (1 + latest_tax().over(SERIES))).round(10)).drop("tax")
        if "kept" in rows.columns:
            usual = pl.col("standing_kept")
            rows = rows.with_columns(pl.col("asked") * usual, pl.col("kept") / usual, standing_kept=1.0)
        return self.with_rows(rows)

    def at_shelf_prices(self) -> Sales:
        """With the prices before codes and refunds. Which of a week's few buyers had a code says nothing of demand."""
        if "kept" not in self.rows.columns:
            return self
        changed = [(pl.col("price") / pl.col("kept")).round_sig_figs(10)]
        if "margin_percent" in self.columns:
            changed.append(pl.col("cost") / pl.col("kept"))
        return self.with_rows(self.rows.with_columns(changed))

    def understood(self) -> list[str]:
        return understood(self.what, self.columns.as_dict(), self.tally)


def latest_tax() -> pl.Expr:
    """Of one series' rows. Amounts of tax are rounded to cents, so that a few periods give the rate better than one."""
    return pl.col("tax").drop_nulls().tail(5).median().round(3)
