"""Works out each product's price, cost and stock today, from which a price list starts.

The values come from the sales, unless the ledger or the catalogue overrides them.
"""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.common.console import counted
from phantom_market.common.errors import InputError
from phantom_market.retail.catalogue.latest import latest_of
from phantom_market.retail.catalogue.table import Catalogue
from phantom_market.retail.demand.expectations import Beliefs
from phantom_market.retail.ledger.earlier_lists import EarlierLists, export_end
from phantom_market.retail.plan import today
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.stock import LONGEST_SEASON_DAYS, end_of, is_placeholder, periods_until
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tally import SERIES


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known beside the sales. ends: `--ends`, as given. elasticity: the user's own prior.

    seed: of the shop's price tests. splits_variants: whether a product's variants may get different prices.
    has_margin_today: whether one `--margin_percent` holds at today's prices, and not at the median ones.
    fee_share: of what a buyer pays. fee_per_order: an amount.
    opening: (S,), the prices before this period's moves where no ledger has them, and otherwise NaN.
    """

    catalogue: Catalogue | None = None
    earlier: EarlierLists | None = None
    ends: str | None = None
    elasticity: float | None = None
    seed: int = 0
    splits_variants: bool = False
    has_margin_today: bool = False
    opening: NDArray | float = np.nan
    fee_share: float = 0.0
    fee_per_order: float = 0.0

    def stated(self, sales: Sales, role: str) -> NDArray:
        """(S,): what the catalogue says of each series, or NaN."""
        if not self.catalogue:
            return np.full(sales.series[-1] + 1, np.nan)
        return np.append(self.catalogue.rows[role].to_numpy().astype(float), np.nan)[self.catalogue.rows_of(sales)]

    def beliefs(self, sales: Sales) -> Beliefs:
        """What the fit's prior takes from all this."""
        (stock, periods, _), margin_price = self.stock(sales), np.full(sales.names.height, np.nan)
        if sales.columns.margin is not None:
            first = self.earlier.latest("margin_price", len(stock)) if self.earlier else margin_price
            today = self.stated(sales, "price")
            today = np.where(np.isnan(today), latest_of(sales)["regular"], today)
            margin_price = np.where(np.isnan(first) & self.has_margin_today, today, first)
        return Beliefs(self.elasticity, self.stated(sales, "cost"), margin_price, (periods > 0) & (stock >= 0))

    def stock(self, sales: Sales) -> tuple[NDArray, NDArray, NDArray]:
        """Each (S,): the units on hand and the periods that they must last, or NaN; and whose end is a placeholder."""
        units, ends = self.stated(sales, "stock"), self.stated(sales, "ends")
        is_column = self.catalogue and self.ends and self.catalogue.table.has(self.ends)
        if is_from_sales := not (self.catalogue and self.catalogue.states_stock) and "on_hand" in sales.rows.columns:
            last = sales.rows.group_by(SERIES, maintain_order=True).agg(pl.col("on_hand").drop_nulls().last())
            units = np.fmin(units, last["on_hand"].to_numpy().clip(0))
        ends, periods = np.where(units > 0, ends, np.nan), np.full(len(units), np.nan)
        if self.catalogue and np.isfinite(ends).any():
            periods = periods_until(ends, sales, f"Column {self.catalogue.columns['ends']} of the catalogue")
        is_endless = is_placeholder(periods, sales)
        if self.ends and not is_column:
            for_all = periods_until(np.array([end_of(self.ends, sales)]), sales, "--ends")
            if for_all <= 0:
                raise InputError(
                    f"--ends is {self.ends}, but the sales run until {export_end(sales)}, so no time is left to sell "
                    "in. Give a later end."
                )
            periods = np.where(np.isnan(periods) | is_endless, for_all, periods)
            is_endless = is_placeholder(periods, sales)
        if self.ends and np.isnan(units).all():
            raise InputError(
                f"--ends is {self.ends}, but no product's stock is known, so there is nothing to pace. Give a "
                "--catalogue with a column stock, or name the sales' column with --stock."
            )
        periods = np.where(is_endless, np.nan, periods)
        # Without an end date, the sales' last stock is only what was left before the next delivery.
        return np.where(is_from_sales & np.isnan(periods), self.stated(sales, "stock"), units), periods, is_endless


@dataclasses.dataclass(frozen=True)
class Standing:
    """The `series` that are on sale, and for each of them the following. Most may be NaN.

    price, tick: see `today.chargeable`. live_price: the same, unless a list has changed it in this period.
    is_far: whether the catalogue's price is too far from the sales' to forecast anything.
    cost: net of tax. doubted_cost: a latest cost too wild to use.
    margin_price: the price at which one `--margin_percent` is taken to have held. competitor: its latest price.
    stock, periods_left: the units on hand, and how long they must last. salvage: what a leftover fetches.
    has_ended: its stock is left, but its end date has passed.
    is_dormant: on sale, though the sales alone would not say so.
    is_overruled: the shop has lately refused a move of it. row: the catalogue's, or -1.
    """

    series: NDArray
    price: NDArray
    live_price: NDArray
    tick: NDArray
    is_far: NDArray
    cost: NDArray
    doubted_cost: NDArray
    margin_price: NDArray
    competitor: NDArray
    stock: NDArray
    periods_left: NDArray
    salvage: NDArray
    has_ended: NDArray
    is_dormant: NDArray
    is_overruled: NDArray
    row: NDArray
    notes: list[str]

    @property
    def is_paced(self) -> NDArray:
        return (self.stock > 0) & (self.periods_left > 0)


