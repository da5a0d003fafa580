"""Plays one episode of a marketplace, and scores each seller against its best replies."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.lab.evaluation import tallies
from phantom_market.lab.policies import playing
from phantom_market.lab.policies.playing import Player, Playing
from phantom_market.market import noise
from phantom_market.market.dynamics import ShopState, Step
from phantom_market.market.marketplace import stepping
from phantom_market.market.marketplace.yardsticks import best_reply

# Of a seller's share of a lone seller's objective. It keeps a score finite where no price could earn anything.
_LEAST_BEST = 1e-3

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
        turn = take_turn(players, now, jax.random.fold_in(key, clock), jnp.where(is_held[:, None], opening, jnp.nan))
        steps_left = unscored + settings.episode_length - clock
        tallied, following = [], []
        for player, before, after, action, step in zip(players, now, *turn, strict=True):
            tally = functools.partial(_tally, player.settings, steps_left, with_welfare)
            tallied.append(jax.vmap(tally)(before.shops, action, step))
            if lead_in:
                after = jax.vmap(_in_lead_in, (0, 0, 0, None))(
                    before, after, is_waiting[player.team.seats], clock < unscored
                )
            following.append(after)
        sums = [total + jnp.where(clock >= unscored, one, 0.0) for total, one in zip(sums, tallied, strict=True)]
        return (tuple(following), sums), measure(turn.steps, tallied)

    parts = first[0].shops.market.parts
    zeros = [jnp.zeros((len(player.seats), len(tallies.names(parts)) + 1)) for player in players]
    (last, sums), measured = jax.lax.scan(one_step, (first, zeros), jnp.arange(unscored + settings.episode_length))

    def figures(now: Playing, total: jax.Array) -> dict[str, jax.Array]:
        *totals, best = total.T
        means, best = tallies.means(settings, parts, totals), best / settings.episode_length
        least = _LEAST_BEST * now.shops.oracle_objective
        return means | {"oracle": best, "score": means["objective"] / jnp.maximum(best, least)}

    return Played(list(map(figures, first, sums)), jax.tree.map(lambda path: path[unscored:], measured), last)


def _tally(
    settings: Any, steps_left: jax.Array, with_welfare: Any, before: ShopState, action: jax.Array, step: Step
) -> jax.Array:
    """One seller's tallies, and then the objective of its best reply to what the others charged in this step."""
    best = best_reply(settings, before.market, step.demand.states, step.state.prices).objective
    return jnp.append(tallies.of_step(settings, before, action, step, steps_left, with_welfare), best)


def _in_lead_in(before: Playing, after: Playing, is_waiting: jax.Array, is_unscored: jax.Array) -> Playing:
    """One seller's state, with no records or memory until it has started, and no time passed until the episode has."""

    def unchanged(old: Any, new: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.where, is_waiting), old, new)

    records, clock = unchanged(before.shops.records, after.shops.records), jnp.where(is_unscored, 0, after.shops.clock)
    return Playing(
        after.shops.replace(records=records, clock=clock), after.view, unchanged(before.memory, after.memory)
    )
