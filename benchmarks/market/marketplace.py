"""What a step of a marketplace costs beside a lone seller's, and how fast the Q-learners learn."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

import phantom_market as pm
from benchmarks.harness import Figure, best_times, in_fresh_process
from benchmarks.market.stepping import ENVS, STEPS, stepper
from phantom_market.lab.compete import q_learners
from phantom_market.market.runtime.compiling import prepare_jax
from phantom_market.results.stats import with_interval

# A public replication in Numba plays about so many periods a second, on a whole laptop.
_NUMBA = 47e6
_ON_ONE_CORE = """
from phantom_market.market.runtime.compiling import prepare_jax
prepare_jax(threads=1)
from benchmarks.market.marketplace import learning_speed
result = learning_speed()
"""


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
    useful, played = in_fresh_process(_ON_ONE_CORE)[0]
    yield Figure(
        "Q-learners: million periods a second on one core", useful / 1e6, f"{played / 1e6:.1f} with the idle ones"
    )
    yield Figure("Q-learners: one core / a laptop with Numba, as published", useful / _NUMBA)
    found = pm.compete("baseline:qlearner", "baseline:qlearner", markets="calvano", deviate=True)
    detail = f"{with_interval(found['profit_gain'])} in {found['episodes']} sessions; {found['deviation']['kind']}"
    yield Figure(
        "Q-learners: profit gain, from the paper's 0.849",
        abs(found["profit_gain"]["mean"] - 0.849),
        detail,
        at_most=0.03,
    )


def learning_speed() -> tuple[float, float]:
    """Periods a second: those of sessions that were still learning, and all that were played."""
    env, n = pm.MarketplaceEnv("calvano"), q_learners.SESSIONS_AT_ONCE
    grids = q_learners.price_grids(env.market, env.yardsticks())
    game = grids, q_learners.payoffs(env.settings, env.market, grids)
    arguments = *(np.stack([part] * n) for part in game), jax.random.split(jax.random.PRNGKey(0), n)
    learn, began = jax.jit(q_learners.learn).lower(*arguments).compile(), time.perf_counter()
    periods = np.asarray(learn(*arguments).periods, float)
    seconds = time.perf_counter() - began
    return periods.sum() / seconds, n * periods.max() / seconds
