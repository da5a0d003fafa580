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
from phantom_market.lab.evaluation.marketplace_episodes import shops_of, take_turn
from phantom_market.lab.policies.playing import Player, Playing
from phantom_market.market.marketplace.yardsticks import best_reply


def deviate(players: Sequence[Player], now: tuple[Playing, ...], seat: int, key: jax.Array) -> Deviation:
    """From the sellers at the end of an episode."""
    own = jax.tree.map(lambda leaf: leaf[seat], shops_of(players, now))
    reply = best_reply(players[0].settings, own.market, own.part_states, own.prices).prices
    is_forced = np.arange(players[0].settings.sellers)[:, None] == seat

    def branch(deviates: Any) -> tuple[jax.Array, jax.Array]:
        def one_step(now: tuple[Playing, ...], clock: jax.Array) -> tuple[tuple[Playing, ...], Any]:
            forced = jnp.where(is_forced & deviates & (clock == 0), reply, jnp.nan)
            turn = take_turn(players, now, jax.random.fold_in(key, clock), forced)
            log_prices = jnp.log(turn.step.state.prices) @ own.market.popularity
            return turn.after, (log_prices, turn.step.expected.metrics["objective"][seat])

        return jax.lax.scan(one_step, now, jnp.arange(STEPS))[1]

    log_prices, objectives = jax.vmap(branch)(np.array([False, True]))
    return Deviation(log_prices[1] - log_prices[0], objectives[1] - objectives[0], objectives[0].mean())
