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
from phantom_market.retail.ledger.earlier_lists import EarlierLists, export_end, same_price
from phantom_market.retail.plan import today
from phantom_market.retail.plan.history import History
from phantom_market.retail.plan.stock import LONGEST_SEASON_DAYS, end_of, is_placeholder, periods_until
from phantom_market.retail.sales.catalogue import Catalogue
from phantom_market.retail.sales.product_exports import CATALOGUE_NAMES
from phantom_market.retail.sales.table import Sales
from phantom_market.retail.sales.tally import SERIES
from phantom_market.shop.pricing.limits import FAR_COMPETITOR, FAR_COST, is_misread


@dataclasses.dataclass(frozen=True)
class Known:
    """What is known beside the sales. ends: `--ends`, as given. elasticity: the user's own prior.

    seed: of the shop's price tests. splits_variants: whether a product's variants may get different prices.
    has_margin_today: whether one `--margin_percent` holds at today's prices, and not at the median ones.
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

    def stated(self, sales: Sales, role: str) -> NDArray:
        """(S,): what the catalogue says of each series, or NaN."""
        if not self.catalogue:
            return np.full(sales.series[-1] + 1, np.nan)
        return np.append(self.catalogue.rows[role].to_numpy().astype(float), np.nan)[self.catalogue.rows_of(sales)]

    def stock(self, sales: Sales) -> tuple[NDArray, NDArray, NDArray]:
        """Each (S,): the units on hand and the periods that they must last, or NaN; and whose end is a placeholder."""
        units, ends = self.stated(sales, "stock"), self.stated(sales, "ends")
        columns = self.catalogue.columns if self.catalogue else {}
        is_column = self.catalogue and self.ends and self.catalogue.layout.table.has(self.ends)
        has_stock = self.catalogue and any(map(self.catalogue.layout.table.has, CATALOGUE_NAMES["stock"]))
        if is_from_sales := "stock" not in columns and not has_stock and "on_hand" in sales.rows.columns:
            last = sales.rows.group_by(SERIES, maintain_order=True).agg(pl.col("on_hand").drop_nulls().last())
            units = last["on_hand"].to_numpy().clip(0)
        ends, periods = np.where(units > 0, ends, np.nan), np.full(len(units), np.nan)
        if np.isfinite(ends).any():
            periods = periods_until(ends, sales, f"Column {columns['ends']} of the catalogue")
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
        return np.where(is_from_sales & np.isnan(periods), np.nan, units), periods, is_endless


@dataclasses.dataclass(frozen=True)
class Standing:
    """The `series` that are on sale, and for each of them the following. Most may be NaN.

    price, tick: see `today.chargeable`. live_price: the same, unless a list has changed it in this period.
    is_far: whether the catalogue's price is too far from the sales' to forecast anything.
    cost: net of tax. doubted_cost: a latest cost too wild to use.
    margin_price: the price at which one `--margin_percent` is taken to have held. competitor: its latest price.
    stock, periods_left: the units on hand, and how long they must last. salvage: what a leftover fetches.
    has_ended: its stock is left, but its end date has passed.
    is_dormant: on sale, though the sales alone would not say so. row: the catalogue's, or -1.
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
    row: NDArray
    notes: list[str]

    @property
    def is_paced(self) -> NDArray:
        return (self.stock > 0) & (self.periods_left > 0)


