"""Draws a step's traffic as counts, at a cost that grows with the products but not the visits.

Visits that buy and visits that do not are independent Poisson counts. Given those, the totals of session weight and
agent probability are drawn with the means, variances and correlation that individual sessions would give.
"""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.common.arrays import log1p
from phantom_market.market import noise
from phantom_market.market.demand import over_classes
from phantom_market.shop.behaviour import Behaviour
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.outcomes import outcome_tables, visitor_outcomes
from phantom_market.shop.settings import Settings

# Below this mean a count is found by inversion, which gives the exact chance of no sale.
_FEW, _MOST_OF_FEW = 5.0, 17
# Indices into `_moments`: the class of a watcher's visit, and the sessions that end in a purchase.
_WATCHER, _BOUGHT = 4, 1


def draw_classes(settings: Settings, classes: list[jax.Array], key: jax.Array) -> Traffic:
    """From the mean visits (P,) of the first few classes of `class_means`.

    A visit's random numbers do not depend on prices, so policies that share a key meet like traffic.
    """
    table = _moments(settings.behaviour, settings.max_session_steps, settings.believed_behaviour)[: len(classes)]
    draws = noise.uniform(key, 4 * len(classes[0])).reshape(4, -1)
    # Each (2, P): for the visits that do not buy, and for those that do.
    rate, *sums = (over_classes(table[:, moment, :, None], classes) for moment in range(6))
    weight, prob, weight_weight, prob_prob, weight_prob = (total / jnp.maximum(rate, 1e-20) for total in sums)
    counts = poisson(rate, draws[:2])

    def total(of_one: jax.Array) -> jax.Array:
        return counts[0] * of_one[0] + counts[1] * of_one[1]

    visits, mean_weight = counts[0] + counts[1], total(weight)
    # A log-normal weight is never negative, as a clipped normal's would have to be at a quiet product.
    spread = jnp.sqrt(log1p(jnp.maximum(total(weight_weight - weight**2), 0.0) / (mean_weight**2 + 1e-12)))
    first, second = noise.as_normal(draws[2:])
    shared = total(weight_prob - weight * prob) / (mean_weight * spread + 1e-12)
    own = jnp.sqrt(jnp.maximum(total(prob_prob - prob**2) - shared**2, 0.0))
    agent_prob = jnp.clip(total(prob) + shared * first + own * second, 0.0, visits)
    return Traffic(visits, mean_weight * jnp.exp(spread * (first - 0.5 * spread)), counts[1], agent_prob)


def poisson(mean: jax.Array, draw: jax.Array) -> jax.Array:
    """The count at the quantile `draw`, at a cost that does not depend on `mean`."""
    low = jnp.minimum(mean, _FEW)
    chance = jnp.exp(-low)
    below, few = chance, jnp.zeros_like(mean)
    for count in range(1, _MOST_OF_FEW + 1):
        few += draw > below
        chance *= low * (1 / count)
        below += chance
    # The Cornish-Fisher expansion of the quantile.
    z, root = noise.as_normal(draw), jnp.sqrt(jnp.maximum(mean, _FEW))
    many = jnp.floor(mean + root * z + (2 + z**2) / 6 - (2 * z + z**3) / (72 * root))
    return jnp.where(mean < _FEW, few, jnp.maximum(many, 0.0))


def class_means(settings: Settings) -> NDArray:
    """(class, 4): one visit's mean `Traffic`. The classes are 2 * is_agent + willing, then an agent's purchase."""
    moments = _moments(settings.behaviour, settings.max_session_steps, settings.believed_behaviour)
    _, weight, agent_prob = moments[_WATCHER, :3, _BOUGHT]
    return np.concatenate([visitor_outcomes(settings).means, [[1, weight, 1, agent_prob]]], dtype=np.float32)


@functools.lru_cache(maxsize=16)
def _moments(behaviour: Behaviour, max_steps: int, believed: Behaviour | None) -> NDArray:
    """(class, 6, bought): the expectations of 1, w, f, w w, f f and w f over sessions with and without a purchase."""
    tables = outcome_tables(behaviour, max_steps, believed)
    one, weight, bought, prob = np.moveaxis(tables.outcomes.reshape(4, -1, 4).astype(float), -1, 0)
    terms = np.stack([one, weight, prob, weight**2, prob**2, weight * prob], axis=1)
    moments = np.einsum("cs,cms,cbs->cmb", tables.chances, terms, np.stack([1 - bought, bought], axis=1))
    # A watcher buys in the session of a willing agent who does, or of a person if no agent ever does.
    buyer = moments[3 if moments[3, 0, 1] else 1]
    return np.concatenate([moments, (buyer * [0, 1] / max(buyer[0, 1], 1e-30))[None]]).astype(np.float32)
