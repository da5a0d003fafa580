"""Plays whole episodes of any policy, on random numbers that every policy shares.

Training, `evaluate` and the studies all score their policies with it.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.lab.evaluation.best_results import best_results, compile_yardsticks
from phantom_market.lab.evaluation.episodes import batch_size, episode_keys, episode_rows, over_episodes
from phantom_market.lab.policies.base import Policy, View
from phantom_market.market import dynamics, effects
from phantom_market.market.books import expected_books
from phantom_market.market.declarations import part_metrics, tells_buyers_apart
from phantom_market.market.dynamics import ShopState
from phantom_market.market.oracle import Oracle
from phantom_market.market.params import Market
from phantom_market.market.parts.base import any_overrides
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.programs import GradientFreeJit, in_32_bits
from phantom_market.market.welfare import Purchases, welfare
from phantom_market.shop.actions import action_range, action_towards
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import Settings

# Per step of the time limit, so that steps lost to termination count as 0.
FLOWS = ("objective", "revenue", "profit", "units")
# Per step that was played.
LEVELS = ("agent_prob", "coi_leakage", "alpha_adv", "volatility")
# Per step of the time limit, for the cost of information: the watchers' units, and what they and the other buyers
# paid above the lowest prices.
PAYMENTS = ("watcher_units", "watchers_paid", "others_paid")
# The fields of `Welfare`, with a dot, which no part's metric can have. The first two are per step that was played.
_MEAN_PRICES = ("list.price", "list.cost")
WELFARE = (*_MEAN_PRICES, *(f"{who}.{name}" for who in ("people", "agents") for name in Purchases._fields))
# Steps whose action was NaN, or far outside its range; and those whose expected objective was NaN.
FAULTS = ("nan_actions", "far_actions", "nan_steps")


class EpisodeState(NamedTuple):
    """One shop in an episode, between two steps."""

    shop: ShopState
    view: View
    memory: Any
    alive: jax.Array


def begin(settings: Settings, policy: Policy, market: Market, oracle: Oracle, key: jax.Array) -> EpisodeState:
    shop = dynamics.open_shop(market, oracle.objective, key, settings.layout, settings.history or None, settings)
    view = _view(settings, shop, Traffic(*[jnp.zeros_like(shop.prices)] * 4))
    return EpisodeState(
        shop, view, oracle.prices if policy.knows_oracle else policy.start(settings.as_believed, view), jnp.array(True)
    )


def proceed(
    settings: Settings, policy: Policy, now: EpisodeState, key: jax.Array, holds: Any = False
) -> tuple[EpisodeState, jax.Array, dynamics.Step]:
    """The next state, and the action and step that led to it. If it `holds`, prices stay whatever the policy does."""
    policy_key, market_key = jax.random.split(key)
    action, memory = policy.act(settings.as_believed, now.memory, now.view, policy_key)
    if holds is not False:
        action = jnp.where(
            holds, action_towards(settings, jnp.ones_like(now.shop.prices), now.view.obs), jnp.asarray(action)
        )
    step = dynamics.advance(settings, now.shop, action, market_key)
    view = _view(settings, step.state, step.traffic if policy.needs_clicks else step.recorded)
    return EpisodeState(step.state, view, memory, now.alive & ~step.terminated), action, step


def _view(settings: Settings, shop: ShopState, traffic: Traffic) -> View:
    return View(dynamics.observe(settings, shop), shop.prices, shop.catalogue, traffic)


def _faults(settings: Settings, action: jax.Array, step: dynamics.Step) -> list[jax.Array]:
    low, high = action_range(settings)
    action = jnp.asarray(action, jnp.float32)
    is_broken = jnp.isnan(step.expected.metrics["objective"]) if step.state.market.parts else jnp.array(False)
    return [jnp.isnan(action).any(), ((action < low - 1) | (action > high + 1)).any(), is_broken]


def _objective_within_share(shop: ShopState, step: dynamics.Step, steps_left: jax.Array) -> jax.Array:
    """Units that belong to the time after the episode earn nothing, since the planner may not sell them either."""
    states = effects.near_end(shop.market, shop.part_states, steps_left)
    if (limit := effects.sales_limit(effects.today(shop.market, states), states)) is None:
        return step.books.metrics["objective"]
    return jnp.sum(step.books.by_product * jnp.where(step.units > limit, limit / step.units, 1.0))


def _payments(metrics: dict[str, jax.Array]) -> dict[str, jax.Array]:
    watchers, others = metrics["watcher_units"], metrics["units"] - metrics["watcher_units"]
    paid = watchers * metrics["coi_watchers"], others * metrics["coi_others"]
    return dict(zip(PAYMENTS, (watchers, *paid), strict=True))


def _welfare(settings: Settings, step: dynamics.Step, is_wanted: Any) -> jax.Array:
    """The figures of `WELFARE`. A real branch, so that training shares the program and pays nothing for them."""

    def figures() -> jax.Array:
        shop, share = step.state, step.books.metrics["alpha_adv"]
        found = welfare(settings, shop.market, step.demand, shop.prices, share, step.units, step.sales)
        return jnp.stack(jax.tree.leaves(found))

    return jax.lax.cond(is_wanted, figures, lambda: jnp.zeros(len(WELFARE)))


class _Asked(NamedTuple):
    """What `play` was asked for, as data of the compiled program."""

    holds: Any = np.False_
    with_welfare: Any = np.False_
    seed: Any = np.int32(0)


def _episode(
    settings: Settings, policy: Policy, asked: _Asked, market: Market, oracle: Oracle, index: Any, episode: Any
) -> dict[str, jax.Array]:
    start_key, steps_key = episode_keys(asked.seed, index, episode)
    has_buyers = tells_buyers_apart(market.parts)
    payments = PAYMENTS if has_buyers else ()
    flows = (*FLOWS, *payments, *part_metrics(market.parts), *WELFARE)

    def one_step(clock: jax.Array, carry: tuple[EpisodeState, jax.Array]) -> tuple[EpisodeState, jax.Array]:
        now, sums = carry
        after, action, step = proceed(settings, policy, now, jax.random.fold_in(steps_key, clock), asked.holds)
        metrics = step.books.metrics | {"volatility": jnp.mean(jnp.abs(after.shop.prices / now.shop.prices - 1))}
        metrics |= dict(zip(WELFARE, _welfare(settings, step, asked.with_welfare), strict=True))
        if any_overrides(market.parts, "near_end"):
            steps_left = settings.history + settings.episode_length - clock
            metrics["objective"] = _objective_within_share(now.shop, step, steps_left)
        if has_buyers:
            metrics |= _payments(metrics)
        figures = jnp.stack([*(metrics[name] for name in flows + LEVELS), *_faults(settings, action, step), 1.0])
        return after, sums + jnp.where(now.alive & (clock >= settings.history), figures, 0.0)

    first = begin(settings, policy, market, oracle, start_key), jnp.zeros(len(flows + LEVELS + FAULTS) + 1)
    *sums, length = jax.lax.fori_loop(0, settings.history + settings.episode_length, one_step, first)[1]
    means = {
        name: total / (settings.episode_length if name in flows and name not in _MEAN_PRICES else length)
        for name, total in zip(flows + LEVELS + FAULTS, sums, strict=True)
    }
    ended_early = length < settings.episode_length
    return {"score": means["objective"] / oracle.objective, **means, "ep_len": length, "ended_early": ended_early}


@functools.partial(GradientFreeJit, static_argnums=0)
def _episodes(settings: Settings, policy: Policy, asked: _Asked, *rows: Any) -> dict[str, jax.Array]:
    return jax.vmap(functools.partial(_episode, settings, policy, asked))(*rows)


@in_32_bits
def play(
    settings: Settings,
    policy: Policy,
    markets: MarketSet,
    episodes: int = 1,
    seed: int = 0,
    holds: bool = False,
    with_welfare: bool = False,
) -> dict[str, NDArray]:
    """Plays episodes, and returns `score`, `oracle`, `ep_len`, `ended_early`, the parts' metrics and the figures above.

    Each is (markets, episodes). An episode's random numbers depend only on (seed, market's index, episode's index).
    With `holds`, it is `baseline:static` that plays, in the code that was compiled for `policy`. The figures of
    `WELFARE` are 0 unless they are asked for.
    """
    asked = _Asked(np.bool_(holds), np.bool_(with_welfare), np.int32(seed))
    compute = functools.partial(_episodes, settings, policy, asked)
    results = over_episodes(compute, settings, markets, episodes, f"Playing the {markets.label}")
    if (best := best_results(settings, markets, episodes, seed)) is None:
        return results | {"oracle": np.repeat(markets.oracle.objective[:, None], episodes, axis=1).astype(float)}
    # The floor is for an episode in which drift has taken every buyer away.
    return results | {
        "oracle": best,
        "score": results["objective"] / np.maximum(best, 1e-3 * markets.oracle.objective[:, None]),
    }


@in_32_bits
def compile_play(settings: Settings, policy: Policy, markets: MarketSet, episodes: int) -> None:
    """Compiles what `play` will need, and plays nothing."""
    size = batch_size(settings, markets.markets.n_products, len(markets) * episodes)
    first = np.zeros(size, int)
    _episodes.lower(settings, policy, _Asked(), *episode_rows(markets, first, first)).compile()
    compile_yardsticks(settings, markets, size)


@in_32_bits
def trace(
    settings: Settings, policy: Policy, markets: MarketSet, index: int, seed: int
) -> tuple[NDArray, dict[str, NDArray]]:
    """The prices and the parts' series, each (steps + 1, P), of the first episode that `play` scores in one market."""
    market, oracle = jax.tree.map(lambda column: column[index], (markets.markets, markets.oracle))
    rows = np.int32(seed), market, oracle, np.int32(markets.indices[index])
    first, later, alive = jax.device_get(_episode_figures(settings, policy, *rows))
    prices, series = jax.tree.map(lambda start, steps: np.concatenate([start[None], steps[alive]]), first, later)
    return prices, {label: values for label, values in series.items() if not np.isnan(values).all()}


