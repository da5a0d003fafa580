"""Computes a step's prices in an economist's terms, and what people and agents bought, paid and gained."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.arrays import Array
from phantom_market.market.buyers import by_buyer, part_of
from phantom_market.market.demand import ByBuyer, Deals, Demand
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Curve, Sales, built_in_field
from phantom_market.market.parts.calls import call
from phantom_market.market.parts.core import curves_of
from phantom_market.shop.settings import Settings

# A curve without a closed form is summed at these shares above the price, which are even steps in their log.
_RISES, _LOG_STEP = np.linspace(np.log(1e-3), np.log(100), 48, retstep=True, dtype=np.float32)
_WHOSE_CURVE = ByBuyer("people", "people", "agents")


class Purchases(NamedTuple):
    """Totals over the products. least: what the units would have cost at the lowest prices allowed."""

    units: Array
    paid: Array
    least: Array
    surplus: Array


class Welfare(NamedTuple):
    """price, cost: the list price and the unit cost, as means over the products by their popularity."""

    price: Array
    cost: Array
    people: Purchases
    agents: Purchases


def welfare(
    settings: Settings, market: Market, demand: Demand, prices: Array, share: Array, units: Array, sales: Sales | None
) -> Welfare:
    """For the `units` (P,) of a step in `market`, with the `sales` that they make up if the step tells buyers apart."""
    today, wanted = demand.market, by_buyer(settings, demand, share, sales)
    listed = Deals(prices[None], jnp.ones((1, 1)), jnp.ones_like(prices[None]), prices[None])

    def purchases(asked: Array, deals: Deals, whose: str) -> Purchases:
        bought = units * part_of(asked, sum(wanted))
        gains = deals.worth * jax.vmap(lambda felt: _surplus_per_buyer(today, whose, felt))(deals.felt / deals.worth)
        for_each = 1.0, deals.paid(prices), today.price_low, jnp.sum(deals.share * gains, axis=0)
        return Purchases(*(jnp.sum(bought * amount) for amount in for_each))

    people, delegates, browsers = map(purchases, wanted, demand.deals or [listed] * 3, _WHOSE_CURVE)
    # Today's cost of a product in stock is its salvage value, which no shop marks up.
    cost = jnp.where(built_in_field(market, "stock", 0.0) > 0, market.unit_cost, today.unit_cost)
    mean_price, mean_cost = (jnp.sum(market.popularity * amount) for amount in (prices, cost))
    return Welfare(mean_price, mean_cost, people, jax.tree.map(jnp.add, delegates, browsers))


def _surplus_per_buyer(market: Market, whose: str, prices: Array) -> Array:
    """(P,): how much more than `prices` those who would buy at them would pay, on average."""
    found = jnp.zeros_like(prices)
    for index, curve in enumerate(curves_of(market.parts)):
        known = call(curve, "surplus_per_buyer", market, prices, whose)
        own = _summed(curve, market, whose, prices) if known is None else known
        found = jnp.where(getattr(market, "demand", 0) == index, own, found)
    return found


def _summed(curve: Curve, market: Market, whose: str, prices: Array) -> Array:
    def chance(prices: Array) -> Array:
        # A user's curve need not make sense far above the highest price allowed.
        return jnp.clip(jnp.nan_to_num(call(curve, whose, market, prices, like=prices)), 0.0, 1.0)

    def add(area: Array, rise: Array) -> tuple[Array, None]:
        return area + _LOG_STEP * rise * chance(prices * (1 + rise)), None

    rises, at_price = np.exp(_RISES), chance(prices)
    area = jax.lax.scan(add, at_price * rises[0] * np.exp(-_LOG_STEP / 2), rises)[0]
    return prices * part_of(area, at_price)
