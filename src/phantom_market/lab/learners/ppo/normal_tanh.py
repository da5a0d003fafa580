"""Rewrites Brax's distribution of continuous actions, a normal squashed by tanh, to be fast on a CPU.

It uses only functions that XLA, the compiler behind JAX, can vectorise there.
"""

from __future__ import annotations

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
from brax.training import distribution

from phantom_market.market import noise


def _softplus(x: jax.Array) -> jax.Array:
    return 0.5 * (x + jnp.abs(x)) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


class _Normal(distribution._NormalDistribution):
    def sample(self, seed: jax.Array) -> jax.Array:
        return self.loc + self.scale * noise.normal(seed, self.loc.size).reshape(self.loc.shape)


class NormalTanh(distribution.NormalTanhDistribution):
    def create_dist(self, parameters: jax.Array) -> _Normal:
        loc, spread = jnp.split(parameters, 2, axis=-1)
        return _Normal(loc, _softplus(spread) + self._min_std)

    def log_prob(self, parameters: jax.Array, actions: jax.Array) -> jax.Array:
        """Returns the log probability without the tanh's Jacobian, which cancels in PPO's ratio."""
        return self.create_dist(parameters).log_prob(actions).sum(axis=-1)

    def entropy(self, parameters: jax.Array, seed: jax.Array) -> jax.Array:
        """Returns the normal's entropy plus the tanh's log Jacobian, estimated from one draw."""
        normal = self.create_dist(parameters)
        drawn = normal.sample(seed)
        return (normal.entropy() + 2 * (jnp.log(2.0) - drawn - _softplus(-2 * drawn))).sum(axis=-1)
