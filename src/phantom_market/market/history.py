"""Simulates the price history with which an episode can open.

In those steps somebody else sets the prices, and the policy only observes the results.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market import noise

_DEEPEST_CUT, _MOST_STEPS_CUT = 0.25, 0.5


class OthersPrices(NamedTuple):
    """steps: int32 (), how many are left. cut_share: (), the chance that a price is cut. regular: (P,)."""

    steps: jax.Array
    cut_share: jax.Array
    regular: jax.Array


def begin_history(steps: Any, prices: jax.Array, key: jax.Array) -> OthersPrices:
    return OthersPrices(
        jnp.asarray(steps, jnp.int32), _MOST_STEPS_CUT * noise.uniform(noise.named_key(key, "history")), prices
    )


def training_steps(most: int, key: jax.Array) -> jax.Array:
    """Draws the length of a training episode's history, up to `most` steps. Half of the episodes have none."""
    whether, length = noise.uniform(noise.named_key(key, "history's length"), 2)
    return jnp.where(whether < 0.5, length * (most + 1), 0).astype(jnp.int32)


def others_prices(history: OthersPrices, key: jax.Array) -> jax.Array:
    whether, depth = noise.uniform(noise.named_key(key, "history"), 2 * len(history.regular)).reshape(2, -1)
    return history.regular * (1 - _DEEPEST_CUT * depth * (whether < history.cut_share))
