"""Gives each episode of an evaluation its random numbers, and plays the episodes in batches.

Every policy and the oracle get the same random numbers, so their results can be compared in pairs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from phantom_market.market.populations.solved import CHUNK, MarketSet, in_chunks
from phantom_market.shop.settings import Settings

# Keeps these episodes' keys apart from any key made for training.
_STREAM = 0x5C03E
# In products times steps: about as many as are played while the evaluator compiles.
_WORK_OF_COMPILING = 5e6


def episode_keys(seed: Any, market: Any, episode: Any, stream: int = _STREAM) -> jax.Array:
    """The keys of an episode's start and of its steps."""
    key = jax.random.PRNGKey(stream)
    return jax.random.split(functools.reduce(jax.random.fold_in, (seed, market, episode), key))


def market_key(steps_key: jax.Array, clock: Any) -> jax.Array:
    """The key of the market's own draws in one step. The other half of that step's key is the policy's."""
    return jax.random.split(jax.random.fold_in(steps_key, clock))[1]


def batch_size(settings: Settings, n_products: int, episodes: int) -> int:
    """One size lets most evaluations share a program. For a few long episodes, padding would cost more."""
    size = max(1, min(CHUNK, 2**21 // settings.n_sessions, 2**15 // n_products))
    work = (settings.history + settings.episode_length) * (n_products + settings.n_sessions / 30)
    return episodes if (size - episodes) * work > _WORK_OF_COMPILING else size


def episode_rows(markets: MarketSet, rows: NDArray, episodes: NDArray) -> tuple[Any, ...]:
    """The market, its oracle at rest, its index and the episode's number, for each of these `rows` of `markets`."""
    market, oracle = jax.tree.map(lambda column: column[rows], (markets.markets, markets.oracle))
    return market, oracle, markets.indices[rows].astype(np.int32), episodes.astype(np.int32)


def over_episodes(compute: Callable[..., Any], settings: Settings, markets: MarketSet, episodes: int) -> Any:
    """`compute(*episode_rows)` for every episode in every market, with each figure as (markets, episodes)."""
    n = len(markets) * episodes
    results = in_chunks(
        lambda numbers: compute(*episode_rows(markets, *np.divmod(numbers, episodes))),
        n,
        batch_size(settings, markets.markets.n_products, n),
        "Playing episodes",
    )
    return jax.tree.map(lambda values: values.reshape(len(markets), episodes).astype(float), results)
