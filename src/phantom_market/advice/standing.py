"""What a price list starts from: the sales' word on each product, overruled by the ledger and by the catalogue."""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.advice import today
from phantom_market.advice.earlier_lists import EarlierLists, same_price
from phantom_market.advice.history import History
from phantom_market.advice.stock import end_of, periods_until
from phantom_market.core.console import counted
from phantom_market.core.errors import InputError
from phantom_market.sales.catalogue import Catalogue
from phantom_market.sales.table import Sales
from phantom_market.sales.tally import SERIES


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known beside the sales. ends: `--ends`, as given. elasticity: the user's own prior."""

    catalogue: Catalogue | None = None
    earlier: EarlierLists | None = None
    ends: str | None = None
    elasticity: float | None = None

    def stated(self, sales: Sales, role: str) -> NDArray:
        """(S,): what the catalogue says of each series, or NaN."""
        if not self.catalogue:
            return np.full(sales.series[-1] + 1, np.nan)
        return np.append(self.catalogue.rows[role].to_numpy().astype(float), np.nan)[self.catalogue.rows_of(sales)]

    def stock(self, sales: Sales) -> tuple[NDArray, NDArray]:
        """Each (S,): the units on hand, and the periods that they must last. Either may be NaN."""
        units, ends = self.stated(sales, "stock"), self.stated(sales, "ends")
        columns = self.catalogue.columns if self.catalogue else {}
        is_column = self.catalogue and self.ends and self.catalogue.layout.table.has(self.ends)
        periods = periods_until(np.where(units == 0, np.nan, ends), sales, f"An end in column {columns.get('ends')}")
        if self.ends and not is_column:
            periods = np.where(
                np.isnan(periods), periods_until(np.array([end_of(self.ends, sales)]), sales, "--ends"), periods
            )
        if "stock" not in columns and "on_hand" in sales.rows.columns:
            last = sales.rows.group_by(SERIES, maintain_order=True).agg(pl.col("on_hand").drop_nulls().last())
            units = np.where(np.isnan(periods), np.nan, last["on_hand"].to_numpy().clip(0))
        if self.ends and np.isnan(units).all():
            raise InputError(
                f"--ends is {self.ends}, but no product's stock is known, so there is nothing to pace. Give a "
                "--catalogue with a column stock, or name the sales' column with --stock."
            )
        return units, periods


@dataclasses.dataclass(frozen=True)
class Standing:
    """The `series` that are on sale, and for each of them the following. Most may be NaN.

    price, tick: see `today.chargeable`. cost: net of tax. doubted_cost: a latest cost too wild to use.
    margin_price: the price at which one `--margin_percent` is taken to have held. competitor: its latest price.
    stock, periods_left: the units on hand, and how long they must last. salvage: what a leftover fetches.
    is_dormant: on sale, though the sales alone would not say so. row: the catalogue's, or -1.
    """

    series: NDArray
    price: NDArray
    tick: NDArray
    cost: NDArray
    doubted_cost: NDArray
    margin_price: NDArray
    competitor: NDArray
    stock: NDArray
    periods_left: NDArray
    salvage: NDArray
    is_dormant: NDArray
    row: NDArray
    notes: list[str]

    @property
    def is_paced(self) -> NDArray:
        return (self.stock > 0) & (self.periods_left > 0)


