"""Measures the speed of the market simulator by itself, without any learner."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.harness import Figure, best_times
from benchmarks.market import plain_walk
from benchmarks.market.stepping import ENVS, STEPS, market_stepper, stepper
from phantom_market import MarketEnv, make_market, sample_markets
from phantom_market.market.envs.batched import PopulationEnv, make_shard
from phantom_market.market.populations.solved import MarketSet, _lately_solved, solve
from phantom_market.shop.settings import Settings


def population(n: int) -> MarketSet:
    _lately_solved.clear()  # Or a repeat would time the lookup.
    return solve(Settings(), sample_markets(n), "training markets")


def figures() -> Iterator[Figure]:
    env, keys = MarketEnv(), jax.random.split(jax.random.PRNGKey(0), ENVS)
    stepping = market_stepper()
    seconds, walking = best_times(stepping, lambda: plain_walk.steps_per_second(2000, repeats=1), repeats=10)
    ours, plain = ENVS * STEPS / seconds, 2000 / walking
    yield Figure(
        "1,024 environments / plain Python", ours / plain, f"{ours:,.0f} and {plain:,.0f} steps/s", at_least=30
    )

    def population_stepper(n: int) -> Callable[[], Any]:
        markets = population(n)
        shops = PopulationEnv(Settings(), markets)
        return stepper(shops.step, jax.jit(shops.start, static_argnums=2)(make_shard(markets), keys[0], ENVS))

    few, many = best_times(population_stepper(100), population_stepper(100_000))
    yield Figure(
        "a step with 100,000 markets / with 100", many / few, f"{ENVS * STEPS / few:,.0f} steps/s", at_most=1.2
    )

    small, large = best_times(lambda: population(10_240), lambda: population(102_400), repeats=2)
    detail = f"{large / 102_400 * 1e6:.0f} microseconds a market"
    yield Figure("building 102,400 markets / 10,240, per market", large / small / 10, detail, at_most=1.1)

    reset, step = jax.jit(env.reset), jax.jit(env.step)
    for seed, market in enumerate([make_market(), make_market(alpha=0.7, valuation=80), sample_markets(1).take(0)]):
        step(step(reset(jax.random.PRNGKey(seed), market), jnp.zeros(10)), jnp.zeros(10))
    compiled = reset._cache_size() + step._cache_size() - 2  # type: ignore[attr-defined]
    yield Figure("new compilations for two more markets and seeds", compiled, at_most=0)


def wide_figures() -> Iterator[Figure]:
    few, many = best_times(*(market_stepper(traffic=n) for n in (100, 1e6)), repeats=8)
    yield Figure(
        "a step at a million visits / at a hundred", many / few, f"{ENVS * STEPS / few:,.0f} steps/s", at_most=1.2
    )


def quote_figures() -> Iterator[Figure]:
    quotes = {"quote_spread": 0.2, "signal_value": 0.3, "delegated_share": 0.3}
    with_quotes = (market_stepper(**quotes, agent_sessions=n) for n in (2, 1e6))
    plain, few, many = best_times(market_stepper(), *with_quotes, repeats=5)
    yield Figure("a step with a million sessions / with two", many / few, at_most=1.2)
    yield Figure("a step with quotes / a classic step", few / plain, f"{ENVS * STEPS / few:,.0f} steps/s")
