"""Draws each training episode's share of agents from its market's interval, most often where the policy does worst.

PHANTOM's adversary nearly always picks the most agents, so a policy that trains against it never meets the rest of the
interval. Here an episode has one of the adversary's K choices throughout, and is scored by the oracle at that share.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.market import noise
from phantom_market.market.books import agent_shares
from phantom_market.market.params import Market

# This share of the episodes is spread evenly, so that no part of the interval is forgotten.
_EVEN_SHARE = 0.5
# Among the others, a place whose score is lower by this much is drawn e times as often.
_TEMPERATURE = 0.01
# The scores are means over about this many of each environment's last episodes.
_EPISODES_REMEMBERED = 4


class ShareDraws(NamedTuple):
    """objectives: (rows, K), each market's oracle's at each place in its interval, from the fewest agents to the most.

    tally: (K, 2), the fading sums of rewards and of steps at each place.
    """

    objectives: Any
    tally: Any

    @classmethod
    def of(cls, objectives: Any) -> ShareDraws:
        return cls(objectives, np.zeros((objectives.shape[1], 2), np.float32))

    @property
    def chances(self) -> jax.Array:
        """(K,). A place that has not been played counts as one with a score of 0."""
        scores = self.tally[:, 0] / jnp.maximum(self.tally[:, 1], 1.0)
        return _EVEN_SHARE / len(scores) + (1 - _EVEN_SHARE) * jax.nn.softmax(-scores / _TEMPERATURE)

    def drawn(self, markets: Market, rows: jax.Array, key: jax.Array) -> tuple[Market, jax.Array, jax.Array]:
        """The `markets` of these `rows`, each fixed at one share; their oracles' objectives; and the places (n,)."""
        luck = noise.uniform(noise.named_key(key, "agents' share"), len(rows))
        places = jnp.sum(luck[:, None] > jnp.cumsum(self.chances)[:-1], axis=1, dtype=jnp.int32)
        shares = jax.vmap(lambda market, place: agent_shares(market, len(self.tally))[place])(markets, places)
        return markets.replace(alpha=shares, robust_radius=0 * shares), self.objectives[rows, places], places

    def after(self, places: jax.Array, sums: jax.Array, has_ended: jax.Array) -> ShareDraws:
        """With the episodes that have ended. `sums` (envs, 2) are each environment's rewards and steps."""
        is_counted = has_ended[:, None] & (places[:, None] == np.arange(len(self.tally)))
        kept = 1 - has_ended.mean(dtype=jnp.float32) / _EPISODES_REMEMBERED
        return self._replace(tally=kept * self.tally + jnp.sum(is_counted[..., None] * sums[:, None], axis=0))