def standing(history: History, known: Known, series: NDArray | None) -> Standing:
    fitted, sales, notes = history.fitted, history.fitted.sales, list[str]()
    is_selling = today.is_on_sale(history) if series is None else np.isin(np.arange(fitted.series.height), series)
    is_selling &= fitted["total"] > 0 if known.catalogue else True
    row = _catalogue_rows(history, known.catalogue, is_selling) if known.catalogue else np.full(len(is_selling), -1)
    series = np.flatnonzero(row >= 0 if known.catalogue else is_selling)

    live_price, tick = today.chargeable(history, known.stated(sales, "price"))
    price = np.where(np.isnan(known.opening), live_price, known.opening)
    price = known.earlier.before_this_period(price) if known.earlier else price
    if (price != live_price)[series].any():
        notes.append("A list has already moved prices in this period, so moves start from the prices before that list.")
    cost, doubted_cost, margin_price = _costs(history, known, price, notes)

    competitor = known.stated(sales, "competitor_price")
    competitor = np.where(np.isnan(competitor), sales.competitor_prices()[history.last(history.rows)], competitor)
    (stock, periods, is_endless), salvage = known.stock(sales), known.stated(sales, "salvage")
    if known.catalogue and known.catalogue.states_stock:
        stock = _shared(stock, np.where(row >= 0, known.stated(sales, "pool"), -1).astype(int), history, notes)
    notes += _stock_notes(stock[series], periods[series], salvage[series], is_endless[series])
    each = {
        "price": price,
        "live_price": live_price,
        "tick": tick,
        "is_far": known.stated(sales, "is_far") == 1,
        "cost": cost,
        "doubted_cost": doubted_cost,
        "margin_price": margin_price,
        "competitor": competitor,
        "stock": stock,
        "periods_left": np.where(periods > 0, periods, np.nan),
        "has_ended": (periods <= 0) & (stock > 0),
        "salvage": np.nan_to_num(salvage),
        "is_dormant": ~is_selling,
        "is_overruled": known.earlier.overruled(sales, live_price, row >= 0)
        if known.earlier
        else np.zeros(len(row), bool),
        "row": row,
    }
    return Standing(series=series, notes=notes, **{name: values[series] for name, values in each.items()})


def _shared(stock: NDArray, pool: NDArray, history: History, notes: list[str]) -> NDArray:
    """(S,): a stock on which several markets or variants draw is divided among them by their sales."""
    is_shared = (np.bincount(pool + 1)[pool + 1] > 1) & (pool >= 0) & (stock > 0)
    if not is_shared.any():
        return stock
    notes.append("Where markets or variants have one stock in the catalogue, it is shared among them by their sales.")
    usual = history.fitted.fit.usual_units * (history.fitted["total"] > 0) + 1e-9
    return np.where(is_shared, stock * usual / np.bincount(pool + 1, usual)[pool + 1], stock)


def _catalogue_rows(history: History, catalogue: Catalogue, is_selling: NDArray) -> NDArray:
    """A row for all markets does not bring back a market that has closed, or has dropped the product."""
    fitted, row = history.fitted, catalogue.rows_of(history.fitted.sales)
    if catalogue.has_markets:
        return row
    is_open, sells_somewhere = ((np.bincount(fitted[role], is_selling) > 0)[fitted[role]] for role in SERIES)
    is_kept = is_selling | (is_open & ~sells_somewhere)
    return np.where(is_kept | (np.bincount(fitted["product"], is_kept) == 0)[fitted["product"]], row, -1)


def _costs(history: History, known: Known, price: NDArray, notes: list[str]) -> tuple[NDArray, NDArray, NDArray]:
    """Each (S,): the cost, a doubted one in its place, and the price at which a margin gave it."""
    fitted, sales, none = history.fitted, history.fitted.sales, np.full(len(price), np.nan)
    stated, cost, margin_price = known.stated(sales, "cost"), history.regular_cost, none
    is_wild = known.stated(sales, "is_cost_doubted") == 1
    if (margin := sales.columns.margin) is not None:
        margin_price = np.where(np.isnan(stated), _margin_price(history, known, price, notes), np.nan)
        cost = margin_price / (1 + fitted["tax"]) * (1 - margin / 100)
    doubted = np.where(np.isnan(stated), history.doubted_cost, np.where(is_wild, stated, np.nan))
    return np.where(np.isnan(doubted), np.where(np.isnan(stated), cost, stated), np.nan), doubted, margin_price


def _margin_price(history: History, known: Known, price: NDArray, notes: list[str]) -> NDArray:
    """Returns the prices at which `--margin_percent` is taken to have held, from which the costs are derived.

    A cost derived from today's price would follow every listed move, and the next list would then move the price again.
    """
    usual = history.fitted.sales.usual(history.fitted.sales.column("asked", np.nan))
    found = price if known.has_margin_today else np.where(np.isnan(usual), price, usual)
    if not known.has_margin_today:
        notes.append(
            "Each cost comes from the margin at the product's median price, so that it does not follow price moves. If "
            "the margin holds at today's prices, name a new --ledger, which keeps those."
        )
    if not known.earlier:
        return found
    notes.append("The ledger keeps each cost that came from the margin as it was when the product was first listed.")
    first = known.earlier.latest("margin_price", len(price))
    return np.where(np.isnan(first), found, first)


def _stock_notes(stock: NDArray, periods: NDArray, salvage: NDArray, is_endless: NDArray) -> list[str]:
    is_undated = (stock > 0) & np.isnan(periods) & ~is_endless
    cases = {
        "stock but no end date, so it is taken to be replenished. Give --ends to pace it": is_undated,
        f"an end date over {LONGEST_SEASON_DAYS} days off, which is taken to mean that there is none": is_endless,
        "no salvage value, so its leftovers count as worthless": (stock > 0) & (periods > 0) & np.isnan(salvage),
    }
    return [f"For {counted(n, 'product')} there is {what}." for what, is_so in cases.items() if (n := int(is_so.sum()))]