def standing(history: History, known: Known) -> Standing:
    fitted, sales, notes = history.fitted, history.fitted.sales, list[str]()
    is_selling = today.is_on_sale(history) & (fitted["total"] > 0 if known.catalogue else True)
    row = _catalogue_rows(history, known.catalogue, is_selling) if known.catalogue else np.full(len(is_selling), -1)
    series = np.flatnonzero(row >= 0 if known.catalogue else is_selling)

    live_price, tick = today.chargeable(history, known.stated(sales, "price"))
    price = np.where(np.isnan(known.opening), live_price, known.opening)
    price = known.earlier.before_this_period(price) if known.earlier else price
    if (price != live_price)[series].any():
        notes.append("A list has already moved prices in this period, so moves start from the prices before that list.")
    cost, doubted_cost, margin_price = _costs(history, known, price, notes)

    competitor = known.stated(sales, "competitor_price")
    if (is_far := is_misread(competitor, price)).any():
        notes.append(
            f"The catalogue has a competitor's price over {FAR_COMPETITOR:g} times above or below the shop's in "
            f"{counted(int(is_far.sum()), 'row')}. Those cells count as blank."
        )
    competitor = np.where(
        np.isnan(competitor) | is_far, sales.competitor_prices()[history.last(history.rows)], competitor
    )
    (stock, periods, is_endless), salvage = known.stock(sales), known.stated(sales, "salvage")
    if known.catalogue and "stock" in known.catalogue.columns and np.bincount(row[series]).max() > 1:
        usual = fitted.fit.usual_units * (row >= 0)
        stock = stock * usual / np.maximum(np.bincount(row + 1, usual)[row + 1], 1e-300)
        notes.append("The catalogue names no markets, so each product's stock is shared among them by their sales.")
    notes += _stock_notes(stock[series], periods[series], salvage[series], is_endless[series])
    each = {
        "price": price,
        "live_price": live_price,
        "tick": tick,
        "is_far": _far_prices(known, history, price, notes),
        "cost": cost,
        "doubted_cost": doubted_cost,
        "margin_price": margin_price,
        "competitor": competitor,
        "stock": stock,
        "periods_left": np.where(periods > 0, periods, np.nan),
        "has_ended": (periods <= 0) & (stock > 0),
        "salvage": np.nan_to_num(salvage),
        "is_dormant": ~is_selling,
        "row": row,
    }
    return Standing(series=series, notes=notes, **{name: values[series] for name, values in each.items()})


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
    is_wild = stated > FAR_COST * price
    if isinstance(margin := sales.columns.get("margin_percent"), float):
        margin_price = np.where(np.isnan(stated), _margin_price(history, known, price, notes), np.nan)
        cost = margin_price / (1 + fitted["tax"]) * (1 - margin / 100)
    else:
        is_wild |= (np.abs(np.log(stated / cost)) > np.log(FAR_COST)) & ~same_price(stated, history.doubted_cost)
    doubted = np.where(np.isnan(stated), history.doubted_cost, np.where(is_wild, stated, np.nan))
    return np.where(np.isnan(doubted), np.where(np.isnan(stated), cost, stated), np.nan), doubted, margin_price


def _far_prices(known: Known, history: History, price: NDArray, notes: list[str]) -> NDArray:
    """bool (S,): the catalogue's prices that are far from the sales', as when they are in cents or another currency."""
    apart = np.abs(np.log(price / history.regular_price))
    is_compared = np.isfinite(known.stated(history.fitted.sales, "price")) & (history.fitted["total"] > 0)
    is_far = is_compared & (apart > np.log(3))
    if not known.catalogue or not (far := np.flatnonzero(is_far)).size:
        return is_far
    name = history.fitted.sales.products[history.fitted["product"][far[0]]]
    example = f"{name!r} is at {price[far[0]]:g}, and was last sold at {history.regular_price[far[0]]:g}"
    if len(far) > 0.5 * is_compared.sum():
        raise InputError(
            f"Most prices in {known.catalogue.layout.table.path} are over three times above or below those in the "
            f"sales: {example}. Give both files in the same currency and unit."
        )
    notes.append(
        f"Kept unchanged and left out of the totals: {counted(len(far), 'price')} in the catalogue over three times "
        f"above or below the last price in the sales. {example}."
    )
    return is_far


def _margin_price(history: History, known: Known, price: NDArray, notes: list[str]) -> NDArray:
    """Returns the prices at which `--margin_percent` is taken to have held, from which the costs are derived.

    A cost derived from today's price would follow every listed move, and the next list would then move the price again.
    """
    usual = history.usual(history.fitted.sales.column("asked", np.nan))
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
