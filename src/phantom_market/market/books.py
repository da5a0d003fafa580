"""Computes the accounts, or "books", of one step: the objective and the other metrics.

It also holds the adversary, which picks the share of agents that is worst for the shop, and the margin floor.
Nothing here draws random numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.common.arrays import Array, namespace
from phantom_market.market import effects
from phantom_market.market.buyers import mean_visits, part_of, price_paid, traffic_of
from phantom_market.market.declarations import has_delegates, part_metrics, tells_buyers_apart
from phantom_market.market.demand import Demand, at_rest
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Sales, any_overrides, built_in_field
from phantom_market.market.parts.core import BUYER_METRICS, METRICS
from phantom_market.market.trade import Trade, mean_trade, rested
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import NO_FLOOR, Settings


class Books(NamedTuple):
    """metrics: a scalar for each of `metric_names`. by_product: (P,), which sums to the objective."""

    metrics: dict[str, jax.Array]
    by_product: jax.Array


def metric_names(market: Market) -> tuple[str, ...]:
    if not tells_buyers_apart(market.parts):
        return METRICS
    return (*METRICS, *BUYER_METRICS, *part_metrics(market.parts))


def has_crowd(market: Market) -> bool:
    return has_delegates(market.parts) or any_overrides(market.parts, "crowd", "change_orders")


def expected_traffic(settings: Settings, demand: Demand, share: jax.Array | float) -> Traffic:
    """The mean traffic when agents make `share` of the usual visits, before parts change or limit the orders."""
    means, market, willing = visitor_outcomes(settings).means, demand.market, demand.willing
    if has_crowd(market):
        return traffic_of(settings, mean_visits(settings, demand, share))
    visits = settings.n_sessions * market.popularity

    def total(column: int) -> jax.Array:
        person = means[0, column] + (means[1, column] - means[0, column]) * willing.person
        agent = means[2, column] + (means[3, column] - means[2, column]) * willing.agent
        return visits * ((1 - share) * person + share * agent)

    return Traffic(*(total(column) for column in range(4)))


def agent_shares(market: Market, points: int) -> Array:
    """(points, ...): the shares that the adversary may pick, lowest first, in one market or in many."""
    if points == 1:
        return market.alpha[None]
    xp = namespace(market.alpha, market.robust_radius)
    low = xp.maximum(market.alpha - market.robust_radius, 0.0)
    high = xp.minimum(market.alpha + market.robust_radius, 1.0)
    return low + (high - low) * (xp.arange(points, dtype=low.dtype) / (points - 1)).reshape(-1, *[1] * low.ndim)


def unit_margin(market: Market, prices: jax.Array) -> jax.Array:
    return prices - market.profit_weight * market.unit_cost


def objective(market: Market, margin: jax.Array, agent_prob: jax.Array, penalty: jax.Array | float = 0.0) -> jax.Array:
    """What the shop keeps of its `margin` after leaking price information, less the `penalty` on its price changes."""
    return margin * jnp.clip(1 - market.lambda_coi * market.info_value * agent_prob, 0.0, 1.0) - penalty


def ux_rate(market: Market, prices: jax.Array, previous: jax.Array) -> jax.Array:
    """The penalty on a price change, for each unit of cost."""
    change = (prices - previous) / previous
    felt = jnp.abs(change) + 0.5 * jnp.maximum(change, 0.0)
    if built_in_field(market, "traffic") is None:
        return market.eta_ux * jnp.mean(felt)
    return market.eta_ux * jnp.mean(felt, where=(market.popularity > 0) | (market.traffic == 0))


def mean_agent_prob(settings: Settings, market: Market, total: jax.Array, visits: jax.Array) -> jax.Array:
    return total / (jnp.maximum(visits, 1e-9) if has_crowd(market) else settings.n_sessions)


def adversary(settings: Settings, demand: Demand, prices: jax.Array, previous: jax.Array) -> jax.Array:
    """The share of agents with the lowest expected objective; the lowest share in a tie.

    It judges by this step's visitors, and looks neither at the stock nor at those who wait.
    """
    market = demand.market
    shares = agent_shares(market, settings.robust_points)

    def totals(share: float) -> tuple[jax.Array, ...]:
        traffic = expected_traffic(settings, demand, share)
        return (
            jnp.sum(unit_margin(market, price_paid(settings, demand, prices, share)) * traffic.units),
            jnp.sum(market.unit_cost * traffic.units),
            jnp.sum(traffic.agent_prob),
            jnp.sum(traffic.visits),
        )

    # Each total is linear in the share, so two passes over the products serve every candidate.
    margin, cost, total_prob, visits = (
        people + shares * (agents - people) for people, agents in zip(totals(0.0), totals(1.0), strict=True)
    )
    agent_prob = mean_agent_prob(settings, market, total_prob, visits)
    objectives = objective(market, margin, agent_prob, ux_rate(market, prices, previous) * cost)
    return shares[jnp.argmin(objectives)]


def close_books(
    settings: Settings,
    market: Market,
    traffic: Traffic,
    prices: jax.Array,
    previous: jax.Array,
    share: jax.Array,
    paid: jax.Array,
) -> Books:
    """`prices` are those of the list, and `paid` (P,) is the mean price of a unit."""
    agent_prob = mean_agent_prob(settings, market, traffic.agent_prob.sum(), traffic.visits.sum())
    cost = market.unit_cost * traffic.units
    penalty = ux_rate(market, prices, previous) * cost
    by_product = objective(market, unit_margin(market, paid) * traffic.units, agent_prob, penalty)
    metrics = {
        "objective": by_product.sum(),
        "revenue": jnp.sum(paid * traffic.units),
        "profit": jnp.sum((paid - market.unit_cost) * traffic.units),
        "units": traffic.units.sum(),
        "proxy_revenue": jnp.sum(prices * traffic.weight),
        "agent_prob": agent_prob,
        "coi_leakage": agent_prob * market.info_value,
        "ux_penalty": penalty.sum(),
        "alpha_adv": share,
    }
    return Books(metrics, by_product)


def books_of_trade(
    settings: Settings,
    market: Market,
    trade: Trade,
    traffic: Traffic,
    prices: jax.Array,
    previous: jax.Array,
    share: jax.Array,
) -> Books:
    """`close_books` for `traffic`, mean or drawn, with the parts' entries and the buyers' metrics."""
    books = close_books(settings, market, traffic, prices, previous, share, trade.paid)
    sales = trade.sales(traffic.units)
    added = effects.entries(market, trade.states, prices, sales)
    totals = {name: books.metrics[name] + getattr(added, name).sum() for name in ("objective", "profit")}
    metrics = books.metrics | totals | _buyer_metrics(market, sales, trade.watchers_paid) | dict(added.metrics)
    return Books(metrics, books.by_product + added.objective)


def _buyer_metrics(market: Market, sales: Sales, watchers_paid: jax.Array) -> dict[str, jax.Array]:
    """The cost of information is the mean price paid less the lowest allowed. It is 0 where nobody bought."""
    others = sales.units - sales.watchers
    by_watchers = (watchers_paid - market.price_low) * sales.watchers
    by_others = (sales.paid - market.price_low) * others + (sales.paid - watchers_paid) * sales.watchers
    costs = part_of(by_watchers.sum(), sales.watchers.sum()), part_of(by_others.sum(), others.sum())
    return dict(zip(BUYER_METRICS, (sales.watchers.sum(), *costs), strict=True))


class Resting(NamedTuple):
    """A step at rest: its mean traffic, the mean price paid (P,), and what parts add to each product's objective."""

    traffic: Traffic
    paid: jax.Array
    added: jax.Array


