"""Finds the oracle's prices: the constant prices with the highest expected objective.

Prices that would end an episode by staying below the margin floor are excluded.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from phantom_market.market.books import (
    agent_shares,
    binding_floor,
    can_be_lifted,
    expected_books,
    lifted,
    mean_agent_prob,
    objective,
    resting_step,
    unit_margin,
)
from phantom_market.market.demand import at_rest
from phantom_market.market.params import Market
from phantom_market.market.parts.calls import call
from phantom_market.market.parts.core import curves_of
from phantom_market.shop.settings import NO_FLOOR, POLICY_SETTINGS, Settings

_STARTING_SHARES = 9
_ZOOMS = 5
_CLIMBS = 60
_FIRST_STRIDE, _LONGEST_STRIDE = 0.02, 0.2
# They cannot move the best prices above any floor, so they need not compile that search again. Any other setting may.
_NO_BEARING = (
    *POLICY_SETTINGS,
    *("episode_length", "margin_floor", "margin_floor_patience", "history", "train_history", "sellers"),
)


class Oracle(NamedTuple):
    """prices: (P,). objective: (), per step."""

    prices: jax.Array
    objective: jax.Array


class _Terms(NamedTuple):
    """Each product's expected margin, its part of `agent_prob`, and what parts add, each (shares, ..., P)."""

    margin: jax.Array
    agent_prob: jax.Array
    added: jax.Array


def oracle_settings(settings: Settings) -> Settings:
    return dataclasses.replace(settings, **{name: getattr(Settings, name) for name in _NO_BEARING})


def find_oracle(settings: Settings, market: Market) -> Oracle:
    """The best prices that clear the margin floor, in a canonical `market`, which may be traced."""
    floor, settings = binding_floor(settings), oracle_settings(settings)
    best = _best_prices(settings, market)
    if floor == NO_FLOOR:
        return cast(Oracle, best)
    is_low = _is_low(floor, market, best.prices)
    on_floor = functools.partial(_best_on_floor, settings, floor, market, best.prices)
    if isinstance(is_low, jax.core.Tracer):
        return cast(Oracle, jax.lax.cond(is_low, on_floor, lambda: best))
    # The second search is seldom needed, and so is seldom compiled.
    return cast(Oracle, on_floor() if is_low else best)


@jax.jit
def _is_low(floor: float, market: Market, prices: jax.Array) -> jax.Array:
    return cast(jax.Array, can_be_lifted(floor, at_rest(market, prices).market, prices))


def best_on_floor(settings: Settings, floor: float, market: Market, prices: jax.Array) -> Oracle:
    """The best prices that clear `floor`, where the best of all, `prices` (P,), do not.

    The floor is on the mean markup, so it may pay to spread the rise, or to give up the product that earns least.
    """
    earned = expected_books(settings, market, prices, prices).by_product
    resting = at_rest(market, prices).market
    spared = jnp.argmin(earned * resting.unit_cost / jnp.maximum(market.price_high - prices, 1e-9))
    starts = jnp.stack([prices, prices.at[spared].set(market.price_high[spared])])
    found = jax.vmap(lambda start: _climb(settings, market, start, functools.partial(lifted, floor, resting)))(starts)
    return cast(Oracle, jax.tree.map(lambda column: column[found.objective.argmax()], found))


def best_prices(settings: Settings, market: Market) -> Oracle:
    """Whatever the margin floor: searches a grid for each product, then refines on the true objective.

    Without parts, products interact only through the leakage and the adversary. Where the adversary is torn
    between two shares, the best prices are those for a share in between, hence the several starts.
    """
    grid = _price_grid(at_rest(market, jnp.sqrt(market.price_low * market.price_high)).market)
    start_shares = agent_shares(market, _STARTING_SHARES if settings.robust_points > 1 else 1)
    shares, n_starts = agent_shares(market, settings.robust_points), len(start_shares)
    # Each call of `_terms` is slow to trace and compile, so one call serves both kinds of share.
    on_grid = _terms(settings, market, grid, jnp.concatenate([start_shares, shares]))
    starts = jnp.take_along_axis(grid, on_grid.margin[:n_starts].argmax(axis=1), axis=0)
    start, held = _best_of(settings, market, starts)
    first = _moves(market, start.prices, held, grid, _Terms(*(term[n_starts:] for term in on_grid)))

    def zoom(candidates: jax.Array, width: jax.Array) -> tuple[jax.Array, Oracle]:
        best, held = _best_of(settings, market, candidates)
        nearby = best.prices * jnp.exp(width * jnp.linspace(-1.0, 1.0, 7)[:, None])
        nearby = jnp.clip(nearby, market.price_low, market.price_high)
        return _moves(market, best.prices, held, nearby, _terms(settings, market, nearby, shares)), best

    # The last round is only there to judge the moves of the one before.
    rounds = jax.lax.scan(zoom, first, 0.1 * 0.4 ** jnp.arange(_ZOOMS + 1))[1]
    best = Oracle(rounds.prices[-1], rounds.objective[-1])
    return _climb(settings, market, best.prices) if market.parts else best


