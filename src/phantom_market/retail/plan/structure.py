"""What a shop has set up itself, and a list must leave standing: its variants, sales, floors and ceilings."""

from __future__ import annotations

import dataclasses

import numpy as np
import polars as pl
from numpy.typing import NDArray

from phantom_market.retail.ledger.earlier_lists import same_price
from phantom_market.retail.plan.history import History, limits_of
from phantom_market.retail.plan.standing import Known, Standing
from phantom_market.retail.sales.asked import LONGEST_PROMOTION
from phantom_market.retail.sales.periods import PRIOR_PRICE_DAYS
from phantom_market.shop.pricing.limits import Limits
from phantom_market.shop.pricing.rule_book import RuleBook

ON_SALE = "its sale is temporary or planned"
ENDED = "its end date has passed"
_WITH_VARIANT = "a variant with the same price must keep it"


def shop_limits(
    history: History, now: Standing, book: RuleBook, known: Known, is_costed: NDArray
) -> tuple[Limits, NDArray]:
    """The rules with what the catalogue adds to them, and why each price must stay as it is, or ""."""
    fitted = history.fitted
    market = fitted["market"][now.series]
    limits = limits_of(book, fitted.sales, fitted["product"][now.series], market)
    floor, ceiling, regular, sale_price, has_dated_sale = (
        known.stated(fitted.sales, role)[now.series]
        for role in ("floor", "ceiling", "regular_price", "sale_price", "has_dated_sale")
    )
    is_reduced = regular > now.price
    is_on_sale = (has_dated_sale == 1) | _is_passing_sale(history, now, np.where(is_reduced, regular, np.nan))
    why_held = np.select([now.has_ended, is_on_sale & ~now.is_paced], [ENDED, ON_SALE], "")

    labels = pl.DataFrame({"product": fitted.sales.names["product"].gather(now.series)})
    labels = labels.with_columns(
        known.catalogue.rows[role].gather(now.row) if known.catalogue else pl.lit(None, pl.String).alias(role)
        for role in ("price_group", "parent")
    )
    limits = limits.joining(_groups(market, labels["price_group"]))
    in_sales = labels["product"].replace_strict(fitted.sales.parents, default=None, return_dtype=pl.String)
    parent = labels["parent"].fill_null(in_sales)
    if parent.count() and not known.splits_variants:
        # The user has said otherwise for a product that has a price of its own, or a place in another group or order.
        is_free = np.isnan(limits.fixed) & labels["price_group"].is_null().to_numpy()
        is_free &= ~_is_ranked_within(_groups(market, parent), limits)
        parent = parent.scatter(np.flatnonzero(~is_free), None)
        limits = limits.joining(_groups(market, parent, now.price))
        # Once a sale is over, the variant is back at its regular price, which the others must still have.
        family = _groups(market, parent, np.where(is_on_sale & is_reduced, regular, now.price))
        must_stay = (why_held != "") | ~is_costed
        has_staying_variant = np.bincount(family, must_stay)[family] > must_stay
        why_held = np.where((why_held == "") & has_staying_variant, _WITH_VARIANT, why_held)

    # A shop system drops a reduction whose price is not below the regular one.
    limits = dataclasses.replace(
        limits,
        floor=np.fmax(limits.floor, floor),
        ceiling=np.fmin(limits.ceiling, ceiling),
        compare_at=np.where(regular >= now.price, np.maximum(regular - now.tick, now.price), np.nan),
        sale_price=np.where(
            (has_dated_sale == 1) & (sale_price < now.price) & ~is_reduced, sale_price + now.tick, np.nan
        ),
        is_held=why_held != "",
        is_excused=is_reduced | is_on_sale | now.is_paced | now.is_far,
    )
    return limits, why_held


def _groups(market: NDArray, label: pl.Series, price: NDArray | float = 0.0) -> NDArray:
    """int (n,): the same for the rows of a market that have one label and one price. A row without a label is alone."""
    rows = pl.DataFrame(
        {"market": market, "label": label.str.to_lowercase(), "price": np.broadcast_to(price, len(label))}
    )
    first = pl.when(pl.col("label").is_null()).then("index").otherwise(pl.col("index").min().over(rows.columns))
    return rows.with_row_index().select(first).to_series().to_numpy().astype(int)


def _is_ranked_within(group: NDArray, limits: Limits) -> NDArray:
    """The rows that the rule `below` sets against another of their own group."""
    lower, upper, _ = limits.ladder
    is_within = group[lower] == group[upper]
    return np.isin(np.arange(len(group)), [*lower[is_within], *upper[is_within]])


def _is_passing_sale(history: History, now: Standing, regular: NDArray) -> NDArray:
    """A reduction without dates is temporary if the sales mark it as a promotion, or lately had its `regular` price."""
    sales = history.fitted.sales
    asked, last = sales.column("asked", np.nan), history.last(sales.is_price_known)[now.series]
    is_promotion = history.is_promoted[last] & same_price(asked[last], now.price)
    is_promotion &= now.price < history.regular_price[now.series] * 0.99
    if not sales.calendar or np.isnan(regular).all():
        return is_promotion
    period, of_series = sales.rows["period"].to_numpy(), np.full(sales.series[-1] + 1, np.nan)
    of_series[now.series] = regular
    is_lately = period > period.max() - sales.calendar.periods_in(LONGEST_PROMOTION)
    was_regular = is_lately & sales.is_price_known & ~sales.column("is_listed", False)
    was_regular &= same_price(asked, of_series[sales.series])
    return is_promotion | (history.last(was_regular)[now.series] >= 0)


def prior_prices(history: History, now: Standing) -> NDArray:
    """(n,): the lowest price in the export's last 30 days and since, or NaN if the sales have no times.

    Where the first of those periods has no sale to show its price, the last regular price before it counts too.
    """
    sales = history.fitted.sales
    if not sales.calendar:
        return np.full(len(now.series), np.nan)
    period, asked = sales.rows["period"].to_numpy(), sales.column("asked", np.nan)
    first = period.max() - sales.calendar.periods_in(PRIOR_PRICE_DAYS) + 1
    is_listed = sales.column("is_listed", False) & ~sales.is_stated & (period >= first)
    lowest = np.full(sales.series[-1] + 1, np.nan)
    np.fmin.at(lowest, sales.series, np.fmin(sales.column("lowest_lately", np.nan), np.where(is_listed, asked, np.nan)))
    before = history.last(sales.is_price_known & (period <= first) & (~history.is_promoted | (period == first)))
    lowest = np.fmin(lowest, np.where((before >= 0) & (period[before] < first), asked[before], np.nan))
    return np.fmin(lowest[now.series], np.fmin(now.price, now.live_price)).round(10)
