"""The planner searches for the best path of prices in one episode, knowing the market and its random shocks.

It uses mean demand in place of random counts and, like the oracle, pays no penalty for changing prices. The search is
local, so it may miss the best path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from phantom_market.market import effects, noise
from phantom_market.market.books import adversary, books_of_trade, lifted
from phantom_market.market.demand import demand_at
from phantom_market.market.dynamics import ShopState, others_prices
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.parts.calls import call
from phantom_market.market.parts.money import valuation_factor
from phantom_market.market.trade import Selling, fluid_sales, mean_trade
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import NO_FLOOR, Settings

# Unscored steps after an episode, in which its last prices have their effects.
AFTERMATH = 30
# Adam on the log prices. With moments this short, it gets within 0.2% of where hundreds of rounds would.
_ROUNDS, _RATE, _MOMENTS = 80, 0.06, (0.7, 0.8)
# The sd of the log prices about the first guess. From a constant price, the search would never find a cycle.
_SCATTER = 0.05
# The rounding of a limit on sales in the first round and the last, in steps' worth of demand; at most 1.
_SOFTNESS = 1.0, 0.15


class Plan(NamedTuple):
    """prices: (steps, P), in the scored steps. objective: (), their mean objective."""

    prices: jax.Array
    objective: jax.Array


class _Known(NamedTuple):
    """What no price changes, with a leading axis of steps: each one's key, exogenous states, and steps to the end."""

    key: jax.Array
    states: States
    steps_left: Any


def needs_planner(market: Market) -> jax.Array:
    """bool (): whether any part that depends on prices does anything in this market."""
    flags = [call(part, "needs_planner", market) for part in market.parts if part.depends_on_prices]
    return functools.reduce(jnp.logical_or, map(jnp.any, flags), jnp.array(False))


def plan(
    settings: Settings,
    floor: float,
    shop: ShopState,
    guess: jax.Array,
    keys: jax.Array,
    history: int = 0,
) -> Plan:
    """From the `shop` as it opens, and a `guess` (P,) at the best constant prices.

    `keys` are the market's, for `history` steps at somebody else's prices, the scored steps and the `AFTERMATH`.
    """
    market, length = shop.market, len(keys) - history - AFTERMATH
    steps_left = np.concatenate([np.full(history, 2**30), np.arange(length, 0, -1), np.arange(AFTERMATH, 0, -1)])
    known = _Known(keys, _exogenous_path(shop, keys), steps_left)
    states = _kept(market, shop.part_states, is_exogenous=False)
    if shop.history is not None:
        given = jax.vmap(functools.partial(others_prices, shop.history))(keys[:history])
        past, known = (jax.tree.map(lambda x, s=part: x[s], known) for part in (np.s_[:history], np.s_[history:]))
        states = _play(settings, NO_FLOOR, market, past, states, given)[0]
        states = _merged(market, states, shop.part_states)
        states = _kept(market, effects.after_history(market, states, given[-1], keys[history - 1]), is_exogenous=False)

    def objective(prices: jax.Array, softness: jax.Array) -> jax.Array:
        selling = functools.partial(_soft_sales, softness)
        return _play(settings, floor, market, known, states, prices, selling)[1].objective.sum() / shop.oracle_objective

    def guess_and_bounds(given: States) -> tuple[jax.Array, jax.Array, jax.Array]:
        merged = _merged(market, states, given)
        today = effects.today(market, merged)
        return guess * valuation_factor(market, merged), today.price_low, today.price_high

    found = _search(
        objective, *jax.vmap(guess_and_bounds, axis_size=length + AFTERMATH)(known.states), market.popularity > 0
    )
    prices, objectives = _play(settings, floor, market, known, states, found)[1]
    return Plan(prices[:length], objectives[:length].mean())


def _kept(market: Market, states: States, is_exogenous: bool) -> States:
    """With None for the states of the other kind."""
    return tuple(
        state if part.is_exogenous == is_exogenous else None for part, state in zip(market.parts, states, strict=True)
    )


