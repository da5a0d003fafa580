"""Makes calls that step an environment many times, for timing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from phantom_market import MarketEnv, make_market, sample_markets

ENVS, STEPS = 1024, 200


def stepper(step: Callable[[Any, jax.Array], Any], state: Any) -> Callable[[], Any]:
    """A call that takes `STEPS` steps. Actions depend on the observation, so that nothing is optimised away."""

    def one_step(state: Any, _: None) -> tuple[Any, Any]:
        following = step(state, 0.05 * jnp.sin(100 * state.obs[..., :10]))
        return following, (following.reward, following.metrics)

    run = jax.jit(lambda state: jax.lax.scan(one_step, state, length=STEPS))
    return lambda: jax.block_until_ready(run(state))


def market_stepper(**fields: Any) -> Callable[[], Any]:
    """All environments have the market with these `fields`."""
    env, keys = MarketEnv(make_market(**fields)), jax.random.split(jax.random.PRNGKey(0), ENVS)
    return stepper(jax.vmap(env.step), jax.jit(jax.vmap(env.reset))(keys))


def population_stepper(**population: Any) -> Callable[[], Any]:
    """Each environment has a market of its own."""
    markets, keys = sample_markets(ENVS, **population), jax.random.split(jax.random.PRNGKey(0), ENVS)
    env = MarketEnv(markets.take(0))
    return stepper(jax.vmap(env.step), jax.jit(jax.vmap(env.reset))(keys, markets))
