"""Builds the actor and the two critics of FMQ (flow map Q-guidance), and chooses actions with them."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from phantom_market.lab.learners.fmq import guidance
from phantom_market.lab.learners.fmq.flow import Velocity, finish
from phantom_market.lab.learners.networks import apply_module, product_module
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.market.runtime.programs import GradientFreeJit


def _module(spec: PolicySpec, is_critic: bool) -> nn.Module:
    outputs = spec.n_products if spec.network == "mlp" and not is_critic else 1
    return product_module(spec, spec.value_hidden if is_critic else spec.hidden, outputs, layer_norm=is_critic)


def _inputs(spec: PolicySpec, state: jax.Array, action: jax.Array, *times: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A shared network gives each product its own coordinate of the action. `mlp` takes the shop as one product."""
    products, shop = spec.layout.split(jnp.broadcast_to(state, (*action.shape[:-1], state.shape[-1])))
    products = jnp.concatenate([products, action[..., None]], axis=-1)
    if spec.network == "mlp":
        products = products.reshape(*action.shape[:-1], 1, -1)
    return products, jnp.concatenate([shop, *times], axis=-1)


@functools.partial(GradientFreeJit, static_argnums=0)
def init_weights(spec: PolicySpec, key: jax.Array) -> dict[str, Any]:
    state, action, time = (
        jnp.zeros((1, spec.layout.size(spec.n_products))),
        jnp.zeros((1, spec.n_products)),
        jnp.zeros((1, 1)),
    )
    actor_key, *critic_keys = jax.random.split(key, 3)
    return {
        "actor": _module(spec, False).init(actor_key, *_inputs(spec, state, action, time, time)),
        "critics": {
            name: _module(spec, True).init(key, *_inputs(spec, state, action))
            for name, key in zip(("first", "second"), critic_keys, strict=True)
        },
    }


def standardise(scales: Any, obs: jax.Array) -> jax.Array:
    """Standardises observations by the offline data's means and deviations, which all products share."""
    n_products = (obs.shape[-1] - len(scales["shop_mean"])) // len(scales["product_mean"])
    mean, std = (
        jnp.concatenate([jnp.tile(scales[f"product_{name}"], n_products), scales[f"shop_{name}"]])
        for name in ("mean", "std")
    )
    return (obs - mean) / std


def field(spec: PolicySpec, weights: Any, state: jax.Array) -> Velocity:
    def u(action: jax.Array, r: jax.Array, t: jax.Array) -> jax.Array:
        inputs = _inputs(spec, state, action, r, t)
        return apply_module(spec, _module(spec, False), weights, *inputs).reshape(action.shape)

    return u


def value_parts(spec: PolicySpec, critics: Any, state: jax.Array, action: jax.Array) -> jax.Array:
    """(2, rows, parts): each critic's value is the mean of one part for each product, or of one for `mlp`."""
    inputs = _inputs(spec, state, action)
    return jnp.stack(
        [apply_module(spec, _module(spec, True), critics[name], *inputs)[..., 0] for name in ("first", "second")]
    )


def critics_at(spec: PolicySpec, critics: Any, state: jax.Array) -> guidance.Critics:
    return lambda action: value_parts(spec, critics, state, action).mean(axis=-1)


def act(spec: PolicySpec, params: Any, obs: jax.Array, key: jax.Array | None = None) -> jax.Array:
    """Chooses actions as `spec.selector` says.

    Without a key, the noise is seeded by the observation, so it is reproducible but still varies from step to step.
    """
    rows = obs.reshape(-1, obs.shape[-1])
    if key is None:
        digests = jax.lax.bitcast_convert_type(rows, jnp.uint32).sum(axis=-1, dtype=jnp.uint32)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.PRNGKey(0), digests)
    else:
        keys = jax.random.split(key, len(rows))
    actions = jax.vmap(functools.partial(_select, spec, params))(standardise(params["scales"], rows), keys)
    return jnp.where(jnp.isfinite(actions).all(axis=-1, keepdims=True), actions, 0.0).reshape(*obs.shape[:-1], -1)


def _select(spec: PolicySpec, params: Any, state: jax.Array, key: jax.Array) -> jax.Array:
    u, critics = field(spec, params["actor"], state), critics_at(spec, params["critics"], state)
    start_key, branch_key = jax.random.split(key)
    starts = {"one_step": 1, "best_of_n": spec.n_candidates, "beam": spec.beam_width}[spec.selector]
    noises = jax.random.normal(start_key, (starts, spec.products_in(state.shape)))
    if spec.selector == "one_step":
        return finish(u, noises, 0.0, spec.action_clip)[0]
    if spec.selector == "best_of_n":
        return guidance.best_of(u, critics, noises, spec.action_clip)
    branch_noises = jax.random.normal(branch_key, (spec.beam_rounds, starts, spec.beam_branches, noises.shape[-1]))
    return guidance.beam_search(u, critics, noises, branch_noises, spec.beam_snr, spec.beam_eta, spec.action_clip)
