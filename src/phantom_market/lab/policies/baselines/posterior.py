"""These Bayesian baselines keep a posterior distribution over buyers' valuations.

They know the form of the demand curve, but none of its parameters.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.demand import share_above
from phantom_market.lab.policies.base import Policy, View
from phantom_market.lab.policies.baselines.rules import walk_to
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.observation import signals
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import Settings

# The grid: a valuation's place between the log bounds, the agents' share, and the valuations' cv.
_PLACES = np.linspace(0.1, 1.0, 28, dtype=np.float32)
_SHARES = np.array([0.08, 0.26, 0.44, 0.62, 0.8], np.float32)
_CVS = np.array([0.15, 0.32], np.float32)
_PRICE_STEPS = np.exp(np.linspace(-0.7, 0.35, 22, dtype=np.float32))
# In float32 on an accelerator too.
_times = functools.partial(jnp.matmul, precision="highest")


class Evidence(NamedTuple):
    """Log likelihoods. demand: (shares, cvs, P, places). agents: (shares,)."""

    demand: jax.Array
    agents: jax.Array


@functools.cache
def _noise(settings: Settings) -> tuple[float, float, float]:
    """One visit's variance: of interest if unwilling, its rise with willingness, and of the agents signal."""
    tables = visitor_outcomes(settings.as_believed)
    chances = tables.chances
    rates = signals(settings, Traffic(*np.moveaxis(tables.outcomes.reshape(4, -1, 4), -1, 0)), 0.0)
    interest, agents = ((chances * x**2).sum(-1) - (chances * x).sum(-1) ** 2 for x in (rates.interest, rates.agents))
    return (
        max(float(interest[0]), 0.01),
        max(float(interest[1] - interest[0]), 0.0) + 0.5,
        max(float(agents.mean()), 0.01),
    )


def _valuations(view: View, places: jax.Array | np.ndarray) -> jax.Array:
    low, high = view.catalogue.price_low[:, None], view.catalogue.price_high[:, None]
    return low * jnp.exp(places * jnp.log(high / low))


def _updated(settings: Settings, evidence: Evidence, view: View) -> Evidence:
    """Adds the last step, by a quasi-likelihood whose variance grows with the mean, as a weight's does."""
    floor, growth, agent_noise = _noise(settings)
    visits = view.traffic.visits[:, None]
    willing = share_above(view.prices[:, None], _valuations(view, _PLACES), jnp.asarray(_CVS)[:, None, None])
    shares = _SHARES[:, None, None, None]
    mean = (1 - shares) * willing + 0.08 * shares + floor / growth
    seen = signals(settings, view.traffic, 1e-6).interest[:, None] + floor / growth
    total = jax.tree.map(jnp.sum, view.traffic)
    surprise = signals(settings, total, 1e-6).agents - _SHARES
    return Evidence(
        evidence.demand + visits * (seen * jnp.log(mean) - mean) / growth,
        evidence.agents - 0.5 * total.visits * surprise**2 / agent_noise,
    )


def _best_prices(view: View, valuation: jax.Array, cv: jax.Array) -> jax.Array:
    """(P,): the most profitable prices if valuations have this mean and cv, each (P,)."""
    prices = jnp.maximum(valuation, view.catalogue.unit_cost)[:, None] * _PRICE_STEPS
    profit = (prices - view.catalogue.unit_cost[:, None]) * share_above(prices, valuation[:, None], cv[:, None])
    # A soft maximum moves smoothly between the grid's prices.
    weights = jax.nn.softmax(200 * profit / jnp.maximum(profit.max(axis=-1, keepdims=True), 1e-30))
    return jnp.sum(weights * prices, axis=-1)


class _Posterior(Policy):
    """The prior on a valuation's place is normal. `sharpness` above 1 trusts the data more than Bayes would."""

    prior_place: float = 0.55
    prior_spread: float = 0.13
    sharpness: float = 1.4

    def start(self, settings: Settings, view: View) -> Evidence:
        return Evidence(jnp.zeros((len(_SHARES), len(_CVS), len(view.prices), len(_PLACES))), jnp.zeros(len(_SHARES)))

    @property
    def log_prior(self) -> jax.Array:
        return -0.5 * ((jnp.asarray(_PLACES) - self.prior_place) / self.prior_spread) ** 2


class Thompson(_Posterior):
    """Each product has a posterior of its own, and is priced for one draw from it."""

    sharpness: float = 8.0

    def act(self, settings: Settings, memory: Evidence, view: View, key: jax.Array) -> tuple[jax.Array, Evidence]:
        memory = _updated(settings, memory, view)
        joint = self.sharpness * (memory.demand + memory.agents[:, None, None, None] + self.log_prior)
        chances = jax.nn.softmax(jnp.moveaxis(joint, 2, 0).reshape(len(view.prices), -1))
        draw = jax.random.uniform(key, (len(view.prices), 1))
        cell = jnp.minimum((jnp.cumsum(chances, axis=-1) < draw).sum(axis=-1), chances.shape[-1] - 1)
        _, cv, place = jnp.unravel_index(cell, (len(_SHARES), len(_CVS), len(_PLACES)))
        valuation = _valuations(view, jnp.asarray(_PLACES)[place, None])[:, 0]
        return walk_to(settings, view, _best_prices(view, valuation, jnp.asarray(_CVS)[cv])), memory


class Bayes(_Posterior):
    """One posterior for the shop, in which products' places lie within `product_spread` of a common one. Greedy."""

    product_spread: float = 0.04

    def act(self, settings: Settings, memory: Evidence, view: View, key: jax.Array) -> tuple[jax.Array, Evidence]:
        memory = _updated(settings, memory, view)
        demand = self.sharpness * memory.demand
        peak = demand.max(axis=-1, keepdims=True)
        likelihood = jnp.exp(jnp.maximum(demand - peak, -30.0))
        near = jax.nn.softmax(-0.5 * (jnp.asarray(_PLACES[:, None] - _PLACES) / self.product_spread) ** 2)

        # For each common place: each product's evidence, and then the shop's posterior (shares, cvs, places).
        given_common = _times(likelihood, near.T)
        shop = (jnp.log(given_common) + peak).sum(axis=2) + memory.agents[:, None, None] + self.log_prior
        shop = jax.nn.softmax(shop.ravel()).reshape(shop.shape)
        chances = (likelihood * _times(shop[:, :, None] / given_common, near)).sum(axis=(0, 1))

        log_values = jnp.log(_valuations(view, _PLACES))
        centre = jnp.sum(chances * log_values, axis=-1)
        doubt = jnp.sum(chances * (log_values - centre[:, None]) ** 2, axis=-1)
        cv = jnp.sqrt(_times(shop.sum(axis=(0, 2)), _CVS**2) + doubt)
        return walk_to(settings, view, _best_prices(view, jnp.exp(centre), cv)), memory