_best_prices = jax.jit(best_prices, static_argnums=0)
_best_on_floor = jax.jit(best_on_floor, static_argnums=(0, 1))


def _price_grid(market: Market) -> jax.Array:
    """(G, P): prices across the bounds, and at each curve's landmarks."""
    floor = jnp.maximum(market.price_low, market.profit_weight * market.unit_cost)
    across = floor * (market.price_high / floor) ** jnp.linspace(0.0, 1.0, 24)[:, None]
    landmarks = [call(curve, "landmarks", market, floor) for curve in curves_of(market.parts)]
    grid = jnp.concatenate([across, *(prices for prices in landmarks if prices is not None)])
    return jnp.clip(grid, market.price_low, market.price_high)


def _terms(settings: Settings, market: Market, prices: jax.Array, shares: jax.Array) -> _Terms:
    """For candidate `prices` (G, P) and `shares` (K,), terms of shape (K, G, P)."""

    def of_one(prices: jax.Array) -> _Terms:
        demand = at_rest(market, prices)
        traffic, paid, added = jax.vmap(functools.partial(resting_step, settings, demand, prices))(shares)
        agent_prob = mean_agent_prob(settings, market, traffic.agent_prob, traffic.visits.sum(axis=-1, keepdims=True))
        return _Terms(unit_margin(demand.market, paid) * traffic.units, agent_prob, added)

    return jax.vmap(of_one, out_axes=1)(prices)


def _best_of(settings: Settings, market: Market, candidates: jax.Array) -> tuple[Oracle, _Terms]:
    """The best of the price vectors `candidates` (G, P), and its terms (K, 1, P)."""
    terms = _terms(settings, market, candidates, agent_shares(market, settings.robust_points))
    objectives = objective(market, terms.margin.sum(-1), terms.agent_prob.sum(-1), -terms.added.sum(-1)).min(axis=0)
    best = objectives.argmax()
    return Oracle(candidates[best], objectives.max()), _Terms(*(term[:, best, None] for term in terms))


def _moves(market: Market, prices: jax.Array, held: _Terms, options: jax.Array, moved: _Terms) -> jax.Array:
    """(4, P): the price vectors to try next, from each product's best of `options` (G, P) with the others held.

    `held` are the terms of `prices`, and `moved` those of `options`.
    """
    margin, agent_prob, added = (old.sum(-1, keepdims=True) - old + new for old, new in zip(held, moved, strict=True))
    objectives = objective(market, margin, agent_prob, -added).min(axis=0)
    choice = jnp.take_along_axis(options, objectives.argmax(axis=0)[None], axis=0)[0]
    # An unvisited product gains from no move, and stays where it started.
    choice = jnp.where(market.popularity > 0, choice, prices)
    gains = objectives.max(axis=0)
    one_move = jnp.where(jnp.arange(len(prices)) == gains.argmax(), choice, prices)
    return jnp.stack([prices, choice, 0.5 * (prices + choice), one_move])


class Climbing(NamedTuple):
    """A search by the signs of a slope (Rprop). stride: in log price. way: the signs of the last move."""

    prices: jax.Array
    stride: jax.Array
    way: jax.Array

    @classmethod
    def start(cls, prices: jax.Array) -> Climbing:
        return cls(prices, jnp.full_like(prices, _FIRST_STRIDE), jnp.zeros_like(prices))

    def moved(self, slope: jax.Array, market: Market) -> Climbing:
        way = jnp.sign(jnp.nan_to_num(slope))
        stride = jnp.minimum(self.stride * jnp.where(way * self.way < 0, 0.5, 1.2), _LONGEST_STRIDE)
        return Climbing(jnp.clip(self.prices * jnp.exp(way * stride), market.price_low, market.price_high), stride, way)


def _climb(
    settings: Settings,
    market: Market,
    prices: jax.Array,
    allowed: Callable[[jax.Array], jax.Array] = lambda prices: prices,
) -> Oracle:
    """Follows the signs of the gradient (Rprop), where a part or the floor ties one product's price to another's."""

    def value(prices: jax.Array) -> jax.Array:
        prices = allowed(prices)
        return expected_books(settings, market, prices, prices).metrics["objective"]

    def one_move(now: Climbing, _: None) -> tuple[Climbing, Oracle]:
        found, slope = jax.value_and_grad(value)(now.prices)
        return now.moved(slope, market), Oracle(allowed(now.prices), found)

    tried = jax.lax.scan(one_move, Climbing.start(prices), length=_CLIMBS)[1]
    return jax.tree.map(lambda column: column[tried.objective.argmax()], tried)


def has_buyers(settings: Settings, market: Market, best: jax.Array) -> jax.Array:
    """Whether an oracle's objective is positive by more than rounding, for markets with any leading axes."""
    return best > 1e-10 * settings.n_sessions * market.price_low.min(axis=-1)
