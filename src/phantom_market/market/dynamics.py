"""An episode as pure functions. The market travels in the state, so a new one compiles nothing."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market import effects
from phantom_market.market.books import Books, adversary, close_books, expected_traffic
from phantom_market.market.demand import willingness
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.visits import draw_traffic
from phantom_market.shop.actions import price_factors
from phantom_market.shop.knowledge import Catalogue, Traffic
from phantom_market.shop.layout import LAYOUTS, Layout
from phantom_market.shop.settings import Settings


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShopState:
    """Everything that belongs to one episode. Random keys do not: they must outlive a reset.

    oracle_objective: (), the unit of reward.
    prices: (P,).
    records: the running sums behind the observation.
    clock: int32 (), steps taken.
    thin_steps: int32 (), steps in a row with the markup below the floor.
    part_states: one for each of the market's parts.
    """

    market: Market
    oracle_objective: jax.Array
    prices: jax.Array
    records: Any
    clock: jax.Array
    thin_steps: jax.Array
    part_states: States = ()

    def replace(self, **fields: Any) -> ShopState:
        return dataclasses.replace(self, **fields)

    @property
    def catalogue(self) -> Catalogue:
        market = effects.today(self.market, self.part_states)
        return Catalogue(market.price_low, market.price_high, market.unit_cost)


class Step(NamedTuple):
    """`traffic` is as the shop recorded it. `expected` holds the books of the mean traffic at the same prices."""

    state: ShopState
    traffic: Traffic
    books: Books
    expected: Books
    terminated: jax.Array


def open_shop(market: Market, oracle_objective: jax.Array, key: jax.Array, layout: Layout = LAYOUTS[1]) -> ShopState:
    """The start of an episode in a canonical market: each price uniform between its bounds."""
    prices = jax.random.uniform(key, market.price_low.shape, jnp.float32, market.price_low, market.price_high)
    prices, zero = effects.first_prices(market, prices), jnp.zeros((), jnp.int32)
    records = layout.observer.empty_records(len(prices))
    return ShopState(market, oracle_objective, prices, records, zero, zero, effects.start_states(market, prices, key))


def advance(settings: Settings, state: ShopState, action: jax.Array, key: jax.Array) -> Step:
    market = effects.today(state.market, state.part_states)
    previous = jnp.broadcast_to(jnp.asarray(state.prices, jnp.float32), market.price_low.shape)
    prices = jnp.clip(previous * price_factors(settings, action), market.price_low, market.price_high)
    willing = willingness(market, prices, state.part_states)
    share = adversary(settings, market, willing, prices, previous)
    mean_traffic = expected_traffic(settings, market, willing, share)
    traffic = effects.drawn(market, mean_traffic, draw_traffic(settings, market, willing, share, key), key)
    recorded = effects.recorded(market, state.part_states, traffic, key)

    is_thin = jnp.mean((prices - market.unit_cost) / market.unit_cost) < settings.margin_floor
    thin_steps = jnp.where(is_thin, state.thin_steps + 1, 0)
    return Step(
        state=state.replace(
            prices=prices,
            records=settings.layout.observer.update_records(state.records, recorded, prices, previous),
            clock=state.clock + 1,
            thin_steps=thin_steps,
            part_states=effects.next_states(state.market, state.part_states, prices, traffic, key),
        ),
        traffic=recorded,
        books=close_books(settings, market, traffic, prices, previous, share),
        expected=close_books(settings, market, mean_traffic, prices, previous, share),
        terminated=thin_steps >= settings.margin_floor_patience,
    )


def observe(settings: Settings, state: ShopState) -> jax.Array:
    """float32 (observation_size,)."""
    elapsed = state.clock / settings.episode_length
    return settings.layout.observer.observe(settings.as_believed, state.catalogue, state.prices, state.records, elapsed)
