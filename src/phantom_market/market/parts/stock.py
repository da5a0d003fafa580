"""This part limits the shop's stock, which is delivered at the start of each cycle of steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.errors import InputError
from phantom_market.common.rules import NOT_NEGATIVE, Number
from phantom_market.market.parts.base import Dynamic, Entries, Field, Market, Sales
from phantom_market.shop.knowledge import News, Traffic


class Shelf(NamedTuple):
    """left: (P,), units. periods_left: (), steps until the cycle ends, this one included.

    paid: (P,), what a unit cost. reserved: (P,), units that belong to steps after an episode's end.
    """

    left: Array
    periods_left: Array
    paid: Array
    reserved: Array


class Stock(Dynamic):
    """The stock is already paid for, so selling a unit costs the shop only what it would fetch as a leftover."""

    fields: ClassVar = {
        "stock": Field(0.0, NOT_NEGATIVE, "units in stock at the start of each stock cycle; 0 means unlimited", True),
        "stock_periods": Field(
            100.0, Number(1, 1_000_000, whole=True), "number of steps in a stock cycle, from one delivery to the next"
        ),
        "salvage": Field(
            "unit_cost",
            NOT_NEGATIVE,
            "value of a unit that is left over when a stock cycle ends; equal to unit_cost unless given",
            True,
        ),
    }
    metric_names: ClassVar = ("leftover",)

    def check(self, fields: Mapping[str, NDArray]) -> None:
        super().check(fields)
        salvage, highest = fields["salvage"], fields["price_high"]
        if (is_too_high := salvage >= highest).any():
            raise InputError(
                f"salvage is {salvage[is_too_high][0]:g}, but it must be below price_high "
                f"({highest[is_too_high][0]:g}), or no sale could pay. Lower salvage or raise price_high."
            )

    def needs_planner(self, market: Market) -> Array:
        return (market.stock > 0).any()

    def rest(self, market: Market, prices: Array) -> Shelf:
        """An average step, which may sell its share of the cycle's stock."""
        return Shelf(market.stock / market.stock_periods, 1.0, market.unit_cost, 0 * market.stock)

    def start(self, market: Market, prices: Array, key: Array) -> Shelf:
        return Shelf(market.stock, market.stock_periods, market.unit_cost, 0 * market.stock)

    def today(self, market: Market, state: Shelf) -> Market:
        xp = namespace(market.stock, market.unit_cost)
        return market.replace(unit_cost=xp.where(market.stock > 0, market.salvage, market.unit_cost))

    def sales_limit(self, market: Market, state: Shelf) -> Array:
        return namespace(state.left).where(market.stock > 0, state.left - state.reserved, np.inf)

    def add_to_books(self, market: Market, state: Shelf, prices: Array, sales: Sales) -> Entries:
        """Profit keeps real accounts: a unit costs what was paid, whether it is sold or left over."""
        is_limited = market.stock > 0
        leftover = is_limited * (state.periods_left <= 1) * (state.left - sales.units)
        lost = is_limited * (state.paid - market.salvage) * (sales.units + leftover)
        return Entries(profit=-lost, metrics={"leftover": leftover.sum()})

    def advance(self, market: Market, state: Shelf, prices: Array, traffic: Traffic, key: Array) -> Shelf:
        xp, is_last = namespace(state.left), state.periods_left <= 1
        return state._replace(
            left=xp.where(is_last | (market.stock == 0), market.stock, state.left - traffic.units),
            periods_left=xp.where(is_last, market.stock_periods, state.periods_left - 1),
        )

    def near_end(self, market: Market, state: Shelf, steps: Array) -> Shelf:
        beyond = namespace(state.left).maximum(state.periods_left - steps, 0.0)
        return state._replace(reserved=market.stock * beyond / market.stock_periods)

    def tell_shop(self, market: Market, state: Shelf, news: News) -> News:
        xp, is_limited = namespace(state.left), market.stock > 0
        return news._replace(
            stock=xp.where(is_limited, state.left, news.stock),
            periods_left=xp.where(is_limited, state.periods_left, news.periods_left),
        )

    def shown_in_plots(self, market: Market, state: Shelf) -> Mapping[str, Array]:
        return {"stock": namespace(state.left).where(market.stock > 0, state.left, np.nan)}
