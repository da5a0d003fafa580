"""Trains by tabular Q-learning on binned features, with one table shared by all products."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.lab.learners.context import AXIS, Carry, TrainingContext
from phantom_market.lab.learners.q_learning import action_values as q
from phantom_market.lab.learners.q_learning.table import table_cells, table_shape
from phantom_market.lab.learners.replay import td_targets, transition
from phantom_market.market.envs.batched import PopulationEnv


def train(context: TrainingContext, env: PopulationEnv | None = None) -> None:
    config, spec = context.config, context.spec
    env = env or context.environment()

    def one_round(carry: Carry, key: jax.Array, progress: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        config = context.as_data(carry)
        epsilon, rate, table = q.epsilon_at(config, progress), q.rate_at(config, progress), carry.params["q"]
        action = q.explore(spec, table, carry.env_state.obs, epsilon, key)
        after = env.step(carry.env_state, action)
        step = transition(carry.env_state, action, after, env.action_size)

        cells, next_values = table_cells(spec, step.obs), q.level_values(spec, table, step.next_obs)
        next_value = q.value_of(next_values, q.best_level(spec, next_values, step.next_obs))
        errors = td_targets(step.reward, step.terminated, next_value, config.discounting) - table[cells, action]
        # Many products can land in one cell at once. Their mean error moves it, where their sum would overshoot.
        tally = jnp.zeros((*table.shape, 2)).at[cells, action].add(jnp.stack([errors, jnp.ones_like(errors)], axis=-1))
        tally = jax.lax.psum(tally, AXIS)
        table += rate * tally[..., 0] / jnp.maximum(tally[..., 1], 1.0)
        diagnostics = {"value_loss": 0.5 * errors**2, "mean_q": next_value, "epsilon": epsilon, "learning_rate": rate}
        return carry._replace(params={"q": table}, env_state=after), jax.tree.map(jnp.mean, diagnostics)

    table = np.zeros(table_shape(config), np.float32)
    context.run_rounds(env, one_round, {"q": table})
