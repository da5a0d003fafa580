"""Makes one offline or online update of FMQ (flow map Q-guidance), and builds the state it updates."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpy.typing import NDArray

from phantom_market.lab.datasets import Dataset
from phantom_market.lab.learners.fmq import flow, guidance, model
from phantom_market.lab.learners.optimiser import adam_state, adam_step
from phantom_market.lab.learners.replay import Replay, Transition, take
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config

# `params` holds actor, critics and scales, which is what acting needs. `state` holds the rest.
Tree = dict[str, Any]
_SCALE_ROWS = 50_000


def data_scales(dataset: Dataset) -> dict[str, NDArray]:
    """The constants that standardise states and bring rewards to order 1, fixed from the offline data."""
    rows = np.random.default_rng(0).permutation(len(dataset))[: _SCALE_ROWS * 10 // max(10, dataset.n_products)]
    obs = dataset.observations[np.sort(rows)]
    products, shop = dataset.layout.split(obs)
    parts = {"product": products.reshape(-1, products.shape[-1]), "shop": shop}
    scales = {"reward": np.sqrt(np.mean(np.square(dataset.rewards, dtype=float))) or 1.0}
    for name, values in parts.items():
        scales |= {
            f"{name}_mean": values.mean(axis=0, dtype=float),
            f"{name}_std": np.sqrt(values.var(axis=0, dtype=float) + 1e-3),
        }
    return {name: np.asarray(value, np.float32) for name, value in scales.items()}


def logged_rows(config: Config, dataset: Dataset) -> Transition:
    """The dataset as replay rows, with a reward for each product where both it and the critics have one."""
    reward = dataset.rewards[:, None]
    if dataset.product_rewards is not None and config.network != "mlp":
        reward = dataset.product_rewards * np.float32(dataset.n_products)
    columns: Any = dataset.observations, dataset.actions, reward, dataset.next_observations, dataset.terminated
    return Transition(*columns)


def fresh_params(config: Config, dataset: Dataset, seed: int) -> Tree:
    return model.init_weights(PolicySpec.of(config), jax.random.PRNGKey(seed)) | {"scales": data_scales(dataset)}


def fresh_state(params: Tree) -> Tree:
    counters = {name: np.zeros((), np.int32) for name in ("k", "skipped_updates", "bad_actions")}
    adam = {name: adam_state(params[name]) for name in ("actor", "critics")}
    return {"targets": params["critics"], "anchor": params["actor"], "adam": adam, **counters}


def freeze_anchor(params: Tree, state: Tree) -> Tree:
    return state | {"anchor": jax.tree.map(jnp.copy, params["actor"])}


def mixed_batch(logged: Transition, online: Replay | None, key: jax.Array, size: int) -> Transition:
    """Samples uniformly from the logged and the online rows together. Logged rows are never evicted."""
    n_logged = len(logged.obs)
    index = jax.random.randint(key, (size,), 0, n_logged + (0 if online is None else online.filled))
    batch = take(logged, index)
    if online is None:
        return batch
    is_logged = index < n_logged
    return jax.tree.map(
        lambda old, new: jnp.where(is_logged.reshape(-1, *[1] * (old.ndim - 1)), old, new),
        batch,
        take(online.rows, index - n_logged),
    )


def trust_region(config: Config) -> guidance.TrustRegion:
    eta = config.sigma_sq / (2 * config.fmq_alpha) if config.eta_override is None else config.eta_override
    beta = config.eta_beta if config.adaptive_eta else 0.0
    return guidance.TrustRegion(eta, beta, config.normalize_grad, config.grad_at_online, config.action_clip)


def explore(config: Config, params: Tree, obs: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """One-step actions (rows, P) from fresh noise, and how many were not finite and became zero."""
    u = model.field(PolicySpec.of(config), params["actor"], model.standardise(params["scales"], obs))
    action = flow.finish(u, jax.random.normal(key, (len(obs), config.n_products)), 0.0, config.action_clip)
    is_finite = jnp.isfinite(action).all(axis=-1, keepdims=True)
    return jnp.where(is_finite, action, 0.0), jnp.sum(~is_finite)


def update(
    config: Config,
    params: Tree,
    state: Tree,
    batch: Transition,
    key: jax.Array,
    is_online: bool,
    axis: str | None = None,
) -> tuple[Tree, Tree, dict[str, jax.Array]]:
    """One critic step and one actor step. If anything is not finite, both are skipped and the figures are 0."""
    spec, (next_key, guided_key, diagonal_key, distil_key) = PolicySpec.of(config), jax.random.split(key, 4)
    states, next_states = (model.standardise(params["scales"], obs) for obs in (batch.obs, batch.next_obs))

    def parts(critics: Tree, states: jax.Array, action: jax.Array) -> jax.Array:
        values = model.value_parts(spec, critics, states, action)
        return values if batch.reward.shape[-1] > 1 else values.mean(axis=-1, keepdims=True)

    def critic_loss(critics: Tree) -> tuple[jax.Array, jax.Array]:
        next_values = parts(state["targets"], next_states, explore(config, params, batch.next_obs, next_key)[0])
        reward = batch.reward / params["scales"]["reward"]
        values = parts(critics, states, batch.action)
        targets = guidance.twin_targets(reward, batch.terminated, next_values, config.discounting)
        return jnp.mean((values - targets) ** 2), values.mean()

    def actor_loss(actor: Tree) -> tuple[jax.Array, jax.Array]:
        u, loss, radius = model.field(spec, actor, states), jnp.zeros(()), jnp.zeros(())
        diagonal, distil, schedule = 1.0, 1.0, (config.warmup_steps, config.anneal_end_step)
        if is_online:
            anchor, critics = (
                model.field(spec, state["anchor"], states),
                model.critics_at(spec, params["critics"], states),
            )
            loss, radius = guidance.trust_region_loss(
                u, anchor, critics, batch.action, guided_key, trust_region(config)
            )
            diagonal, distil = config.diag_weight, config.esd_weight
            schedule = config.esd_warmup_steps, config.esd_anneal_end_step
        if diagonal:
            loss += diagonal * flow.diagonal_loss(u, batch.action, diagonal_key)
        if distil:
            loss += distil * flow.distillation_loss(
                u, batch.action, distil_key, config.distillation_type, state["k"], *schedule
            )
        return loss, radius

    (value_loss, mean_q), critic_gradients = jax.value_and_grad(critic_loss, has_aux=True)(params["critics"])
    (policy_loss, radius), actor_gradients = jax.value_and_grad(actor_loss, has_aux=True)(params["actor"])
    figures = {"policy_loss": policy_loss, "value_loss": value_loss, "mean_q": mean_q, "mean_eta": radius}
    gradients = {"actor": actor_gradients, "critics": critic_gradients}
    if axis:
        figures, gradients = jax.lax.pmean((figures, gradients), axis)

    moved, adam = dict(params), {}
    for name, rate in (("actor", config.actor_lr), ("critics", config.critic_lr)):
        moved[name], adam[name] = adam_step(
            params[name], state["adam"][name], gradients[name], rate, config.max_grad_norm
        )
    advanced = state | {
        "adam": adam,
        "targets": optax.incremental_update(moved["critics"], state["targets"], config.tau),
    }
    is_good = jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves((figures, gradients))])).all()
    params, state, figures = optax.tree_utils.tree_where(
        is_good, (moved, advanced, figures), (params, state, jax.tree.map(jnp.zeros_like, figures))
    )
    return params, state | {"k": state["k"] + 1, "skipped_updates": state["skipped_updates"] + ~is_good}, figures
