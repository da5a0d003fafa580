"""Times an environment's step. It uses only public names, so that it runs on any release."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.harness import best_times
from phantom_market import MarketEnv, sample_markets

ENVS, STEPS = 1024, 200


def stepper(step: Callable[[Any, jax.Array], Any], state: Any) -> Callable[[], Any]:
    """A call that takes `STEPS` steps. Actions depend on the observation, so that nothing is optimised away."""

    def one_step(state: Any, _: None) -> tuple[Any, Any]:
        following = step(state, 0.05 * jnp.sin(100 * state.obs[:, :10]))
        return following, (following.reward, following.metrics)

    run = jax.jit(lambda state: jax.lax.scan(one_step, state, length=STEPS))
    return lambda: jax.block_until_ready(run(state))


def classic_speed() -> float:
    """Steps a second."""
    env, keys = MarketEnv(), jax.random.split(jax.random.PRNGKey(0), ENVS)
    return ENVS * STEPS / best_times(stepper(jax.vmap(env.step), jax.jit(jax.vmap(env.reset))(keys)), repeats=15)[0]


def population_stepper(**population: Any) -> Callable[[], Any]:
    """Each environment has a market of its own."""
    markets, keys = sample_markets(ENVS, **population), jax.random.split(jax.random.PRNGKey(0), ENVS)
    env = MarketEnv(markets.take(0))
    return stepper(jax.vmap(env.step), jax.jit(jax.vmap(env.reset))(keys, markets))


def wide_speed() -> float:
    return ENVS * STEPS / best_times(population_stepper(population="wide"), repeats=10)[0]
