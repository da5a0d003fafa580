"""Gives Brax's PPO a categorical distribution over price levels, with illegal levels masked out."""

from __future__ import annotations

from phantom_market.market.envs import shim  # noqa: F401  # isort: skip  (It must come before Brax.)

import jax
import jax.numpy as jnp
from brax.training import distribution


class Levels:
    """Independent choices of a level, from logits (..., choices, levels) in which illegal ones are `ILLEGAL`."""

    def __init__(self, logits: jax.Array) -> None:
        self.log_chances = jax.nn.log_softmax(logits)
        self.chances = jnp.exp(self.log_chances)
        # Brax logs these two of every distribution.
        self.loc, self.scale = self.chances, self.chances

    def sample(self, seed: jax.Array) -> jax.Array:
        # One uniform number for each choice, where the Gumbel trick would need one for each level.
        cumulative = jnp.cumsum(self.chances, axis=-1)
        draw = jax.random.uniform(seed, (*self.chances.shape[:-1], 1)) * cumulative[..., -1:]
        return jnp.argmax((cumulative > draw) & (self.chances > 0), axis=-1)

    def mode(self) -> jax.Array:
        return self.log_chances.argmax(axis=-1)

    def log_prob(self, level: jax.Array) -> jax.Array:
        chosen = level[..., None] == jnp.arange(self.chances.shape[-1])
        return jnp.where(chosen, self.log_chances, 0.0).sum(axis=-1)

    def entropy(self) -> jax.Array:
        return -jnp.sum(self.chances * self.log_chances, axis=-1)

    def kl_divergence(self, old: Levels) -> jax.Array:
        """KL(old || self), summed over the choices."""
        return jnp.sum(old.chances * (old.log_chances - self.log_chances), axis=(-2, -1))


class LevelsDistribution(distribution.ParametricDistribution):
    def __init__(self, choices: int, levels: int) -> None:
        super().__init__(choices * levels, distribution.IdentityPostprocessor(), event_ndims=1, reparametrizable=False)
        self._levels = levels

    def create_dist(self, parameters: jax.Array) -> Levels:
        return Levels(parameters.reshape(*parameters.shape[:-1], -1, self._levels))

    def entropy(self, parameters: jax.Array, seed: jax.Array) -> jax.Array:
        return self.create_dist(parameters).entropy().sum(axis=-1)
