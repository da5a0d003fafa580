"""An episode as pure functions. The market travels in the state, so a new one compiles nothing."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market import observation
from phantom_market.market.actions import price_factors
from phantom_market.market.economics import (
    Books,
    Traffic,
    adversary,
    close_books,
    expected_traffic,
    willingness,
)
from phantom_market.market.observation import Catalogue, Records
from phantom_market.market.params import Market
from phantom_market.market.settings import Settings
from phantom_market.market.visits import draw_traffic


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShopState:
    """Everything that belongs to one episode. Random keys do not: they must outlive a reset.

    oracle_objective: (), the unit of reward.
    prices: (P,).
    records: the running sums behind the observation.
    clock: int32 (), steps taken.
    thin_steps: int32 (), steps in a row with the markup below the floor.
    """

    market: Market
    oracle_objective: jax.Array
    prices: jax.Array
    records: Records
    clock: jax.Array
    thin_steps: jax.Array

    def replace(self, **fields: Any) -> ShopState:
        return dataclasses.replace(self, **fields)

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.market.price_low, self.market.price_high, self.market.unit_cost)


class Step(NamedTuple):
    """One step's results. `expected` holds the books of the mean traffic at the same prices."""

    state: ShopState
    traffic: Traffic
    books: Books
    expected: Books
    terminated: jax.Array


def open_shop(market: Market, oracle_objective: jax.Array, key: jax.Array) -> ShopState:
    """The start of an episode in a canonical market: each price uniform between its bounds."""
    prices = jax.random.uniform(key, market.price_low.shape, jnp.float32, market.price_low, market.price_high)
    zero = jnp.zeros((), jnp.int32)
    return ShopState(market, oracle_objective, prices, observation.empty_records(len(prices)), zero, zero)


def advance(settings: Settings, state: ShopState, action: jax.Array, key: jax.Array) -> Step:
    market = state.market
    previous = jnp.broadcast_to(jnp.asarray(state.prices, jnp.float32), market.price_low.shape)
    prices = jnp.clip(previous * price_factors(settings, action), market.price_low, market.price_high)
    willing = willingness(market, prices)
    share = adversary(settings, market, willing, prices, previous)
    traffic = draw_traffic(settings, market, willing, share, key)
    mean_traffic = expected_traffic(settings, market, willing, share)

    is_thin = jnp.mean((prices - market.unit_cost) / market.unit_cost) < settings.margin_floor
    thin_steps = jnp.where(is_thin, state.thin_steps + 1, 0)
    return Step(
        state=state.replace(
            prices=prices,
            records=observation.update_records(state.records, traffic, prices, previous),
            clock=state.clock + 1,
            thin_steps=thin_steps,
        ),
        traffic=traffic,
        books=close_books(settings, market, traffic, prices, previous, share),
        expected=close_books(settings, market, mean_traffic, prices, previous, share),
        terminated=thin_steps >= settings.margin_floor_patience,
    )


def observe(settings: Settings, state: ShopState) -> jax.Array:
    """float32 (observation_size,)."""
    elapsed = state.clock / settings.episode_length
    return observation.observe(settings, state.catalogue, state.prices, state.records, elapsed)
