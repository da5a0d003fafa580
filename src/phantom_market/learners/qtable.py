"""Tabular Q-learning on binned features, with one table shared by all products."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.learners import action_values as q
from phantom_market.learners.job import AXIS, Job
from phantom_market.learners.replay import transition
from phantom_market.learners.rounds import Carry, restored, run_rounds
from phantom_market.learners.trained import Spec
from phantom_market.market.layout import TABLE_FEATURES
from phantom_market.population_env import PopulationEnv


def train(job: Job, env: PopulationEnv | None = None) -> None:
    config, spec = job.config, Spec.of(job.config)
    env = env or PopulationEnv(config.settings, job.population, config.reward, config.discounting, per_product=True)

    def one_round(carry: Carry, key: jax.Array, progress: jax.Array) -> tuple[Carry, dict[str, jax.Array]]:
        epsilon, rate, table = q.epsilon_at(config, progress), q.rate_at(config, progress), carry.params["q"]
        action = q.explore(spec, table, carry.env_state.obs, epsilon, key)
        after = env.step(carry.env_state, action)
        step = transition(carry.env_state, action, after, env.action_size)

        cells, next_values = q.table_cells(spec, step.obs), q.level_values(spec, table, step.next_obs)
        next_value = q.value_of(next_values, q.best_level(spec, next_values, step.next_obs))
        errors = q.td_targets(step.reward, step.terminated, next_value, config.discounting) - table[cells, action]
        # Many products can land in one cell at once. Their mean error moves it, where their sum would overshoot.
        tally = jnp.zeros((*table.shape, 2)).at[cells, action].add(jnp.stack([errors, jnp.ones_like(errors)], axis=-1))
        tally = jax.lax.psum(tally, AXIS)
        table += rate * tally[..., 0] / jnp.maximum(tally[..., 1], 1.0)
        diagnostics = {"value_loss": 0.5 * errors**2, "mean_q": next_value, "epsilon": epsilon, "learning_rate": rate}
        return carry._replace(params={"q": table}, env_state=after), jax.tree.map(jnp.mean, diagnostics)

    table = np.zeros((config.bins ** len(TABLE_FEATURES), config.settings.action_levels), np.float32)
    run_rounds(job, Carry(*restored(job, {"q": table}, {}), (), job.start_environments(env)), one_round)
