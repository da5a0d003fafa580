"""Timing an environment's step, by public names alone, so that it runs on any release."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.harness import best_times
from phantom_market import MarketEnv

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
