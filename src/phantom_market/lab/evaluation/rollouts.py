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

from phantom_market.lab.evaluation import tallies
from phantom_market.lab.evaluation.best_results import best_results, compile_yardsticks
from phantom_market.lab.evaluation.episodes import batch_size, episode_keys, episode_rows, over_episodes
from phantom_market.lab.evaluation.marketplace_episodes import play_episode
from phantom_market.lab.policies import playing
from phantom_market.lab.policies.base import Policy, View, view_of
from phantom_market.lab.policies.playing import Entrant, Player
from phantom_market.market import dynamics, effects
from phantom_market.market.books import expected_books
from phantom_market.market.dynamics import ShopState
from phantom_market.market.oracle import Oracle
from phantom_market.market.params import Market
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.programs import GradientFreeJit, in_32_bits
from phantom_market.shop.actions import action_towards
from phantom_market.shop.settings import Settings


class EpisodeState(NamedTuple):
    """One shop in an episode, between two steps."""

    shop: ShopState
    view: View
    memory: Any
    alive: jax.Array


def begin(settings: Settings, policy: Policy, market: Market, oracle: Oracle, key: jax.Array) -> EpisodeState:
    shop = dynamics.open_shop(market, oracle.objective, key, settings.layout, settings.history or None, settings)
    view = view_of(settings, shop)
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
    view = view_of(settings, step.state, step.traffic if policy.needs_clicks else step.recorded)
    return EpisodeState(step.state, view, memory, now.alive & ~step.terminated), action, step


class _Asked(NamedTuple):
    """What `play` was asked for, as data of the compiled program."""

    holds: Any = np.False_
    with_welfare: Any = np.False_
    seed: Any = np.int32(0)


def _episode(
    settings: Settings, policy: Policy, asked: _Asked, market: Market, oracle: Oracle, index: Any, episode: Any
) -> dict[str, jax.Array]:
    start_key, steps_key = episode_keys(asked.seed, index, episode)

    def one_step(clock: jax.Array, carry: tuple[EpisodeState, jax.Array]) -> tuple[EpisodeState, jax.Array]:
        now, sums = carry
        after, action, step = proceed(settings, policy, now, jax.random.fold_in(steps_key, clock), asked.holds)
        steps_left = settings.history + settings.episode_length - clock
        figures = tallies.of_step(
            settings, now.shop, tallies.faults_of(settings, action), step, steps_left, asked.with_welfare
        )
        return after, sums + jnp.where(now.alive & (clock >= settings.history), figures, 0.0)

    first = begin(settings, policy, market, oracle, start_key), jnp.zeros(len(tallies.names(market.parts)))
    sums = jax.lax.fori_loop(0, settings.history + settings.episode_length, one_step, first)[1]
    return tallies.means(settings, market.parts, sums)


def _episode_among_sellers(
    players: tuple[Player, ...], asked: _Asked, market: Market, oracle: Oracle, index: Any, episode: Any
) -> dict[str, jax.Array]:
    """The means over the sellers of the first player. `seller.weight` is their share of the traffic."""
    (start_key, steps_key), own = episode_keys(asked.seed, index, episode), players[0]
    first = playing.begin_all(players, market, oracle.objective, start_key)
    holding = asked.holds & np.isin(np.arange(own.settings.sellers), own.seats)
    figures = play_episode(players, first, steps_key, holding, asked.with_welfare).figures
    means = {name: values[own.team.seats].mean() for name, values in figures.items()}
    return means | {"seller.weight": first[0].shops.market.seller_weight[:, 0].mean()}


@functools.partial(GradientFreeJit, static_argnums=0)
def _episodes(settings: Settings, who: Any, asked: _Asked, *rows: Any) -> dict[str, jax.Array]:
    """`who` is what `_who_plays` gives."""
    if settings.sellers > 1:
        return jax.vmap(functools.partial(_episode_among_sellers, who, asked))(*rows)
    return jax.vmap(functools.partial(_episode, settings, who, asked))(*rows)


def _who_plays(settings: Settings, policy: Policy, markets: MarketSet) -> Policy | tuple[Player, ...]:
    """In a marketplace, the `policy` has the seats that the markets' rivals leave."""
    if settings.sellers == 1:
        return policy
    own = [Entrant(policy, settings)] * (settings.sellers - len(markets.rivals))
    return playing.players_of(settings, [*own, *markets.rivals])


@in_32_bits
def tallied(
    settings: Settings,
    policy: Policy,
    markets: MarketSet,
    episodes: int,
    seed: int,
    holds: bool = False,
    with_welfare: bool = False,
) -> dict[str, NDArray]:
    """`play` without the yardstick, which may cost far more than the episodes do."""
    asked = _Asked(np.bool_(holds), np.bool_(with_welfare), np.int32(seed))
    compute = functools.partial(_episodes, settings, _who_plays(settings, policy, markets), asked)
    return over_episodes(compute, settings, markets, episodes, f"Playing the {markets.label}")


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
    """Plays episodes, and returns `score`, `oracle`, `ep_len`, `ended_early`, and the figures of `tallies.py`.

    Each is (markets, episodes). An episode's random numbers depend only on (seed, market's index, episode's index).
    With `holds`, it is `baseline:static` that plays, in the code that was compiled for `policy`. The figures of
    `WELFARE` are 0 unless they are asked for. In a marketplace, `oracle` is a seller's share of a lone seller's.
    """
    results = tallied(settings, policy, markets, episodes, seed, holds, with_welfare)
    weight, at_rest = results.pop("seller.weight", 1.0), markets.oracle.objective[:, None].astype(float)
    best = best_results(settings, markets, episodes, seed)
    best = np.repeat(at_rest, episodes, axis=1) if best is None else best
    # The floor is for an episode in which drift has taken every buyer away.
    return results | {
        "oracle": weight * best,
        "score": results["objective"] / (weight * np.maximum(best, 1e-3 * at_rest)),
    }


@in_32_bits
def compile_play(settings: Settings, policy: Policy, markets: MarketSet, episodes: int) -> None:
    """Compiles what `play` will need, and plays nothing."""
    size = batch_size(settings, markets.markets.n_products, len(markets) * episodes)
    first = np.zeros(size, int)
    who = _who_plays(settings, policy, markets)
    _episodes.lower(settings, who, _Asked(), *episode_rows(markets, first, first)).compile()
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
