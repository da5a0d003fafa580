"""This example defines a population of shops whose products differ widely, and a logistic demand curve.

phantom evaluate baseline:bayes --population examples.population:unlike_products
phantom train --population examples.population:unlike_products --parts examples.population:Logit
"""

from typing import Any, ClassVar

import jax
import numpy as np

import phantom_market as pm


def unlike_products(rng: np.random.Generator, n_products: int) -> dict[str, Any]:
    """Draws one market's fields; the others take their defaults. Every market gets an `rng` of its own."""
    valuation = np.exp(rng.uniform(np.log(10), np.log(100), n_products))
    cost = valuation * rng.uniform(0.2, 0.6, n_products)
    return {
        "alpha": rng.uniform(0, 0.6),
        "valuation": valuation,
        "price_low": cost,
        "price_high": cost * rng.uniform(6, 12, n_products),
        "popularity": 1 / rng.permutation(np.arange(1, n_products + 1)),
    }


class Logit(pm.Curve):
    name = "logit"
    fields: ClassVar = {
        "steepness": pm.Field(
            6.0,
            pm.Number(0, above=True),
            "how fast demand falls at the valuation",
            per_product=True,
            range=(3, 12),
            log=True,
        )
    }

    def people(self, market: pm.Market, prices: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(market.steepness * (1 - prices / market.valuation))
