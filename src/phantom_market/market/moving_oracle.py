"""Finds the oracle's prices in a market that changes over time.

At each step, the oracle knows the market's state and moves to the best prices with no penalty for the change.
"""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import Array
from phantom_market.common.demand import cost_of_appeal
from phantom_market.market import effects
from phantom_market.market.books import expected_traffic, lifted, mean_books, unit_margin
from phantom_market.market.buyers import price_paid
from phantom_market.market.demand import Demand, demand_at
from phantom_market.market.effects import States
from phantom_market.market.oracle import Oracle
from phantom_market.market.params import Market
from phantom_market.market.parts.base import built_in_field
from phantom_market.market.parts.price_point import PricePoint
from phantom_market.shop.settings import NO_FLOOR, Settings

# Each round tries these log distances from the last best prices. The first is wide enough for a jump.
_ROUNDS = np.linspace(-0.36, 0.36, 7, dtype=np.float32), np.linspace(-0.06, 0.06, 3, dtype=np.float32)


def best_today(settings: Settings, market: Market, states: States, last: jax.Array, floor: float = NO_FLOOR) -> Oracle:
    """The best prices for one step, from the `last` step's. Only exogenous parts are not at rest."""

    def demand_for(prices: jax.Array) -> Demand:
        known = effects.settled_states(market, states, prices)
        return demand_at(effects.today(market, known), known, prices)

    def allowed(prices: jax.Array) -> jax.Array:
        return prices if floor == NO_FLOOR else lifted(floor, demand_for(prices).market, prices)

    last = allowed(last)
    demand = demand_for(last)
    today, held = demand.market, mean_books(settings, demand, last, last).metrics

    def alone(prices: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each product's margin and its part in the shop's appeal, as if the others' prices did not matter."""
        own = demand_at(today, demand.states, prices, swayed_by=PricePoint)
        units = expected_traffic(settings, own, held["alpha_adv"]).units
        paid = price_paid(settings, own, prices, held["alpha_adv"])
        return unit_margin(today, paid) * units, today.popularity * own.willing.person

    prices = last
    for offsets in _ROUNDS:
        margins, appeals = jax.vmap(alone)(_moved(today, prices, offsets[:, None]))
        # With substitution, what one product adds to the appeal it takes from all: a cost of its own.
        middle = len(offsets) // 2
        shadow = cost_of_appeal(
            built_in_field(today, "substitution", 0.0), margins[middle].sum(), appeals[middle].sum()
        )
        prices = _moved(today, prices, jnp.where(today.popularity > 0, _peak(margins - shadow * appeals, offsets), 0.0))
    prices = allowed(prices)
    found = mean_books(settings, demand_for(prices), prices, prices).metrics["objective"]
    return Oracle(jnp.where(found >= held["objective"], prices, last), jnp.maximum(found, held["objective"]))


def _moved(market: Market, prices: jax.Array, by: Array) -> jax.Array:
    return jnp.clip(prices * jnp.exp(by), market.price_low, market.price_high)


def _peak(values: jax.Array, offsets: NDArray) -> jax.Array:
    """(P,): where `values` (G, P) are highest, by a parabola through the best three. In a tie, the lowest price."""
    best = values.argmax(axis=0)
    inner = jnp.clip(best, 1, len(offsets) - 2)
    below, at, above = (jnp.take_along_axis(values, (inner + shift)[None], axis=0)[0] for shift in (-1, 0, 1))
    bend = 2 * at - below - above
    shift = jnp.where(bend > 0, jnp.clip(0.5 * (above - below) / jnp.maximum(bend, 1e-30), -1, 1), best - inner)
    return offsets[0] + (offsets[1] - offsets[0]) * (inner + shift)
