"""Demand, the adversary and the books: one step of the market, without its randomness."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.market.outcomes import outcome_tables
from phantom_market.market.params import Market
from phantom_market.market.settings import Settings

METRICS = (
    "objective",
    "revenue",
    "profit",
    "units",
    "proxy_revenue",
    "agent_prob",
    "coi_leakage",
    "ux_penalty",
    "alpha_adv",
)


class Willing(NamedTuple):
    """The chance that a visitor would buy at the price asked, each (..., P)."""

    person: jax.Array
    agent: jax.Array


class Traffic(NamedTuple):
    """What the shop records in one step: sums over each product's sessions, each (..., P)."""

    visits: jax.Array
    weight: jax.Array
    units: jax.Array
    agent_prob: jax.Array


class Books(NamedTuple):
    """metrics: a scalar for each name in `METRICS`. by_product: (P,), which sums to the objective."""

    metrics: dict[str, jax.Array]
    by_product: jax.Array


def share_above(price: jax.Array, mean: jax.Array, cv: jax.Array) -> jax.Array:
    """The share of normally distributed valuations that lie above `price`."""
    return 0.5 * jax.lax.erfc((price - mean) / (cv * mean) * 0.5**0.5)


def willingness(market: Market, prices: jax.Array) -> Willing:
    beats_one_quote = jnp.clip((market.price_high - prices) / (market.price_high - market.price_low), 0.0, 1.0)
    # exp(q log x) is much cheaper than a power, and with the floor 0^0 is 1.
    beats_all = jnp.exp(market.agent_quotes * jnp.log(jnp.maximum(beats_one_quote, 1e-37)))
    beats_all = jnp.where((beats_one_quote == 0) & (market.agent_quotes > 0), 0.0, beats_all)
    return Willing(
        person=share_above(prices, market.valuation, market.valuation_cv),
        agent=share_above(prices, market.agent_discount * market.valuation, market.agent_cv) * beats_all,
    )


def expected_traffic(settings: Settings, market: Market, willing: Willing, share: jax.Array | float) -> Traffic:
    """The mean traffic when agents make `share` of the visits."""
    means = outcome_tables(settings.behaviour, settings.max_session_steps).means
    visits = settings.n_sessions * market.popularity

    def total(column: int) -> jax.Array:
        person = means[0, column] + (means[1, column] - means[0, column]) * willing.person
        agent = means[2, column] + (means[3, column] - means[2, column]) * willing.agent
        return visits * ((1 - share) * person + share * agent)

    return Traffic(*(total(column) for column in range(4)))


def agent_shares(market: Market, points: int) -> jax.Array:
    """(points,): the shares that the adversary may pick, lowest first."""
    if points == 1:
        return market.alpha[None]
    low = jnp.maximum(market.alpha - market.robust_radius, 0.0)
    high = jnp.minimum(market.alpha + market.robust_radius, 1.0)
    return low + (high - low) * (jnp.arange(points) / (points - 1))


def unit_margin(market: Market, prices: jax.Array) -> jax.Array:
    return prices - market.profit_weight * market.unit_cost


def kept_share(market: Market, agent_prob: jax.Array) -> jax.Array:
    """The share of its margin that the shop keeps after leaking price information."""
    return jnp.clip(1 - market.lambda_coi * market.info_value * agent_prob, 0.0, 1.0)


def ux_rate(market: Market, prices: jax.Array, previous: jax.Array) -> jax.Array:
    """The penalty on a price change, for each unit of cost."""
    change = (prices - previous) / previous
    return market.eta_ux * jnp.mean(jnp.abs(change) + 0.5 * jnp.maximum(change, 0.0))


def adversary(
    settings: Settings, market: Market, willing: Willing, prices: jax.Array, previous: jax.Array
) -> jax.Array:
    """The share of agents with the lowest expected objective; the lowest share in a tie."""
    shares = agent_shares(market, settings.robust_points)

    def totals(share: float) -> tuple[jax.Array, ...]:
        traffic = expected_traffic(settings, market, willing, share)
        return (
            jnp.sum(unit_margin(market, prices) * traffic.units),
            jnp.sum(market.unit_cost * traffic.units),
            jnp.sum(traffic.agent_prob) / settings.n_sessions,
        )

    # Each total is linear in the share, so two passes over the products serve every candidate.
    margin, cost, agent_prob = (
        people + shares * (agents - people) for people, agents in zip(totals(0.0), totals(1.0), strict=True)
    )
    objectives = margin * kept_share(market, agent_prob) - ux_rate(market, prices, previous) * cost
    return shares[jnp.argmin(objectives)]


def close_books(
    settings: Settings, market: Market, traffic: Traffic, prices: jax.Array, previous: jax.Array, share: jax.Array
) -> Books:
    agent_prob = traffic.agent_prob.sum() / settings.n_sessions
    cost = market.unit_cost * traffic.units
    penalty = ux_rate(market, prices, previous) * cost
    by_product = unit_margin(market, prices) * traffic.units * kept_share(market, agent_prob) - penalty
    metrics = {
        "objective": by_product.sum(),
        "revenue": jnp.sum(prices * traffic.units),
        "profit": jnp.sum((prices - market.unit_cost) * traffic.units),
        "units": traffic.units.sum(),
        "proxy_revenue": jnp.sum(prices * traffic.weight),
        "agent_prob": agent_prob,
        "coi_leakage": agent_prob * market.info_value,
        "ux_penalty": penalty.sum(),
        "alpha_adv": share,
    }
    return Books(metrics, by_product)


def expected_books(settings: Settings, market: Market, prices: jax.Array, previous: jax.Array) -> Books:
    """The books of the mean traffic at `prices` (P,), at the adversary's share."""
    willing = willingness(market, prices)
    share = adversary(settings, market, willing, prices, previous)
    return close_books(settings, market, expected_traffic(settings, market, willing, share), prices, previous, share)
