"""Finds the prices by which sellers are judged: each one's best reply, the Nash prices, and the joint prices.

Like the oracle's, they are prices that a seller holds for good, and moves to with no penalty for the change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.demand import cost_of_appeal
from phantom_market.market import effects
from phantom_market.market.books import Books, mean_books, objective, resting_step, unit_margin
from phantom_market.market.demand import Demand, demand_at
from phantom_market.market.effects import States
from phantom_market.market.marketplace.stepping import against, seller_market
from phantom_market.market.oracle import Climbing, Oracle
from phantom_market.market.params import Market
from phantom_market.market.parts.base import built_in_field
from phantom_market.market.parts.core import on_curve
from phantom_market.market.parts.sellers import choice, reference_price
from phantom_market.market.parts.substitution import Substitution
from phantom_market.shop.settings import Settings

# The first margins that a best reply tries, as shares of the widest. Against the log of the margin, profit has much
# the same shape in every market.
_MARGINS = np.geomspace(0.004, 1, 12, dtype=np.float32)
# It also tries just under the lowest price, by so many times the gap over which agents switch.
_UNDERCUTS = np.array([1.0, 3.0], np.float32)
# Then it looks so far around the best, in the log of the margin, and closer in each round.
_NEARBY, _CLOSER, _ZOOMS = np.array([-0.3, -0.15, 0.0, 0.15, 0.3], np.float32), 0.35, 4
# A climb finds prices from which no small move pays. If a large one does, the next climb starts there.
_CLIMBS, _MOVES = 3, 70
# A share of a seller's objective. A deviation that gains less is taken for rounding.
_LEAST_GAIN = 2e-4


class Yardsticks(NamedTuple):
    """nash, joint: (S, P). has_nash: bool (), whether no seller gains by leaving `nash`, however far."""

    nash: jax.Array
    joint: jax.Array
    has_nash: jax.Array


def settled_demand(market: Market, states: States, prices: jax.Array, swayed_by: Any = object) -> Demand:
    """One seller's, if it held `prices` (P,). The others' prices and the shocks of the moment are those in `states`."""
    settled = effects.settled_states(market, states, prices)
    return demand_at(effects.today(market, settled), settled, prices, swayed_by)


# These two are traced once for all their uses, since a market with many parts is slow to trace.
@functools.partial(jax.jit, static_argnums=0)
def settled_books(settings: Settings, market: Market, states: States, prices: jax.Array) -> Books:
    return mean_books(settings, settled_demand(market, states, prices), prices, prices)


@functools.partial(jax.jit, static_argnums=0)
def best_reply(settings: Settings, market: Market, states: States, start: jax.Array) -> Oracle:
    """One seller's best prices, between its bounds, against the others' in `states`. They are no worse than `start`."""
    today, held = settled_demand(market, states, start).market, settled_books(settings, market, states, start).metrics
    others = states[-1]
    apart = tuple(type(part) for part in market.parts if not isinstance(part, Substitution))

    def appeal(prices: jax.Array) -> jax.Array:
        index = choice(today, others.for_people, prices, today.people_sensitivity).index
        return today.popularity * on_curve(today, "people", index)

    def worth(prices: jax.Array) -> jax.Array:
        """(P,): what each product's price does for the shop, whatever the other products cost."""
        demand = settled_demand(market, states, prices, apart)
        traffic, paid, added = resting_step(settings, demand, prices, held["alpha_adv"])
        return objective(today, unit_margin(today, paid) * traffic.units, held["agent_prob"], -added)

    value = worth
    if (substitution := built_in_field(today, "substitution")) is not None:
        shadow = cost_of_appeal(substitution, worth(start).sum(), appeal(start).sum())

        def value(prices: jax.Array) -> jax.Array:
            return worth(prices) - shadow * appeal(prices)

    def best_of(candidates: jax.Array) -> jax.Array:
        candidates = jnp.clip(candidates, today.price_low, today.price_high)
        return jnp.take_along_axis(candidates, jax.vmap(value)(candidates).argmax(axis=0)[None], axis=0)[0]

    cost = today.profit_weight * today.unit_cost
    undercuts = others.lowest - _UNDERCUTS[:, None] * reference_price(today) / today.agent_sensitivity
    rough = best_of(jnp.concatenate([start[None], undercuts, cost + _MARGINS[:, None] * (today.price_high - cost)]))

    def zoom(prices: jax.Array, reach: Any) -> tuple[jax.Array, None]:
        return best_of(cost + (prices - cost) * jnp.exp(reach * _NEARBY[:, None])), None

    prices = jax.lax.scan(zoom, rough, _CLOSER ** np.arange(_ZOOMS, dtype=np.float32))[0]
    prices = jnp.where(today.popularity > 0, prices, start)
    found = settled_books(settings, market, states, prices).metrics["objective"]
    return Oracle(jnp.where(found > held["objective"], prices, start), jnp.maximum(found, held["objective"]))


