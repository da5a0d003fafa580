"""This part adds watchers: shopping agents that watch a price for a buyer, and buy when it falls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace, sigmoid
from phantom_market.common.rules import SHARE, Number
from phantom_market.market.parts.base import Dynamic, Entries, Field, Market, Orders, Sales, UnitsAt

# In units: it keeps ratios, and their gradients, finite where nobody waits or buys.
_NEARLY_NONE = 1e-5


class Pool(NamedTuple):
    """Mean numbers of watchers, each (P,).

    keen: those whose buyers would have paid the price at entry. idle: those whose buyers would pay only less.
    entry: their mean log price at entry. entered, gave_up: in the last step; the latter without buying.
    """

    keen: Array
    idle: Array
    entry: Array
    entered: Array
    gave_up: Array


class Watchers(Dynamic):
    """Each watcher checks the price once a step, which is an agent's visit."""

    fields: ClassVar = {
        "watcher_share": Field(
            0.0,
            SHARE,
            "share of would-be buyers who leave the purchase to a watcher, an agent that waits for a price cut",
        ),
        "watcher_discount": Field(
            0.05, Number(0.001, 1), "fall in log price that a watcher (a price-watching agent) waits for"
        ),
        "watcher_patience": Field(
            5.0, Number(1, 10_000), "mean number of steps that a watcher (a price-watching agent) waits"
        ),
    }
    metric_names: ClassVar = ("watchers_entered", "watchers_gave_up", "watchers_waiting")

    def needs_planner(self, market: Market) -> Array:
        return market.watcher_share > 0

    def rest(self, market: Market, prices: Array) -> Pool:
        return Pool(0 * prices, 0 * prices, namespace(prices).log(prices), 0 * prices, 0 * prices)

    def rest_with_demand(self, market: Market, state: Pool, prices: Array, units_at: UnitsAt) -> Pool:
        """The steady state, in which as many watchers arrive as leave."""
        staying = (1 - _buying_share(market, 0.0)) * (1 - 1 / market.watcher_patience)
        xp = namespace(prices)
        keen, idle = _entering(market, *units_at(xp.stack([prices, prices * xp.exp(-market.watcher_discount)])))
        return state._replace(keen=keen / (1 - staying), idle=idle / (1 - staying))

    def change_orders(
        self, market: Market, state: Pool, prices: Array, orders: Orders, units_at: UnitsAt
    ) -> tuple[Orders, Pool]:
        xp, wanted = namespace(prices), orders.people + orders.agents
        log_prices, waiting = xp.log(prices), state.keen + state.idle
        buying = _buying_share(market, state.entry - log_prices)
        quitting = (1 - buying) / market.watcher_patience
        at_entry, cheaper = units_at(xp.exp(xp.stack([state.entry, log_prices - market.watcher_discount])))
        still_willing = xp.minimum((wanted + _NEARLY_NONE) / (at_entry + _NEARLY_NONE), 1.0)
        bought = buying * waiting + quitting * still_willing * state.keen

        staying, (keen, idle) = 1 - buying - quitting, _entering(market, wanted, cheaper)
        earlier = staying * waiting / (staying * waiting + keen + idle + _NEARLY_NONE)
        following = Pool(
            keen=staying * state.keen + keen,
            idle=staying * state.idle + idle,
            entry=log_prices + earlier * (state.entry - log_prices),
            entered=keen + idle,
            gave_up=quitting * (waiting - still_willing * state.keen),
        )
        at_once, checks = 1 - market.watcher_share, orders.price_checks + waiting - bought
        return Orders(at_once * orders.people, at_once * orders.agents, orders.watchers + bought, checks), following

    def add_to_books(self, market: Market, state: Pool, prices: Array, sales: Sales) -> Entries:
        figures = state.entered, state.gave_up, state.keen + state.idle
        return Entries(metrics={name: each.sum() for name, each in zip(self.metric_names, figures, strict=True)})

    def shown_in_plots(self, market: Market, state: Pool) -> Mapping[str, Array]:
        xp = namespace(state.keen)
        return {"watchers waiting": xp.where(market.watcher_share > 0, state.keen + state.idle, np.nan)}


def _buying_share(market: Market, fall: Array) -> Array:
    return sigmoid(4 * (fall / market.watcher_discount - 1))


def _entering(market: Market, wanted: Array, cheaper: Array) -> tuple[Array, Array]:
    """The keen and the idle newcomers, from the units (P,) wanted at today's prices and at the awaited discount."""
    only_cheaper = namespace(wanted).maximum(cheaper - wanted, 0.0)
    return market.watcher_share * wanted, 0.5 * market.watcher_share * only_cheaper
