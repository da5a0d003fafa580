"""Computes the actions of a PPO or A2C policy, both in training and after `load_policy`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from phantom_market.lab.learners.networks import Network, action_network
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.shop.actions import action_mask
from phantom_market.shop.policies import shared_network

# Its exponential is exactly 0 in float32, and unlike -inf it gives no NaN when multiplied by 0.
ILLEGAL = -1e9
# Starts exploration at a spread of about 0.47 before the tanh.
_SPREAD_OFFSET = -0.5


def policy_network(spec: PolicySpec) -> Network:
    return action_network(spec, spec.settings.action_levels if spec.settings.is_discrete else 2)


def pooled_statistics(spec: PolicySpec, mean: jax.Array, std: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    return shared_network.pooled_statistics(spec.layout, mean, std, spec.products_in((size,)))


def normalise(spec: PolicySpec, mean: jax.Array, std: jax.Array, obs: jax.Array) -> jax.Array:
    if not spec.normalize_observations:
        return obs
    if spec.network != "mlp":
        mean, std = pooled_statistics(spec, mean, std, obs.shape[-1])
    return shared_network.normalised(spec.layout, mean, std, obs)


def distribution_parameters(
    spec: PolicySpec, mean: jax.Array, std: jax.Array, weights: Any, obs: jax.Array
) -> jax.Array:
    """Flat, as Brax wants them: all means and then all spreads, or each product's masked logits in turn."""
    outputs = policy_network(spec).apply(weights, normalise(spec, mean, std, obs))
    if spec.settings.is_discrete:
        # The mask comes from the raw observation: normalising would move the bounds.
        return jnp.where(action_mask(spec.settings, obs), outputs, ILLEGAL).reshape(*obs.shape[:-1], -1)
    offset = 0.0 if spec.network == "mlp" else _SPREAD_OFFSET
    return jnp.concatenate([outputs[..., 0], outputs[..., 1] + offset], axis=-1)


def act(spec: PolicySpec, params: Any, obs: jax.Array, key: jax.Array | None = None) -> jax.Array:
    """The most likely action."""
    statistics = params["normalizer"]
    parameters = distribution_parameters(spec, statistics["mean"], statistics["std"], params["policy"], obs)
    if spec.settings.is_discrete:
        return parameters.reshape(*obs.shape[:-1], -1, spec.settings.action_levels).argmax(axis=-1)
    return jnp.tanh(jnp.split(parameters, 2, axis=-1)[0])
