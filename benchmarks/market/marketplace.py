"""What a step of a marketplace costs beside a lone seller's, and how fast the Q-learners learn."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import phantom_market as pm
from benchmarks.harness import Figure, best_times
from benchmarks.market.stepping import ENVS, STEPS, stepper
from phantom_market.lab.compete import q_learners
from phantom_market.market.runtime.compiling import prepare_jax

# A public replication in Numba plays about so many periods a second, on a whole laptop.
_NUMBA = 47e6


def _steppers(population: str, version: int, sellers: list[int]) -> Iterator[Callable[[], Any]]:
    """For a lone seller, and then for each number of `sellers`. All have the same number of shops in their batch."""
    markets, keys = pm.sample_markets(ENVS, population=population), jax.random.split(jax.random.PRNGKey(0), ENVS)
    settings: dict[str, Any] = {"observation_version": version, "margin_floor": -1}
    envs: dict[int, Any] = {1: pm.MarketEnv(markets.take(0), **settings)}
    envs |= {n: pm.MarketplaceEnv(markets.take(0), n, **settings) for n in sellers}
    for n, env in envs.items():
        first = np.s_[: ENVS // n]
        yield stepper(jax.vmap(env.step), jax.jit(jax.vmap(env.reset))(keys[first], markets.take(first)))


def figures() -> Iterator[Figure]:
    prepare_jax()
    for population, version, sellers in (("marketplace", 3, [2, 4, 8]), ("classic", 1, [2, 8])):
        lone, *times = best_times(*_steppers(population, version, sellers), repeats=3)
        for n, seconds in zip(sellers, times, strict=True):
            speed = f"{ENVS * STEPS / seconds:,.0f} sellers' steps/s"
            yield Figure(
                f"{population}: a step with {n} sellers / {n} single steps", seconds / lone, speed, at_most=1.3
            )

    env = pm.MarketplaceEnv("calvano")
    grids = q_learners.price_grids(env.market, env.yardsticks())
    game = grids, q_learners.payoffs(env.settings, env.market, grids)
    n = q_learners.SESSIONS_AT_ONCE
    arguments = *(np.stack([part] * n) for part in game), jax.random.split(jax.random.PRNGKey(0), n)
    learn, began = jax.jit(q_learners.learn).lower(*arguments).compile(), time.process_time()
    periods = np.asarray(learn(*arguments).periods, float)
    seconds = time.process_time() - began
    played = f"{n * periods.max() / seconds / 1e6:.1f} with those of sessions that had settled"
    yield Figure("Q-learners: million periods a second on one core", periods.sum() / seconds / 1e6, played)
    yield Figure("Q-learners: one core / a laptop with Numba, as published", periods.sum() / seconds / _NUMBA)
