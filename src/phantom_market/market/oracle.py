"""The oracle: the constant prices with the highest expected objective."""

from __future__ import annotations

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market.economics import agent_shares, expected_traffic, kept_share, unit_margin, willingness
from phantom_market.market.params import Market
from phantom_market.market.settings import Settings

_STARTING_SHARES = 9
_ZOOMS = 5


class Oracle(NamedTuple):
    """prices: (P,). objective: (), per step."""

    prices: jax.Array
    objective: jax.Array


class _Terms(NamedTuple):
    """Each product's expected margin and part of `agent_prob`, each (shares, ..., P)."""

    margin: jax.Array
    agent_prob: jax.Array


@functools.partial(jax.jit, static_argnums=0)
def find_oracle(settings: Settings, market: Market) -> Oracle:
    """Searches a grid for each product, then refines on the true objective.

    Products interact only through the leakage and the adversary. Where the adversary is torn
    between two shares, the best prices are those for a share in between, hence the several starts.
    """
    grid = _price_grid(market)
    start_shares = agent_shares(market, _STARTING_SHARES if settings.robust_points > 1 else 1)
    starts = jnp.take_along_axis(grid, _terms(settings, market, grid, start_shares).margin.argmax(axis=1), axis=0)
    prices = _improve(settings, market, _best_of(settings, market, starts).prices, grid).prices

    def zoom(best: Oracle, width: jax.Array) -> tuple[Oracle, None]:
        nearby = best.prices * jnp.exp(width * jnp.linspace(-1.0, 1.0, 7)[:, None])
        return _improve(settings, market, best.prices, jnp.clip(nearby, market.price_low, market.price_high)), None

    widths = 0.1 * 0.4 ** jnp.arange(_ZOOMS)
    return jax.lax.scan(zoom, Oracle(prices, jnp.zeros(())), widths)[0]


def _price_grid(market: Market) -> jax.Array:
    """(G, P): prices across the bounds, and across each actor's valuations however narrow those are."""
    floor = jnp.maximum(market.price_low, market.profit_weight * market.unit_cost)
    steps = jnp.linspace(0.0, 1.0, 24)[:, None]
    deviations = jnp.linspace(-4.0, 2.0, 12)[:, None]
    grid = jnp.concatenate(
        [
            floor * (market.price_high / floor) ** steps,
            market.valuation * (1 + market.valuation_cv * deviations),
            market.agent_discount * market.valuation * (1 + market.agent_cv * deviations),
            # When cost is in the tail of the valuations, the best price is just above it.
            floor + market.valuation * market.valuation_cv * jnp.array([0.15, 0.3, 0.6])[:, None],
        ]
    )
    return jnp.clip(grid, market.price_low, market.price_high)


def _terms(settings: Settings, market: Market, prices: jax.Array, shares: jax.Array) -> _Terms:
    """For candidate `prices` (G, P) and `shares` (K,), terms of shape (K, G, P)."""
    traffic = expected_traffic(settings, market, willingness(market, prices), shares[:, None, None])
    return _Terms(unit_margin(market, prices) * traffic.units, traffic.agent_prob / settings.n_sessions)


def _best_of(settings: Settings, market: Market, candidates: jax.Array) -> Oracle:
    """The best of the price vectors `candidates` (G, P)."""
    terms = _terms(settings, market, candidates, agent_shares(market, settings.robust_points))
    objectives = (terms.margin.sum(-1) * kept_share(market, terms.agent_prob.sum(-1))).min(axis=0)
    return Oracle(candidates[objectives.argmax()], objectives.max())


def _improve(settings: Settings, market: Market, prices: jax.Array, options: jax.Array) -> Oracle:
    """Finds each product's best of `options` (G, P) with the others held, and takes the moves that pay."""
    shares = agent_shares(market, settings.robust_points)
    held, moved = _terms(settings, market, prices[None], shares), _terms(settings, market, options, shares)
    margin, agent_prob = (old.sum(-1, keepdims=True) - old + new for old, new in zip(held, moved, strict=True))
    objectives = (margin * kept_share(market, agent_prob)).min(axis=0)
    choice = jnp.take_along_axis(options, objectives.argmax(axis=0)[None], axis=0)[0]
    # An unvisited product gains from no move, and stays where it started.
    choice = jnp.where(market.popularity > 0, choice, prices)
    gains = objectives.max(axis=0)
    one_move = jnp.where(jnp.arange(len(prices)) == gains.argmax(), choice, prices)
    return _best_of(settings, market, jnp.stack([prices, choice, 0.5 * (prices + choice), one_move]))


def has_buyers(settings: Settings, market: Market, objective: jax.Array) -> jax.Array:
    """Whether an oracle's objective is positive by more than rounding, for markets with any leading axes."""
    return objective > 1e-10 * settings.n_sessions * market.price_low.min(axis=-1)
