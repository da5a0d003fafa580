"""The policy of PPO and A2C. Training and `load_policy` both act through these functions."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.learners.networks import Network, action_network
from phantom_market.learners.trained import PolicySpec
from phantom_market.shop.actions import action_mask

# Its exponential is exactly 0 in float32, and unlike -inf it gives no NaN when multiplied by 0.
ILLEGAL = -1e9
# Starts exploration at a spread of about 0.47 before the tanh.
_SPREAD_OFFSET = -0.5


def policy_network(spec: PolicySpec) -> Network:
    return action_network(spec, spec.settings.action_levels if spec.settings.is_discrete else 2)


def pooled_statistics(spec: PolicySpec, mean: jax.Array, std: jax.Array, size: int) -> tuple[jax.Array, jax.Array]:
    """Running statistics (size,) with all products' pooled, laid out for observations of `size`."""
    n_products = spec.products_in((size,))
    (product_mean, shop_mean), (product_std, shop_std) = spec.layout.split(mean), spec.layout.split(std)
    pooled_std = jnp.sqrt(jnp.mean(product_std**2, axis=0) + product_mean.var(axis=0))
    return (
        jnp.concatenate([jnp.tile(product_mean.mean(axis=0), n_products), shop_mean]),
        jnp.concatenate([jnp.tile(pooled_std, n_products), shop_std]),
    )


def normalise(spec: PolicySpec, mean: jax.Array, std: jax.Array, obs: jax.Array) -> jax.Array:
    if not spec.normalize_observations:
        return obs
    if spec.network != "mlp":
        mean, std = pooled_statistics(spec, mean, std, obs.shape[-1])
    if spec.layout.product_features[0] == "importance":  # A weight, which must stay 0 for an unvisited product.
        index, width = np.arange(obs.shape[-1]), len(spec.layout.product_features)
        is_weight = (index % width == 0) & (index < obs.shape[-1] - len(spec.layout.shop_features))
        return jnp.where(is_weight, obs, (obs - mean) / std)
    return (obs - mean) / std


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