def for_each_seller(
    figure: Callable[..., Any], settings: Settings, market: Market, own: jax.Array, everybody: jax.Array
) -> Any:
    """`settled_books` or `best_reply` at rest, for each seller at its `own` prices against `everybody`'s, (S, P)."""

    def of_one(prices: jax.Array, seat: Any) -> Any:
        its_market = seller_market(market, settings.sellers, seat)
        states = against(its_market, effects.rest_states(its_market, prices), everybody, seat)
        return figure(settings, its_market, states, prices)

    return jax.vmap(of_one)(own, np.arange(settings.sellers))


def find_yardsticks(settings: Settings, market: Market, lone_prices: jax.Array) -> Yardsticks:
    """For a canonical `market`, in which a lone seller's best prices are `lone_prices` (P,)."""
    markets = jax.vmap(functools.partial(seller_market, market, settings.sellers))(np.arange(settings.sellers))

    def for_each(figure: Callable[..., Any], own: jax.Array, everybody: jax.Array) -> Any:
        return for_each_seller(figure, settings, market, own, everybody)

    def slope(prices: jax.Array, is_one_firm: jax.Array) -> jax.Array:
        """One firm counts what a price does to all sellers, and a rival only what it does to itself."""

        def total(own: jax.Array, everybody: jax.Array) -> jax.Array:
            return for_each(settled_books, own, everybody).metrics["objective"].sum()

        to_itself, to_others = jax.grad(total, (0, 1))(prices, prices)
        return to_itself + is_one_firm * to_others

    def one_climb(start: jax.Array, is_one_firm: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        prices = _climb(lambda prices: slope(prices, is_one_firm), start, market)
        held, replies = (
            for_each(settled_books, prices, prices).metrics["objective"],
            for_each(best_reply, prices, prices),
        )
        is_stable = (replies.objective - held <= _LEAST_GAIN * held.sum() * markets.seller_weight[:, 0]).all()
        return jnp.where(is_one_firm, lowest, replies.prices), (prices, is_stable)

    # The first climb is the one firm's, so that both kinds are compiled once. The second starts from below, and so
    # finds the lowest of several equilibria.
    lowest = jnp.clip(1.01 * markets.unit_cost * market.profit_weight, market.price_low, market.price_high)
    start = jnp.broadcast_to(lone_prices, lowest.shape)
    found, is_stable = jax.lax.scan(one_climb, start, np.arange(1 + _CLIMBS) == 0)[1]
    return Yardsticks(found[1 + is_stable[1:].argmax()], found[0], is_stable[1:].any())


def _climb(slope: Callable[[jax.Array], jax.Array], prices: jax.Array, market: Market) -> jax.Array:
    """Follows the signs of the `slope` (Rprop), which also settles on a kink, such as a limit on sales."""

    def one_move(now: Climbing, _: None) -> tuple[Climbing, None]:
        return now.moved(slope(now.prices), market), None

    return jax.lax.scan(one_move, Climbing.start(prices), length=_MOVES)[0].prices