@functools.partial(GradientFreeJit, static_argnums=0)
def _episode_figures(
    settings: Settings, policy: Policy, seed: Any, market: Market, oracle: Oracle, index: Any
) -> tuple[Any, Any, jax.Array]:
    """The prices and the parts' figures at the start, those after each step, and whether that step was played."""
    start_key, steps_key = episode_keys(seed, index, 0)

    def figures(shop: ShopState) -> Any:
        return shop.prices, effects.shown_in_plots(shop.market, shop.part_states)

    def one_step(now: EpisodeState, clock: jax.Array) -> tuple[EpisodeState, tuple[Any, jax.Array]]:
        after, _, _ = proceed(settings, policy, now, jax.random.fold_in(steps_key, clock))
        return after, (figures(after.shop), now.alive)

    first, clocks = begin(settings, policy, market, oracle, start_key), settings.history + settings.episode_length
    return figures(first.shop), *jax.lax.scan(one_step, first, jnp.arange(clocks))[1]


@in_32_bits
def steady_scores(settings: Settings, markets: MarketSet, prices: NDArray) -> NDArray:
    """(markets,): the expected score of holding each of the price vectors (markets, P, Q) in turn, moving for free."""

    def objective(market: Market, held: jax.Array) -> jax.Array:
        held = jnp.clip(held, market.price_low, market.price_high)
        return expected_books(settings, market, held, held).metrics["objective"]

    objectives = jax.jit(jax.vmap(jax.vmap(objective, (None, 1))))(markets.markets, prices)
    return np.asarray(objectives).mean(axis=1) / markets.oracle.objective
