"""Trains with the PPO of rejax, which is wholly in JAX, for the comparison in `race.py`.

It steps our batched environment, which is quicker than rejax's own way of resetting every shop in every step.
"""

from __future__ import annotations

from typing import Any

from phantom_market.market.envs.batched import PopulationEnv  # isort: skip  (It must come before Brax.)

import distrax
import jax
import jax.numpy as jnp
import optax
import rejax
from flax import linen as nn
from flax import struct
from gymnax.environments.spaces import Box
from rejax.algos.mixins import update_rms

from benchmarks.lab.race import Clock, training_markets
from phantom_market.lab.learners.networks import ShopValue, product_module
from phantom_market.lab.learners.ppo.actor import normalise
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.lab.options.config import Config
from phantom_market.lab.policies.base import Policy, View
from phantom_market.shop.settings import Settings

_FIRST_LOG_SPREAD = -0.75


class Actor(nn.Module):
    """Our network, with the methods that rejax calls. Its actions are unbounded until a tanh in `BatchedPPO`."""

    spec: PolicySpec

    @nn.compact
    def distribution(self, obs: jax.Array) -> Any:
        module = product_module(self.spec, self.spec.hidden, 2, pool=True)
        outputs = module(*self.spec.layout.split(obs))
        return distrax.MultivariateNormalDiag(outputs[..., 0], jnp.exp(outputs[..., 1] + _FIRST_LOG_SPREAD))

    def __call__(self, obs: jax.Array, key: jax.Array) -> Any:
        return self.action_log_prob(obs, key)

    def action_log_prob(self, obs: jax.Array, key: jax.Array) -> Any:
        return self.distribution(obs).sample_and_log_prob(seed=key)

    def log_prob_entropy(self, obs: jax.Array, action: jax.Array) -> Any:
        distribution = self.distribution(obs)
        return distribution.log_prob(action), distribution.entropy()


class Critic(nn.Module):
    spec: PolicySpec

    @nn.compact
    def __call__(self, obs: jax.Array) -> jax.Array:
        module = ShopValue(self.spec.value_hidden, getattr(nn, self.spec.activation), self.spec.layout)
        return module(*self.spec.layout.split(obs))[..., 0]


class Shops:
    """`PopulationEnv`, with the spaces that rejax asks for."""

    def __init__(self, config: Config) -> None:
        self.batched = PopulationEnv(config.settings, training_markets(config), config.reward, config.discounting)
        self.spec, self.least_variance = PolicySpec.of(config), config.normalize_observations_std_eps

    def action_space(self, _: Any) -> Any:
        return Box(-jnp.inf, jnp.inf, (self.batched.action_size,))

    def observation_space(self, _: Any) -> Any:
        return Box(-jnp.inf, jnp.inf, (self.batched.observation_size,))


class BatchedPPO(rejax.PPO):
    def vmap_reset(self, keys: jax.Array, _: Any) -> Any:
        state = self.env.batched.reset(keys)
        return state.obs, state

    def vmap_step(self, keys: jax.Array, state: Any, action: jax.Array, _: Any) -> Any:
        state = self.env.batched.step(state, jnp.tanh(action))
        return state.obs, state, state.reward, state.done > 0, {}

    def update_and_normalize_obs(self, moments: Any, obs: jax.Array) -> Any:
        """As our trainer does it, with the same statistics for every product."""
        moments = update_rms(moments, obs)
        return moments, normalise(self.env.spec, moments.mean, jnp.sqrt(moments.var + self.env.least_variance), obs)


class Acting(Policy):
    weights: Any
    mean: jax.Array
    std: jax.Array
    spec: PolicySpec = struct.field(pytree_node=False)

    def act(self, settings: Settings, memory: Any, view: View, key: jax.Array) -> tuple[jax.Array, Any]:
        obs = normalise(self.spec, self.mean, self.std, view.obs)
        distribution: Any = Actor(self.spec).apply(self.weights, obs[None], method="distribution")
        return jnp.tanh(distribution.loc[0]), memory


def race(clock: Clock, config: Config) -> None:
    shops = Shops(config)
    rounds = config.steps // (config.num_envs * config.unroll_length)
    updates = rounds * config.num_minibatches * config.num_updates_per_batch
    ppo = BatchedPPO(
        env=shops,
        env_params=None,
        eval_callback=None,
        actor=Actor(shops.spec),
        critic=Critic(shops.spec),
        num_envs=config.num_envs,
        num_steps=config.unroll_length,
        num_minibatches=config.num_minibatches,
        num_epochs=config.num_updates_per_batch,
        learning_rate=optax.linear_schedule(config.learning_rate, 0.0, updates),
        gamma=config.discounting,
        gae_lambda=config.gae_lambda,
        clip_eps=config.clipping_epsilon,
        ent_coef=config.entropy_cost,
        max_grad_norm=config.max_grad_norm,
        normalize_observations=config.normalize_observations,
    )
    state, iteration = jax.jit(ppo.init_state)(jax.random.PRNGKey(config.seed)), jax.jit(ppo.train_iteration)
    for _ in range(rounds):
        state = jax.block_until_ready(iteration(state))
        moments = state.obs_rms_state
        clock.lap(Acting(state.actor_ts.params, moments.mean, (moments.var + shops.least_variance) ** 0.5, shops.spec))
