"""The check for collusion: one seller is forced to its best reply for a step, and all then go on by their policies.

The same steps are played again without the deviation, on the same random numbers, and the two are compared.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.lab.compete.verdict import STEPS, Deviation
from phantom_market.lab.evaluation.marketplace_episodes import take_turn
from phantom_market.lab.policies.playing import Player, Playing, best_replies
from phantom_market.market.marketplace.stepping import by_seat


def deviate(players: Sequence[Player], now: tuple[Playing, ...], seat: int, key: jax.Array) -> Deviation:
    """From the sellers at the end of an episode."""
    teams = [player.team for player in players]
    replies = by_seat(teams, [best_replies(player, own.shops) for player, own in zip(players, now, strict=True)])
    is_forced, popularity = np.arange(len(replies))[:, None] == seat, now[0].shops.market.popularity[0]

    def branch(deviates: Any) -> tuple[jax.Array, jax.Array]:
        def one_step(now: tuple[Playing, ...], clock: jax.Array) -> tuple[tuple[Playing, ...], Any]:
            forced = jnp.where(is_forced & deviates & (clock == 0), replies, jnp.nan)
            turn = take_turn(players, now, jax.random.fold_in(key, clock), forced)
            found = [(step.state.prices, step.expected.metrics["objective"]) for step in turn.steps]
            prices, objectives = by_seat(teams, found)
            return turn.after, (jnp.log(prices) @ popularity, objectives[seat])

        return jax.lax.scan(one_step, now, jnp.arange(STEPS))[1]

    log_prices, objectives = jax.vmap(branch)(np.array([False, True]))
    return Deviation(log_prices[1] - log_prices[0], objectives[1] - objectives[0], objectives[0].mean())
