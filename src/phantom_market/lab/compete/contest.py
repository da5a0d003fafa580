"""Plays the episodes of `compete`, and measures each step against the Nash and the joint prices."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.errors import InputError
from phantom_market.lab.compete import q_learners
from phantom_market.lab.compete.deviation import deviate
from phantom_market.lab.compete.figures import Episodes, Late, Prices, Results
from phantom_market.lab.compete.options import Q_LEARNER, CompeteOptions
from phantom_market.lab.compete.q_learners import Sessions
from phantom_market.lab.evaluation import tallies
from phantom_market.lab.evaluation.episodes import batch_size, episode_keys, episode_rows
from phantom_market.lab.evaluation.marketplace_episodes import play_episode
from phantom_market.lab.evaluation.policy_checks import check_played, clicks_caveat
from phantom_market.lab.evaluation.rivals import entrants
from phantom_market.lab.evaluation.subjects import Subject
from phantom_market.lab.policies import playing
from phantom_market.lab.policies.playing import Entrant, Player
from phantom_market.market import noise
from phantom_market.market.declarations import as_a_seller_has, blindness_caveat
from phantom_market.market.dynamics import Step
from phantom_market.market.effects import States
from phantom_market.market.marketplace.stepping import against
from phantom_market.market.marketplace.yardsticks import Yardsticks, best_reply, find_yardsticks, settled_books
from phantom_market.market.oracle import Oracle, oracle_settings
from phantom_market.market.params import Market
from phantom_market.market.populations.solved import MarketSet
from phantom_market.market.runtime.chunks import in_chunks
from phantom_market.market.runtime.programs import GradientFreeJit, in_32_bits
from phantom_market.shop.settings import Settings

# Marketplaces whose yardsticks are found in one call, and the most products that they may have together.
_AT_ONCE, _MOST_PRODUCTS = 16, 2000
# Of a seller's part of a lone seller's objective. It keeps a score finite where no price could earn anything.
_LEAST_BEST = 1e-3


class _Rules(NamedTuple):
    """What is compiled into a contest. deviator: a seat, or None."""

    lead_in: int
    deviator: int | None


@in_32_bits
def hold_contest(
    sellers: Sequence[Subject],
    markets: MarketSet,
    settings: Settings,
    episodes: int,
    options: CompeteOptions,
    deviator: int | None,
) -> Results:
    """`sellers` are by seat, and so are the results."""
    are_learners = sellers[0].source == Q_LEARNER
    seated = (q_learners.entrant(),) * 2 if are_learners else entrants(sellers, settings, markets)
    yardsticks = _yardsticks(settings, markets)
    nash, joint = (np.einsum("np,np->n", at.mean(axis=1), markets.markets.popularity) for at in yardsticks[:2])
    prices = Prices(nash, joint, np.asarray(yardsticks.has_nash))
    sessions = _sessions(settings, markets, yardsticks, prices, episodes, options.seed) if are_learners else None
    players, rules = playing.players_of(settings, seated), _Rules(0 if are_learners else options.lead_in, deviator)

    def chunk(numbers: NDArray) -> Episodes:
        rows, episode = np.divmod(numbers, episodes)
        more = _take(yardsticks, rows), _take(sessions, numbers)
        return _episodes(rules, players, np.int32(options.seed), *episode_rows(markets, rows, episode), *more)

    n = len(markets) * episodes
    found = in_chunks(chunk, n, batch_size(settings, markets.markets.n_products, n), f"Playing the {markets.label}")
    found = jax.tree.map(lambda values: values.reshape(len(markets), episodes, *values.shape[1:]).astype(float), found)
    notes = []
    for player in players:
        subject, seats = sellers[player.seats[0]], list(player.seats)
        faults = {name: found.sellers[name][..., seats].mean(axis=-1) for name in tallies.FAULTS}
        check_played(subject.name, player.settings, markets, faults)
        notes += _caveats(subject, seated[seats[0]], markets, settings)
    return Results(found, prices, sessions and (sessions.periods, sessions.has_settled), notes)


def _take(tree: Any, rows: NDArray) -> Any:
    return jax.tree.map(lambda column: column[rows], tree)


def _caveats(subject: Subject, entrant: Entrant, markets: MarketSet, settings: Settings) -> list[str]:
    """On what a policy cannot see. Of our baselines, only those that name a version read the observation."""
    policy, own = entrant
    reads_observation = policy.observation_version or not isinstance(subject.source, str)
    needs_clicks = bool(policy.needs_clicks or (reads_observation and own.layout.needs_clicks))
    notes = [clicks_caveat(subject.name, needs_clicks, markets.markets)]
    if reads_observation and (subject.record or policy.observation_version):
        notes.append(blindness_caveat(subject.name, own, as_a_seller_has(markets.markets.parts, settings.sellers)))
    return [note for note in notes if note]


def _for_yardsticks(settings: Settings) -> Settings:
    return dataclasses.replace(oracle_settings(settings), sellers=settings.sellers)


def _yardsticks(settings: Settings, markets: MarketSet) -> Yardsticks:
    def chunk(rows: NDArray) -> Yardsticks:
        return _find_yardsticks(_for_yardsticks(settings), markets.markets.take(rows), markets.oracle.prices[rows])

    size = max(1, min(_AT_ONCE, _MOST_PRODUCTS // markets.markets.n_products))
    return in_chunks(chunk, len(markets), size, "Finding the Nash and the joint prices")


@functools.partial(GradientFreeJit, static_argnums=0)
def _find_yardsticks(settings: Settings, markets: Market, lone_prices: jax.Array) -> Yardsticks:
    return jax.vmap(functools.partial(find_yardsticks, settings))(markets, lone_prices)


def _sessions(
    settings: Settings, markets: MarketSet, yardsticks: Yardsticks, prices: Prices, episodes: int, seed: int
) -> Sessions:
    """One for each episode."""
    if (n_products := markets.markets.n_products) > 1:
        raise InputError(
            f"The markets have {n_products} products, but {Q_LEARNER} prices one. Use --markets calvano, or "
            "--n_products 1."
        )
    if (lacking := np.flatnonzero(~prices.has_gap)).size:
        raise InputError(
            f"{Q_LEARNER} chooses among prices between the Nash and the joint price, but market "
            f"{markets.name(lacking[0])!r} has no Nash price, or no room above it. Lower first_offer_share."
        )
    grids, payoffs = jax.device_get(_games(_for_yardsticks(settings), markets.markets, yardsticks))

    def chunk(numbers: NDArray) -> Sessions:
        rows, episode = np.divmod(numbers, episodes)
        return _learn(np.int32(seed), grids[rows], payoffs[rows], *episode_rows(markets, rows, episode)[2:])

    n = len(markets) * episodes
    return in_chunks(chunk, n, min(n, q_learners.SESSIONS_AT_ONCE), "Training the Q-learners")


@functools.partial(GradientFreeJit, static_argnums=0)
def _games(settings: Settings, markets: Market, yardsticks: Yardsticks) -> tuple[jax.Array, jax.Array]:
    grids = jax.vmap(q_learners.price_grids)(markets, yardsticks)
    return grids, jax.vmap(functools.partial(q_learners.payoffs, settings))(markets, grids)


@GradientFreeJit
def _learn(seed: Any, grids: jax.Array, payoffs: jax.Array, index: jax.Array, episode: jax.Array) -> Sessions:
    def key(index: jax.Array, episode: jax.Array) -> jax.Array:
        return noise.named_key(episode_keys(seed, index, episode)[0], "Q-learning")

    return q_learners.learn(grids, payoffs, jax.vmap(key)(index, episode))


@functools.partial(GradientFreeJit, static_argnums=0)
def _episodes(rules: _Rules, players: tuple[Player, ...], seed: Any, *rows: Any) -> Episodes:
    return jax.vmap(functools.partial(_episode, rules, players, seed))(*rows)


def _episode(
    rules: _Rules,
    players: tuple[Player, ...],
    seed: Any,
    market: Market,
    oracle: Oracle,
    index: Any,
    episode: Any,
    yardsticks: Yardsticks,
    session: Sessions | None,
) -> Episodes:
    (start_key, steps_key), settings = episode_keys(seed, index, episode), players[0].settings
    first = playing.begin_all(players, market, oracle.objective, start_key)
    if session is not None:  # The two go on from where their learning ended.
        shops = first[0].shops.replace(prices=session.prices)
        first = (playing.with_shops(players[0], shops)._replace(memory=session.strategies),)
    names = tallies.names(first[0].shops.market.parts)

    def measure(step: Step, tallied: jax.Array) -> tuple[jax.Array, jax.Array, Late]:
        """Each seller's mean price and the objective of its best reply, and the figures of all together."""
        figures = dict(zip(names, tallied.T, strict=True))
        sellers = step.state.market, step.demand.states, step.state.prices
        nash, joint = jax.vmap(functools.partial(_profit_at, settings, sellers[0], sellers[1]))(
            jnp.stack(yardsticks[:2])
        )
        together = Late(
            profit=step.expected.metrics["profit"].sum(),
            nash_profit=nash,
            joint_profit=joint,
            surplus=(figures["people.surplus"] + figures["agents.surplus"]).sum(),
        )
        return figures["list.price"], jax.vmap(functools.partial(best_reply, settings))(*sellers).objective, together

    played = play_episode(players, first, steps_key, with_welfare=True, lead_in=rules.lead_in, measure=measure)
    (prices, best, by_step), sellers = played.measured, played.figures
    late, least = Late.steps(settings.episode_length), _LEAST_BEST * oracle.objective / settings.sellers
    sellers["score"] = sellers["objective"] / jnp.maximum(best.mean(axis=0), least)
    sellers["late.price"] = prices[-late:].mean(axis=0)
    # A mean for each of a few stretches of steps is all that a plot needs, and keeps a long episode's results small.
    stretch = Episodes.stretches(settings.episode_length)
    path = jax.ops.segment_sum(prices, stretch, stretch[-1] + 1) / np.bincount(stretch)[:, None]
    deviation = None
    if rules.deviator is not None:
        deviation = deviate(players, played.last, rules.deviator, noise.named_key(steps_key, "deviation"))
    return Episodes(sellers, jax.tree.map(lambda values: values[-late:].mean(), by_step), path, deviation)


def _profit_at(settings: Settings, markets: Market, states: States, prices: jax.Array) -> jax.Array:
    """All sellers' together at `prices` (S, P), with the traffic and the valuations that their `states` have."""

    def of_one(market: Market, states: States, seat: Any) -> jax.Array:
        return settled_books(settings, market, against(market, states, prices, seat), prices[seat]).metrics["profit"]

    return jax.vmap(of_one)(markets, states, np.arange(len(prices))).sum()
