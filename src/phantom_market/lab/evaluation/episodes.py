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

from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.chunks import in_chunks
from phantom_market.shop.settings import Settings

# Keeps these episodes' keys apart from any key made for training.
_STREAM = 0x5C03E
# Each size of batch is a program to compile, so there are few. A CPU's batch fits in one core's cache, and an
# accelerator's holds a whole split.
_ON_A_CPU, _ELSEWHERE = 64, 512
# These bound a batch's memory.
_MOST_SESSIONS, _MOST_PRODUCTS = 2**21, 2**15
# A step of this many sessions costs about as much as one of a product.
_SESSIONS_LIKE_A_PRODUCT = 30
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
    """How many of `episodes` are played at once. An episode's result does not depend on it.

    A few long episodes are not padded to the usual size, since that would cost more than a program of their own.
    """
    usual = _ON_A_CPU if jax.default_backend() == "cpu" else _ELSEWHERE
    size = max(1, min(usual, _MOST_SESSIONS // settings.n_sessions, _MOST_PRODUCTS // (n_products * settings.sellers)))
    work = (settings.history + settings.episode_length) * (n_products + settings.n_sessions / _SESSIONS_LIKE_A_PRODUCT)
    return episodes if (size - episodes) * work > _WORK_OF_COMPILING else size


def episode_rows(markets: MarketSet, rows: NDArray, episodes: NDArray) -> tuple[Any, ...]:
    """The market, its oracle at rest, its index and the episode's number, for each of these `rows` of `markets`."""
    market, oracle = jax.tree.map(lambda column: column[rows], (markets.markets, markets.oracle))
    return market, oracle, markets.indices[rows].astype(np.int32), episodes.astype(np.int32)


def over_episodes(
    compute: Callable[..., Any], settings: Settings, markets: MarketSet, episodes: int, doing: str
) -> Any:
    """`compute(*episode_rows)` for every episode in every market, with each figure as (markets, episodes)."""
    n = len(markets) * episodes
    results = in_chunks(
        lambda numbers: compute(*episode_rows(markets, *np.divmod(numbers, episodes))),
        n,
        batch_size(settings, markets.markets.n_products, n),
        doing,
    )
    return jax.tree.map(lambda values: values.reshape(len(markets), episodes).astype(float), results)
