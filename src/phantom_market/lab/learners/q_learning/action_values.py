"""Holds what the deep Q-network (DQN) and the Q-table share.

It computes the value of each price level, chooses a level greedily or with exploration, and schedules the exploration
and learning rates.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from phantom_market.lab.learners.networks import action_network
from phantom_market.lab.learners.q_learning.table import table_cells
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.shop.actions import action_mask, best_legal


def level_values(spec: PolicySpec, weights: Any, obs: jax.Array) -> jax.Array:
    """(..., action_size, levels)."""
    if hasattr(spec, "bins"):
        return jnp.asarray(weights)[table_cells(spec, obs)]
    return action_network(spec, spec.settings.action_levels).apply(weights, obs)


def best_level(spec: PolicySpec, values: jax.Array, obs: jax.Array) -> jax.Array:
    return best_legal(spec.settings, values, obs)


def value_of(values: jax.Array, level: jax.Array) -> jax.Array:
    return jnp.where(level[..., None] == jnp.arange(values.shape[-1]), values, 0.0).sum(axis=-1)


def act(spec: PolicySpec, params: Any, obs: jax.Array, key: jax.Array | None = None) -> jax.Array:
    return best_level(spec, level_values(spec, params["q"], obs), obs)


def epsilon_at(config: Config, progress: jax.Array) -> jax.Array:
    """`progress` is the share of the run that is done."""
    left = (
        jnp.maximum(1 - progress / config.exploration_fraction, 0.0) if config.exploration_fraction else 0.0 * progress
    )
    return config.epsilon_end + (config.epsilon_start - config.epsilon_end) * left


def rate_at(config: Config, progress: jax.Array) -> jax.Array:
    return config.learning_rate * (jnp.maximum(1 - progress, 0.0) if config.anneal_lr else jnp.ones_like(progress))


def explore(spec: PolicySpec, weights: Any, obs: jax.Array, epsilon: jax.Array, key: jax.Array) -> jax.Array:
    """The best level, or with chance `epsilon` a legal one at random, for each product separately."""
    best = best_level(spec, level_values(spec, weights, obs), obs)
    whether, which = jax.random.uniform(key, (2, *best.shape))
    legal_so_far = jnp.cumsum(action_mask(spec.settings, obs), axis=-1)
    random = jnp.argmax(legal_so_far > which[..., None] * legal_so_far[..., -1:], axis=-1)
    return jnp.where(whether < epsilon, random, best)
