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
from phantom_market.market.dynamics import Step
from phantom_market.market.marketplace import stepping

# From each player's step, and its tallies (T, figures), to whatever else is to be kept of that step.
Measure = Callable[[Sequence[Step], Sequence[jax.Array]], Any]


class Played(NamedTuple):
    """figures: for each player, by name, each (T,). measured: with a leading axis of the scored steps."""

    figures: list[dict[str, jax.Array]]
    measured: Any
    last: tuple[Playing, ...]


class Turn(NamedTuple):
    """For each player: its sellers after a step, their actions, and the step."""

    after: tuple[Playing, ...]
    actions: Sequence[jax.Array]
    steps: Sequence[Step]


def take_turn(players: Sequence[Player], now: Sequence[Playing], key: jax.Array, forced: jax.Array) -> Turn:
    """`forced` (S, P) has the prices that sellers charge whatever their policies do, and NaN for the others."""
    actions, memories = zip(*(playing.act(*each, key) for each in zip(players, now, strict=True)), strict=True)
    teams, shops = [player.team for player in players], [own.shops for own in now]
    chosen = [stepping.next_prices(*each, key) for each in zip(teams, shops, actions, strict=True)]
    prices = jnp.where(jnp.isnan(forced), stepping.by_seat(teams, chosen), forced)
    steps = [stepping.sell(team, own, prices, key) for team, own in zip(teams, shops, strict=True)]
    return Turn(tuple(map(playing.after, players, steps, memories)), actions, steps)


def prices_of(players: Sequence[Player], now: Sequence[Playing]) -> jax.Array:
    """(S, P)."""
    return stepping.by_seat([player.team for player in players], [own.shops.prices for own in now])


def play_episode(
    players: Sequence[Player],
    first: tuple[Playing, ...],
    key: jax.Array,
    holding: Any = False,
    with_welfare: Any = False,
    lead_in: int = 0,
    measure: Measure = lambda steps, tallied: (),
) -> Played:
    """From the sellers as they open. Those that are `holding`, bool (S,), keep their starting prices.

    Each seller starts its policy in a random one of the `lead_in` steps before the episode, which are not scored.
    """
    settings, opening = players[0].settings, prices_of(players, first)
    unscored = max(settings.history, lead_in)
    starts = jnp.floor(lead_in * noise.uniform(noise.named_key(key, "starts"), settings.sellers))

    def one_step(carry: Any, clock: jax.Array) -> tuple[Any, Any]:
        now, sums = carry
        is_waiting = clock < starts
        is_held = (is_waiting | holding) & (clock >= settings.history)
        turn = take_turn(players, now, market_key(key, clock), jnp.where(is_held[:, None], opening, jnp.nan))
        steps_left = unscored + settings.episode_length - clock
        tallied, following = [], []
        for player, before, after, action, step in zip(players, now, *turn, strict=True):
            tally = jax.vmap(functools.partial(tallies.of_step, player.settings), (0, 0, 0, None, None))
            tallied.append(tally(before.shops, action, step, steps_left, with_welfare))
            in_lead_in = jax.vmap(functools.partial(_in_lead_in, clock < unscored))
            following.append(in_lead_in(is_waiting[player.team.seats], before, after) if lead_in else after)
        sums = [total + jnp.where(clock >= unscored, one, 0.0) for total, one in zip(sums, tallied, strict=True)]
        return (tuple(following), sums), measure(turn.steps, tallied)

    parts = first[0].shops.market.parts
    zeros = [jnp.zeros((len(player.seats), len(tallies.names(parts)))) for player in players]
    (last, sums), measured = jax.lax.scan(one_step, (first, zeros), jnp.arange(unscored + settings.episode_length))
    figures = [tallies.means(settings, parts, total.T) for total in sums]
    return Played(figures, jax.tree.map(lambda path: path[unscored:], measured), last)


def _in_lead_in(is_unscored: jax.Array, is_waiting: jax.Array, before: Playing, after: Playing) -> Playing:
    """One seller's state, with no records or memory until it has started, and no time passed until the episode has."""

    def unchanged(old: Any, new: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, is_waiting), old, new)

    records, memory = unchanged((before.shops.records, before.memory), (after.shops.records, after.memory))
    shops = after.shops.replace(records=records, clock=jnp.where(is_unscored, 0, after.shops.clock))
    return Playing(shops, after.view, memory)