def resting_step(settings: Settings, demand: Demand, prices: jax.Array, share: jax.Array) -> Resting:
    """For a rough search. It leaves out changes of orders: they are slow to compile, and at rest mostly delays."""
    if not tells_buyers_apart(demand.market.parts):
        return Resting(expected_traffic(settings, demand, share), prices, jnp.zeros_like(prices))
    trade = mean_trade(settings, demand, prices, share, changes_orders=False)
    added = effects.entries(demand.market, trade.states, prices, trade.sales(trade.traffic.units))
    return Resting(trade.traffic, trade.paid, added.objective)


def expected_books(settings: Settings, market: Market, prices: jax.Array, previous: jax.Array) -> Books:
    """The books of the mean traffic at `prices` (P,), at rest and at the adversary's share."""
    return mean_books(settings, at_rest(market, prices), prices, previous)


def mean_books(settings: Settings, demand: Demand, prices: jax.Array, previous: jax.Array) -> Books:
    share = adversary(settings, demand, prices, previous)
    if not tells_buyers_apart(demand.market.parts):
        traffic = expected_traffic(settings, demand, share)
        return close_books(settings, demand.market, traffic, prices, previous, share, paid=prices)
    trade = mean_trade(settings, rested(settings, demand, prices, share), prices, share)
    return books_of_trade(settings, demand.market, trade, trade.traffic, prices, previous, share)


# The margin floor ends an episode in which the mean markup stays below it. The oracle's prices respect it too,
# by this much, so that rounding cannot take a policy that walks to them below the floor.
_CLEARANCE = 1e-4


def mean_markup(market: Market, prices: Array) -> Array:
    """For markets and prices with any leading axes. A product that costs nothing clears any floor."""
    return ((prices - market.unit_cost) / namespace(prices, market.unit_cost).maximum(market.unit_cost, 1e-12)).mean(-1)


def binding_floor(settings: Settings) -> float:
    """The floor, unless an episode is too short for it to cost a step."""
    can_end_early = settings.margin_floor_patience < settings.episode_length
    return max(settings.margin_floor, NO_FLOOR) if can_end_early else NO_FLOOR


def can_be_lifted(floor: float, market: Market, prices: Array) -> Array:
    """Whether `prices` are below the floor, in a market whose bounds admit others."""
    return (mean_markup(market, prices) < floor) & (mean_markup(market, market.price_high) >= floor)


def lifted(floor: float, market: Market, prices: Array) -> Array:
    """`prices` (P,), each moved the same share of the way to its upper bound, until they clear the floor."""
    xp, markup = namespace(prices), mean_markup(market, prices)
    room = mean_markup(market, market.price_high) - markup
    share = xp.clip((floor + _CLEARANCE - markup) / xp.maximum(room, 1e-9), 0.0, 1.0)
    return prices + xp.where(markup + room >= floor, share, 0.0) * (market.price_high - prices)
