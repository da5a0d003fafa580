"""This example defines a part, a mechanism added to a market: a competitor who follows the shop's prices with a lag.

phantom train --parts examples.rival:Rival --tag rival --smoke
phantom evaluate runs/rival.pkl --parts examples.rival:Rival --against baseline:surge --vary rival_speed=0.05,0.5
"""

from typing import ClassVar

import jax
import jax.numpy as jnp

import phantom_market as pm


class Rival(pm.Part):
    """The state is the competitor's prices (P,). Where the shop is dearer, it loses some of its buyers."""

    fields: ClassVar = {
        "rival_speed": pm.Field(
            0.2,
            pm.Number(0, 1, above=True),
            "share of the gap to its target price that the rival closes in each step",
            range=(0.05, 0.5),
        ),
        "rival_undercut": pm.Field(
            0.05, pm.Number(0, 0.9), "share by which the rival aims to undercut the shop", range=(0.0, 0.1)
        ),
        "rival_pull": pm.Field(3.0, pm.Number(0), "buyers lost, in percent, for each percent that the shop is dearer"),
    }

    def rest(self, market: pm.Market, prices: jax.Array) -> jax.Array:
        return prices * (1 - market.rival_undercut)

    def willing(self, market: pm.Market, state: jax.Array, prices: jax.Array, willing: pm.Willing) -> pm.Willing:
        kept = jnp.minimum(state / prices, 1.0) ** market.rival_pull
        return pm.Willing(willing.person * kept, willing.agent * kept)

    def advance(
        self, market: pm.Market, state: jax.Array, prices: jax.Array, traffic: pm.Traffic, key: jax.Array
    ) -> jax.Array:
        return state + market.rival_speed * (self.rest(market, prices) - state)
