"""The Q-learners of Calvano, Calzolari, Denicolò and Pastorello (2020), on a marketplace's own demand.

In a session, two of them learn together from the mean profit at each pair of prices, until their strategies stop
changing. Those strategies then play an episode like any other policy.
"""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.lab.policies.base import Policy, View
from phantom_market.lab.policies.baselines.rules import walk_to
from phantom_market.lab.policies.playing import Entrant
from phantom_market.market import noise
from phantom_market.market.marketplace.yardsticks import Yardsticks, for_each_seller, settled_books
from phantom_market.market.params import Market
from phantom_market.shop.settings import Settings

# The paper's settings. Its prices reach this share of the gap between the two yardsticks beyond each of them.
_PRICES, _REACH = 15, 0.1
_LEARNING_RATE, _DISCOUNT, _EXPLORATION_DECAY = 0.15, 0.95, 4e-6
_STEADY_PERIODS = 100_000
# Sessions take about two million periods, so this only stops one that would never settle.
_MOST_PERIODS = 20_000_000
# Periods between two looks at whether every session has settled.
_BLOCK = 10_000
# With one price more, which is never the best, a row of values fills a CPU's vector registers.
_ROW = 16
# The values of so many sessions fit in a core's cache.
SESSIONS_AT_ONCE = 32


class Strategy(NamedTuple):
    """One seller's. own, theirs: (15,), the two sellers' prices. choices: int (15, 15), by its last and the other's."""

    own: jax.Array
    theirs: jax.Array
    choices: jax.Array


class Sessions(NamedTuple):
    """With a leading axis of sessions. The strategies and the last prices (2, 1) then have one of the two sellers.

    periods: how long each learnt. has_settled: whether its strategies held for long enough.
    """

    strategies: Strategy
    prices: jax.Array
    periods: jax.Array
    has_settled: jax.Array


