"""This example defines a part that limits sales: stock is delivered weekly, and any leftovers are thrown away.

phantom train --parts examples.stock:WeeklyStock --traffic 1000 --tag weekly --smoke
"""

from typing import ClassVar

import jax
import jax.numpy as jnp

import phantom_market as pm

Shelf = tuple[jax.Array, jax.Array]  # The units left (P,), and the days until the next delivery.


class WeeklyStock(pm.Part):
    fields: ClassVar = {"delivery": pm.Field(20.0, pm.Number(1), "units of each product a week", per_product=True)}
    depends_on_prices = True
    feature_names = ("shelf", "days_left")

    def rest(self, market: pm.Market, prices: jax.Array) -> Shelf:
        return market.delivery / 7, jnp.ones(())  # An average day.

    def start(self, market: pm.Market, prices: jax.Array, key: jax.Array) -> Shelf:
        return market.delivery, jnp.full((), 7.0)

    def sales_limit(self, market: pm.Market, state: Shelf) -> jax.Array:
        return state[0]

    def shown_features(self, market: pm.Market, state: Shelf, prices: jax.Array) -> dict[str, jax.Array]:
        return {"shelf": state[0] / market.delivery, "days_left": state[1] / 7}

    def advance(self, market: pm.Market, state: Shelf, prices: jax.Array, traffic: pm.Traffic, key: jax.Array) -> Shelf:
        left, days = state
        return jnp.where(days > 1, left - traffic.units, market.delivery), jnp.where(days > 1, days - 1, 7.0)