def _merged(market: Market, moved: States, exogenous: States) -> States:
    return tuple(
        theirs if part.is_exogenous else ours for part, ours, theirs in zip(market.parts, moved, exogenous, strict=True)
    )


def _exogenous_path(shop: ShopState, keys: jax.Array) -> States:
    """Each step's states of the parts that no price moves, found once for the whole search."""
    nothing = Traffic(*[jnp.zeros_like(shop.prices)] * 4)

    def one_step(states: States, key: jax.Array) -> tuple[States, States]:
        following = effects.next_states(shop.market, states, shop.prices, nothing, key)
        return following, _kept(shop.market, states, is_exogenous=True)

    return jax.lax.scan(one_step, shop.part_states, keys)[1]


def _play(
    settings: Settings,
    floor: float,
    market: Market,
    known: _Known,
    states: States,
    prices: jax.Array,
    selling: Selling = fluid_sales,
) -> tuple[States, Plan]:
    """The last states, and each step's prices and objective, along a path of `prices` (steps, P)."""

    def one_step(moved: States, step: tuple[_Known, jax.Array]) -> tuple[States, Plan]:
        (key, given, steps_left), prices = step
        states = effects.near_end(market, _merged(market, moved, given), steps_left)
        today = effects.today(market, states)
        prices = _within(prices, today.price_low, today.price_high)
        prices = prices if floor == NO_FLOOR else lifted(floor, today, prices)
        demand = demand_at(today, states, prices)
        share = adversary(settings, demand, prices, prices)
        trade = mean_trade(settings, demand, prices, share, selling)
        books = books_of_trade(settings, today, trade, trade.traffic, prices, prices, share)
        states = effects.after_sales(today, trade.states, prices, trade.sales(trade.traffic.units))
        states = effects.next_states(market, states, prices, trade.traffic, key)
        return _kept(market, states, is_exogenous=False), Plan(prices, books.metrics["objective"])

    # Computing a step again is quicker than storing what its gradient needs.
    return jax.lax.scan(jax.checkpoint(one_step, prevent_cse=False), states, (known, prices))


def _within(prices: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """`clip`, with the whole gradient on a bound."""
    return jnp.where(prices < low, low, jnp.where(prices > high, high, prices))


def _soft_sales(softness: jax.Array, wanted: jax.Array, limit: jax.Array) -> jax.Array:
    """The minimum with its corner rounded, so that the search feels a limit before it is reached."""
    width = softness * wanted + 1e-9
    over = (wanted - jnp.minimum(limit, wanted + 2 * width)) / width
    return jnp.where(over >= 1, limit, wanted - width * jnp.maximum(over + 1, 0.0) ** 2 / 4)


def _search(
    objective: Callable[..., jax.Array], guess: jax.Array, low: jax.Array, high: jax.Array, is_visited: jax.Array
) -> jax.Array:
    """The path of prices (steps, P) that Adam reaches from near `guess`, on `objective(prices, softness)`."""
    adam = optax.adam(optax.cosine_decay_schedule(_RATE, _ROUNDS), *_MOMENTS, eps=1e-9)

    def allowed(logs: jax.Array) -> jax.Array:
        # Just inside the bounds, so that rounding cannot take a price to where it has no gradient.
        return jnp.clip(logs, jnp.log(low) + 1e-6, jnp.log(high) - 1e-6)

    def one_round(carry: Any, softness: Any) -> tuple[Any, None]:
        logs, moments = carry
        slope = jax.grad(lambda logs: -objective(jnp.exp(logs), softness))(logs)
        change, moments = adam.update(slope, moments)
        return (allowed(logs + change), moments), None

    scatter = _SCATTER * noise.normal(np.zeros(2, np.uint32), guess.size).reshape(guess.shape)
    logs = allowed(jnp.log(guess) + scatter * is_visited)
    softness = np.geomspace(*_SOFTNESS, _ROUNDS, dtype=np.float32)
    return jnp.exp(jax.lax.scan(one_round, (logs, adam.init(logs)), softness)[0][0])
