"""Turns visits into sales, after parts have delayed or added orders and limited what can be sold."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.arrays import Array
from phantom_market.common.demand import share_beyond
from phantom_market.market import effects
from phantom_market.market.buyers import (
    BUYING_AGENT,
    UNITS,
    UNWILLING_AGENT,
    mean_visits,
    orders_of,
    part_of,
    price_paid,
    traffic_of,
    units_of,
)
from phantom_market.market.counts import class_means
from phantom_market.market.demand import Demand, demand_at
from phantom_market.market.effects import States
from phantom_market.market.parts.base import Orders, Sales, UnitsAt, any_overrides
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import Settings

# From the mean units wanted and the limit, each (P,), to the mean units sold.
Selling = Callable[[Array, Array], Array]


class Trade(NamedTuple):
    """A step's mean traffic, with what is needed to draw the real one.

    classes: the mean visits (P,) of each of `counts.class_means`. limit: (P,), or None without one.
    states: the parts', once they have changed the orders. paid, watchers_paid: (P,), the mean price of any unit, and of
    a watcher's.
    """

    traffic: Traffic
    orders: Orders
    classes: list[Array]
    limit: Array | None
    states: States
    paid: Array
    watchers_paid: Array

    def sales(self, units: Array) -> Sales:
        """`units` (P,), split between the buyers in proportion to their orders."""
        return _split(self.orders, units)._replace(paid=self.paid)


def _split(orders: Orders, units: Array) -> Sales:
    agents, watchers = (
        units * part_of(part, orders.units) for part in (orders.agents + orders.watchers, orders.watchers)
    )
    return Sales(units - agents, agents, watchers)


def fluid_sales(wanted: Array, limit: Array) -> Array:
    """With mean demand in place of counts."""
    return jnp.where(wanted < limit, wanted, limit)


def expected_sales(wanted: Array, limit: Array) -> Array:
    """The mean of min(a Poisson count, `limit`), by a normal approximation that is exact at 0 and at no limit."""
    spread = jnp.sqrt(wanted + 1e-6)

    def excess_over(level: Array) -> Array:
        deviations = (level - wanted) / spread
        return jnp.exp(-0.5 * deviations**2) * (2 * np.pi) ** -0.5 - deviations * share_beyond(deviations)

    # Further out nothing is lost, and an infinite limit would make the gradient NaN.
    return wanted * (1 - excess_over(jnp.minimum(limit, wanted + 8 * spread)) / excess_over(0.0))


def units_at(settings: Settings, demand: Demand, share: Array) -> UnitsAt:
    def at(prices: Array) -> Array:
        if jnp.ndim(prices) > 1:
            return jax.vmap(at)(prices)
        return units_of(settings, mean_visits(settings, demand_at(demand.market, demand.states, prices), share))

    return at


def rested(settings: Settings, demand: Demand, prices: Array, share: Array) -> Demand:
    """With the states completed that depend on how much would sell at `prices`."""
    if not any_overrides(demand.market.parts, "rest_with_demand"):
        return demand
    states = effects.rest_with_demand(demand.market, demand.states, prices, units_at(settings, demand, share))
    return demand._replace(states=states)


def mean_trade(
    settings: Settings,
    demand: Demand,
    prices: Array,
    share: Array,
    selling: Selling = fluid_sales,
    changes_orders: bool = True,
) -> Trade:
    """At `prices` (P,), when agents make `share` of the usual visits."""
    market, states, classes = demand.market, demand.states, mean_visits(settings, demand, share)
    orders = usual = orders_of(settings, classes)
    if changes_orders and any_overrides(market.parts, "change_orders"):
        orders, states = effects.change_orders(market, states, prices, usual, units_at(settings, demand, share))
        classes = _visits_behind(orders, usual, classes, class_means(settings)[:, UNITS])
    traffic = traffic_of(settings, classes)
    if (limit := effects.sales_limit(market, states)) is not None:
        traffic = traffic._replace(units=selling(traffic.units, limit))
    if demand.deals is None or not demand.has_quotes:
        return Trade(traffic, orders, classes, limit, states, prices, prices)
    paid = price_paid(settings, demand, prices, share, _split(orders, orders.units))
    return Trade(traffic, orders, classes, limit, states, paid, demand.deals.delegates.paid(prices))


def _visits_behind(orders: Orders, usual: Orders, visits: list[Array], buying: Array) -> list[Array]:
    """The classes' `visits`, once the `usual` orders have become `orders`.

    A visitor whose order is put off still browses, as one who is unwilling.
    """
    sent = sum(visits[BUYING_AGENT:])
    delegated = orders.agents * part_of(sent, usual.agents) if visits[BUYING_AGENT:] else 0
    classes = []
    for first, wanted in ((0, orders.people), (2, orders.agents - delegated)):
        unwilling, willing = visits[first : first + 2]
        needed = wanted * (1 / buying[first + 1]) if buying[first + 1] else willing
        unwilling += sent - delegated if first == UNWILLING_AGENT else 0
        classes += [jnp.maximum(unwilling + (willing - needed), 0.0), needed]
    classes[UNWILLING_AGENT] += orders.price_checks
    return [*classes, orders.watchers + delegated]
