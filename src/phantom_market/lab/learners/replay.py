"""Provides the replay buffer, which keeps the most recent transitions in a ring on the device."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp


class Transition(NamedTuple):
    """A batch of transitions. `reward` is (rows, parts), with either one part or one for each product.

    `next_obs` is from before any reset, and `terminated` is false at a time limit, which bootstraps.
    """

    obs: jax.Array
    action: jax.Array
    reward: jax.Array
    next_obs: jax.Array
    terminated: jax.Array


class Replay(NamedTuple):
    rows: Transition
    position: jax.Array
    filled: jax.Array

    @classmethod
    def empty(cls, like: Transition, capacity: int) -> Replay:
        rows = jax.tree.map(lambda column: jnp.zeros((capacity, *column.shape[1:]), column.dtype), like)
        return cls(rows, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    def add(self, new: Transition) -> Replay:
        """When the ring is full, the oldest rows make way."""
        capacity = len(self.rows.obs)
        new = jax.tree.map(lambda column: column[-capacity:], new)
        places = (self.position + jnp.arange(len(new.obs))) % capacity
        rows = jax.tree.map(lambda column, values: column.at[places].set(values, unique_indices=True), self.rows, new)
        return Replay(
            rows, (self.position + len(new.obs)) % capacity, jnp.minimum(self.filled + len(new.obs), capacity)
        )

    def sample(self, key: jax.Array, size: int) -> Transition:
        return take(self.rows, jax.random.randint(key, (size,), 0, self.filled))


def take(rows: Transition, index: jax.Array) -> Transition:
    return jax.tree.map(lambda column: column.at[index].get(mode="clip"), rows)


def transition(before: Any, action: jax.Array, after: Any, parts: int) -> Transition:
    """From two states of a `PopulationEnv` with `per_product`. Each of several parts is on the scale of their mean."""
    reward = after.info["product_reward"] * parts if parts > 1 else after.reward[:, None]
    terminated = (after.done > 0) & (after.info["truncation"] == 0)
    return Transition(before.obs, action, reward, after.info["final_obs"], terminated)


def td_targets(reward: jax.Array, terminated: jax.Array, next_value: jax.Array, discounting: float) -> jax.Array:
    """reward and next_value: (rows, parts). terminated: bool (rows,)."""
    return jax.lax.stop_gradient(reward + discounting * jnp.where(terminated[:, None], 0.0, next_value))
