"""Trains a double deep Q-network (double DQN).

Each product chooses a price level, and learns from its own part of the objective.
"""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import optax

from phantom_market.lab.learners.context import AXIS, Carry, TrainingContext
from phantom_market.lab.learners.networks import action_network
from phantom_market.lab.learners.optimiser import adam_state, adam_step
from phantom_market.lab.learners.q_learning import action_values as q
from phantom_market.lab.learners.replay import Replay, Transition, td_targets, transition
from phantom_market.lab.learners.spec import PolicySpec
from phantom_market.market.envs.batched import PopulationEnv


def td_loss(
    weights: Any, target: Any, batch: Transition, spec: PolicySpec, discounting: float
) -> tuple[jax.Array, jax.Array]:
    """The Huber loss, and the mean value. The live network picks the next level, and the target values it."""
    next_level = q.best_level(spec, q.level_values(spec, weights, batch.next_obs), batch.next_obs)
    next_value = q.value_of(q.level_values(spec, target, batch.next_obs), next_level)
    values = q.value_of(q.level_values(spec, weights, batch.obs), batch.action)
    targets = td_targets(batch.reward, batch.terminated, next_value, discounting)
    return optax.huber_loss(values, targets, delta=5.0).mean(), values.mean()


def train(context: TrainingContext, env: PopulationEnv | None = None) -> None:
    config, spec, round_steps = context.config, context.spec, context.plan.round_steps
    env = env or context.environment()
    capacity = max(1, config.buffer_size // context.device_count)
    needed = max(1, min(capacity, config.learning_starts // context.device_count))
    rounds_between_copies = min(2**30, max(1, round(config.target_update / round_steps)))

    def collect(carry: Carry, key: jax.Array, epsilon: jax.Array) -> Carry:
        action = q.explore(spec, carry.params["q"], carry.env_state.obs, epsilon, key)
        after = env.step(carry.env_state, action)
        replay = carry.scratch.add(transition(carry.env_state, action, after, env.action_size))
        return carry._replace(scratch=replay, env_state=after)

    def one_round(carry: Carry, key: jax.Array, progress: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        config = context.as_data(carry)
        epsilon, rate = q.epsilon_at(config, progress), q.rate_at(config, progress)
        collect_key, update_key = jax.random.split(key)
        keys = jax.random.split(collect_key, round_steps // config.num_envs)
        carry = jax.lax.scan(lambda carry, key: (collect(carry, key, epsilon), None), carry, keys)[0]

        def update(learner: tuple[Any, Any], key: jax.Array) -> tuple[tuple[Any, Any], tuple[jax.Array, jax.Array]]:
            batch = carry.scratch.sample(key, config.batch_size // context.device_count)
            gradient_of = jax.value_and_grad(td_loss, has_aux=True)
            figures, gradients = gradient_of(learner[0], carry.state["target"], batch, spec, config.discounting)
            stepped = adam_step(*learner, jax.lax.pmean(gradients, AXIS), rate, config.max_grad_norm)
            return optax.tree_utils.tree_where(carry.scratch.filled >= needed, stepped, learner), figures

        keys = jax.random.split(update_key, round_steps // config.train_freq)
        (weights, adam), (loss, mean_q) = jax.lax.scan(update, (carry.params["q"], carry.state["adam"]), keys)
        age = (carry.state["target_age"] + 1) % rounds_between_copies
        target = optax.tree_utils.tree_where(age == 0, weights, carry.state["target"])
        carry = carry._replace(params={"q": weights}, state={"adam": adam, "target": target, "target_age": age})
        return carry, {"value_loss": loss, "mean_q": mean_q, "epsilon": epsilon, "learning_rate": rate}

    def empty_replay(env_state: Any) -> Replay:
        action = jnp.zeros((len(env_state.obs), env.action_size), jnp.int32)
        return Replay.empty(transition(env_state, action, env_state, env.action_size), capacity)

    network = action_network(spec, config.settings.action_levels)
    weights = (
        context.start.params["q"]
        if context.start
        else network.init(jax.random.PRNGKey(context.seed), jnp.zeros(env.observation_size))
    )
    state = {"adam": adam_state(weights), "target": weights, "target_age": jnp.zeros((), jnp.int32)}
    context.run_rounds(env, one_round, {"q": weights}, state, empty_replay)