class QLearner(Policy):
    """Its memory is the `Strategy` that it has learnt."""

    needs_clicks: ClassVar[bool] = False

    def act(self, settings: Settings, memory: Strategy, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        own, theirs = jnp.abs(memory.own - view.prices).argmin(), jnp.abs(memory.theirs - view.lowest_price).argmin()
        target = jnp.where(view.lowest_price > 0, memory.own[memory.choices[own, theirs]], view.prices)
        return walk_to(settings, view, target), memory


def entrant() -> Entrant:
    """It can go from any of its prices to any other in one step."""
    return Entrant(QLearner(), dataclasses.replace(Settings(), action_scale_low=0.01, action_scale_high=100.0))


def price_grids(market: Market, yardsticks: Yardsticks) -> jax.Array:
    """(2, 15)."""
    places = np.linspace(-_REACH, 1 + _REACH, _PRICES, dtype=np.float32)
    return jnp.clip(
        yardsticks.nash + places * (yardsticks.joint - yardsticks.nash), market.price_low, market.price_high
    )


def payoffs(settings: Settings, market: Market, grids: jax.Array) -> jax.Array:
    """(15, 15, 2): each seller's objective, by the first seller's price and the second's."""

    def at(first: jax.Array, second: jax.Array) -> jax.Array:
        prices = jnp.stack([first, second])[:, None]
        return for_each_seller(settled_books, settings, market, prices, prices).metrics["objective"]

    return jax.vmap(jax.vmap(at, (None, 0)), (0, None))(*grids)


class _Learning(NamedTuple):
    """For n sessions. A state is a pair of last prices, as 15 times the first seller's plus the second's.

    values: (n * 225, 2, 16), of each price in each state. row: (n, 2, 16), those of the present `state` (n,).
    changed: (n,), the last period in which a strategy changed.
    """

    values: jax.Array
    row: jax.Array
    state: jax.Array
    changed: jax.Array


def learn(grids: jax.Array, payoffs: jax.Array, keys: jax.Array) -> Sessions:
    """Plays a session for each of `grids` (n, 2, 15), `payoffs` (n, 15, 15, 2) and `keys` (n, 2), side by side."""
    n, states = len(keys), _PRICES**2
    first_rows, rewards = states * np.arange(n, dtype=np.int32), payoffs.reshape(n * states, 2)

    def of_states(table: jax.Array, state: jax.Array) -> jax.Array:
        return table.at[first_rows + state].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def one_period(now: _Learning, inputs: tuple[jax.Array, jax.Array]) -> tuple[_Learning, None]:
        (period, explored), best = inputs, _best(now.row)
        is_learning = period - now.changed <= _STEADY_PERIODS
        prices = jnp.where(explored < 0, best, explored)
        state = jnp.where(is_learning, _PRICES * prices[:, 0] + prices[:, 1], now.state)
        next_row = of_states(now.values, state)
        target = of_states(rewards, state) + _DISCOUNT * next_row.max(axis=-1)
        is_updated = (prices[..., None] == np.arange(_ROW)) & is_learning[:, None, None]
        row = jnp.where(is_updated, now.row + _LEARNING_RATE * (target[..., None] - now.row), now.row)
        values = now.values.at[first_rows + now.state].set(
            row, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=True
        )
        changed = jnp.where((_best(row) != best).any(axis=-1), period, now.changed)
        return _Learning(values, of_states(values, state), state, changed), None

    def one_block(carry: tuple[_Learning, jax.Array]) -> tuple[_Learning, jax.Array]:
        now, first = carry
        periods = first + np.arange(_BLOCK, dtype=np.int32)
        explored = jax.vmap(_explorations, (0, None), 1)(keys, periods)
        return jax.lax.scan(one_period, now, (periods, explored))[0], first + _BLOCK

    def is_any_learning(carry: tuple[_Learning, jax.Array]) -> jax.Array:
        return (carry[1] - carry[0].changed.max() <= _STEADY_PERIODS) & (carry[1] < _MOST_PERIODS)

    # Each price starts at what it would earn for ever against a rival who prices at random.
    row = jnp.stack([payoffs[..., 0].mean(axis=2), payoffs[..., 1].mean(axis=1)], axis=1) / (1 - _DISCOUNT)
    row = jnp.pad(row, ((0, 0), (0, 0), (0, _ROW - _PRICES)), constant_values=np.finfo(np.float32).min)
    state = (states * jax.vmap(noise.uniform)(keys)).astype(jnp.int32)
    first = _Learning(row.repeat(states, axis=0), row, state, jnp.zeros(n, jnp.int32))
    last, end = jax.lax.while_loop(is_any_learning, one_block, (first, jnp.zeros((), jnp.int32)))

    choices = _best(last.values).reshape(n, _PRICES, _PRICES, 2)
    strategies = Strategy(grids, grids[:, ::-1], jnp.stack([choices[..., 0], choices[..., 1].mT], axis=1))
    prices = jnp.take_along_axis(grids, jnp.stack(jnp.divmod(last.state, _PRICES), axis=1)[..., None], axis=2)
    periods = last.changed + _STEADY_PERIODS
    return Sessions(strategies, prices, jnp.minimum(periods, end), periods < end)


def _explorations(key: jax.Array, periods: jax.Array) -> jax.Array:
    """int (periods, 2): the price that each seller tries at random, or -1 where it takes its best."""
    block_key = jax.random.fold_in(key, periods[0])
    whether, which = noise.uniform(block_key, 4 * len(periods)).reshape(2, -1, 2)
    return jnp.where(whether < jnp.exp(-_EXPLORATION_DECAY * periods)[:, None], (_PRICES * which).astype(jnp.int32), -1)


def _best(values: jax.Array) -> jax.Array:
    """`argmax` along the last axis, which XLA does not vectorise on a CPU."""
    return jnp.where(values == values.max(axis=-1, keepdims=True), np.arange(_ROW, dtype=np.int32), _ROW).min(axis=-1)