def standing(history: History, known: Known) -> Standing:
    fitted, sales, notes = history.fitted, history.fitted.sales, list[str]()
    is_selling = today.is_on_sale(history) & (fitted["total"] > 0 if known.catalogue else True)
    row = known.catalogue.rows_of(sales) if known.catalogue else np.full(len(is_selling), -1)
    series = np.flatnonzero(row >= 0 if known.catalogue else is_selling)

    price, tick = today.chargeable(history, known.stated(sales, "price"))
    _check_like_sales(known, history, price, notes)
    if known.earlier and (again := known.earlier.again):
        is_applied = same_price(price, again["new_price"]) & (price != again["price"])
        price = np.where(is_applied, again["price"], price)
        notes += ["The ledger has a list for this very export, so the moves count from the prices before it."] * bool(
            is_applied.any()
        )

    stated_cost, cost, margin_price = known.stated(sales, "cost"), history.regular_cost, np.full(len(price), np.nan)
    if isinstance(margin := sales.columns.get("margin_percent"), float):
        margin_price = np.where(np.isnan(stated_cost), _margin_price(history, known, price, notes), np.nan)
        cost = margin_price / (1 + fitted["tax"]) * (1 - margin / 100)
    doubted = np.where(np.isnan(stated_cost), history.doubted_cost, np.nan)
    cost = np.where(np.isnan(stated_cost), np.where(np.isnan(doubted), cost, np.nan), stated_cost)

    competitor = known.stated(sales, "competitor_price")
    competitor = np.where(np.isnan(competitor), sales.competitor_prices()[history.last(history.rows)], competitor)
    stock, periods = known.stock(sales)
    if known.catalogue and "stock" in known.catalogue.columns and np.bincount(row[series]).max() > 1:
        usual = fitted.fit.usual_units * (row >= 0)
        stock = stock * usual / np.maximum(np.bincount(row + 1, usual)[row + 1], 1e-300)
        notes.append("The catalogue names no markets, so each product's stock is shared among them by their sales.")
    salvage = known.stated(sales, "salvage")
    notes += _stock_notes(stock[series], periods[series], salvage[series])
    each = (
        price,
        tick,
        cost,
        doubted,
        margin_price,
        competitor,
        stock,
        periods,
        np.nan_to_num(salvage),
        ~is_selling,
        row,
    )
    return Standing(series, *(values[series] for values in each), notes)  # type: ignore[call-arg, arg-type]


def _check_like_sales(known: Known, history: History, price: NDArray, notes: list[str]) -> None:
    """A catalogue in cents, or in another currency, would make every forecast absurd."""
    if not known.catalogue:
        return
    apart = np.abs(np.log(price / history.regular_price))
    is_compared = np.isfinite(known.stated(history.fitted.sales, "price")) & (history.fitted["total"] > 0)
    if not (far := np.flatnonzero(is_compared & (apart > np.log(3)))).size:
        return
    name = history.fitted.sales.products[history.fitted["product"][far[0]]]
    example = f"{name!r} is at {price[far[0]]:g}, and was last sold at {history.regular_price[far[0]]:g}"
    if len(far) > 0.5 * is_compared.sum():
        raise InputError(
            f"Most prices in {known.catalogue.layout.table.path} are over three times above or below those in the "
            f"sales: {example}. Give both files in the same currency and unit."
        )
    notes.append(f"Check {counted(len(far), 'price')} in the catalogue, far from those in the sales: {example}.")


def _margin_price(history: History, known: Known, price: NDArray, notes: list[str]) -> NDArray:
    """A cost taken from today's price would follow every move of ours, and the next list would move again."""
    if known.earlier:
        first = known.earlier.latest("margin_price", len(price))
        notes.append("Each cost comes from the margin at the product's price when the ledger first had it.")
        return np.where(np.isnan(first), price, first)
    notes.append(
        "Each cost comes from the margin at the product's median price, so that it does not follow price moves. If "
        "the margin holds at today's prices, start a --ledger, which keeps those."
    )
    return np.where(np.isnan(usual := history.usual(history.fitted.sales.column("asked", np.nan))), price, usual)


def _stock_notes(stock: NDArray, periods: NDArray, salvage: NDArray) -> list[str]:
    cases = {
        "stock but no end date, so it is taken to be replenished. Give --ends to pace it": (stock > 0)
        & np.isnan(periods),
        "no salvage value, so its leftovers count as worthless": (stock > 0) & (periods > 0) & np.isnan(salvage),
    }
    return [f"For {counted(n, 'product')} there is {what}." for what, is_so in cases.items() if (n := int(is_so.sum()))]


def priced_margins(history: History, now: Standing) -> tuple[NDArray, NDArray]:
    """`History.usual_margins`, with today's costs where the past has none, and its price over the median one."""
    fitted, sales, series = history.fitted, history.fitted.sales, now.series
    (margin, price), with_tax = history.usual_margins(), 1 + fitted["tax"]
    price[series] = np.where(np.isnan(now.margin_price), price[series], now.margin_price)
    is_past_known = np.isfinite(margin[series]) & (not isinstance(sales.columns.get("margin_percent"), float))
    margin[series] = np.where(is_past_known, margin[series], 1 - now.cost * with_tax[series] / price[series])
    # Seasonal goods are marked up to allow for leftovers, so their margins say little.
    margin[series[(now.periods_left > 0) & (now.stock >= 0)]] = np.nan
    return margin, price / fitted["median_price"]
