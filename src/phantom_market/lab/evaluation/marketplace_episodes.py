"""Plays one episode of a marketplace, in which the sellers meet the shocks that a lone seller would."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.lab.evaluation import tallies
from phantom_market.lab.evaluation.episodes import market_key
from phantom_market.lab.policies import playing
from phantom_market.lab.policies.playing import Player, Playing
from phantom_market.market import noise
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.marketplace import stepping

# From all sellers' step, and its tallies (S, figures), to whatever else is to be kept of that step.
Measure = Callable[[Step, jax.Array], Any]


class Played(NamedTuple):
    """figures: by name, each (S,). measured: with a leading axis of the scored steps. last: for each player."""

    figures: dict[str, jax.Array]
    measured: Any
    last: tuple[Playing, ...]


class Turn(NamedTuple):
    """after: for each player. The rest are by seat: the shops `before` the `step`, and the `faults` of the actions."""

    after: tuple[Playing, ...]
    before: ShopState
    faults: jax.Array
    step: Step


def take_turn(players: Sequence[Player], now: Sequence[Playing], key: jax.Array, forced: jax.Array) -> Turn:
    """`forced` (S, P) has the prices that sellers charge whatever their policies do, and NaN for the others."""
    teams, moves, memories = [player.team for player in players], [], []
    for player, own in zip(players, now, strict=True):
        actions, memory = playing.act(player, own, key)
        faults = jax.vmap(functools.partial(tallies.faults_of, player.settings))(actions)
        moves.append((stepping.next_prices(player.team, own.shops, actions, key), faults))
        memories.append(memory)
    (chosen, faults), before = stepping.by_seat(teams, moves), shops_of(players, now)
    step = stepping.sell(players[0].settings, before, jnp.where(jnp.isnan(forced), chosen, forced), key)
    steps = [stepping.with_records(team, own.shops, step) for team, own in zip(teams, now, strict=True)]
    return Turn(tuple(map(playing.after, players, steps, memories)), before, faults, step)


def shops_of(players: Sequence[Player], now: Sequence[Playing]) -> ShopState:
    return stepping.together([player.team for player in players], [own.shops for own in now])


def play_episode(
    players: Sequence[Player],
    first: tuple[Playing, ...],
    key: jax.Array,
    holding: Any = False,
    with_welfare: Any = False,
    lead_in: int = 0,
    measure: Measure = lambda step, tallied: (),
) -> Played:
    """From the sellers as they open. Those that are `holding`, bool (S,), keep their starting prices.

    Each seller starts its policy in a random one of the `lead_in` steps before the episode, which are not scored.
    """
    settings, opening = players[0].settings, shops_of(players, first).prices
    unscored = max(settings.history, lead_in)
    starts = jnp.floor(lead_in * noise.uniform(noise.named_key(key, "starts"), settings.sellers))

    def one_step(carry: Any, clock: jax.Array) -> tuple[Any, Any]:
        now, sums = carry
        is_waiting = clock < starts
        is_held = (is_waiting | holding) & (clock >= settings.history)
        turn = take_turn(players, now, market_key(key, clock), jnp.where(is_held[:, None], opening, jnp.nan))
        tally = jax.vmap(functools.partial(tallies.of_step, settings), (0, 0, 0, None, None))
        tallied = tally(turn.before, turn.faults, turn.step, unscored + settings.episode_length - clock, with_welfare)
        following = turn.after
        if lead_in:
            in_lead_in = jax.vmap(functools.partial(_in_lead_in, clock < unscored))
            following = tuple(map(in_lead_in, [is_waiting[player.team.seats] for player in players], now, following))
        return (following, sums + jnp.where(clock >= unscored, tallied, 0.0)), measure(turn.step, tallied)

    parts = first[0].shops.market.parts
    zeros = jnp.zeros((settings.sellers, len(tallies.names(parts))))
    (last, sums), measured = jax.lax.scan(one_step, (first, zeros), jnp.arange(unscored + settings.episode_length))
    return Played(tallies.means(settings, parts, sums.T), jax.tree.map(lambda path: path[unscored:], measured), last)


def _in_lead_in(is_unscored: jax.Array, is_waiting: jax.Array, before: Playing, after: Playing) -> Playing:
    """One seller's state, with no records or memory until it has started, and no time passed until the episode has."""

    def unchanged(old: Any, new: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, is_waiting), old, new)

    records, memory = unchanged((before.shops.records, before.memory), (after.shops.records, after.memory))
    shops = after.shops.replace(records=records, clock=jnp.where(is_unscored, 0, after.shops.clock))
    return Playing(shops, after.view, memory)
