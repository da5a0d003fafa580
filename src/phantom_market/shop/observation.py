"""Observation version 1 summarises the shop's own records, in features that do not depend on the currency.

The functions here take only what a shop knows, so no hidden field can reach a policy.
"""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.shop.knowledge import Catalogue, News, Traffic
from phantom_market.shop.layout import WINDOWS
from phantom_market.shop.outcomes import visitor_outcomes
from phantom_market.shop.settings import Settings

_FAST, _SLOW = 0.4, 0.9
# The local window forgets as the price moves, and hardly with time.
_LOCAL, _LOCAL_PER_LOG_PRICE = 0.995, 4.0


class Records(NamedTuple):
    """The running sums behind an observation.

    traffic: fading sums, each (windows, P).
    offset: (windows, P), the sum over those visits of log(price now / price then).
    sold, sold_offset: (P,), the units of the whole episode, and the same sum over them.
    """

    traffic: Traffic
    offset: jax.Array
    sold: jax.Array
    sold_offset: jax.Array


class Signals(NamedTuple):
    """Rates on scales that do not depend on the behaviour.

    interest, sales: weight and purchases per visit, 0 for unwilling people and 1 for willing ones.
    agents: the agent probability that `interest` does not explain, 0 for people and 1 for unwilling agents.
    """

    interest: jax.Array
    sales: jax.Array
    agents: jax.Array


def empty_records(n_products: int) -> Records:
    windows, products = jnp.zeros((len(WINDOWS), n_products), jnp.float32), jnp.zeros(n_products, jnp.float32)
    return Records(Traffic(windows, windows, windows, windows), windows, products, products)


def update_records(records: Records, traffic: Traffic, prices: jax.Array, previous: jax.Array) -> Records:
    move = jnp.log(prices / previous)
    local = _LOCAL * jnp.exp(-_LOCAL_PER_LOG_PRICE * jnp.abs(move))
    kept = jnp.stack([jnp.full_like(move, _FAST), jnp.full_like(move, _SLOW), local])
    return Records(
        traffic=Traffic(*(kept * old + new for old, new in zip(records.traffic, traffic, strict=True))),
        offset=kept * (records.offset + move * records.traffic.visits),
        sold=records.sold + traffic.units,
        sold_offset=records.sold_offset + move * records.sold,
    )


def start_records(
    listed: jax.Array, eta_ux: jax.Array, news: News, catalogue: Catalogue, prices: jax.Array, seed: jax.Array
) -> Records:
    return empty_records(len(listed))


def add_step(
    settings: Settings,
    records: Records,
    traffic: Traffic,
    prices: jax.Array,
    previous: jax.Array,
    news: News,
    cost: jax.Array,
) -> Records:
    """A step that sold out counts as no visits, since its sales are only a lower bound on demand."""
    uncensored = Traffic(*(jnp.where(news.sold_out, 0.0, column) for column in traffic))
    return update_records(records, uncensored, prices, previous)


def signals(settings: Settings, traffic: Traffic, prior_visits: float) -> Signals:
    """Rates shrunk by `prior_visits` imaginary visits. The scales come from the kernels that the shop believes."""
    unwilling, willing, agent, _ = visitor_outcomes(settings.as_believed).means.tolist()

    def span(difference: float) -> float:
        return difference if abs(difference) > 1e-3 else 1.0

    visits = traffic.visits + prior_visits
    interested = (traffic.weight - unwilling[1] * traffic.visits) / span(willing[1] - unwilling[1])
    slope = willing[3] - unwilling[3]
    unexplained = traffic.agent_prob - unwilling[3] * traffic.visits - slope * interested
    of_an_agent = agent[3] - unwilling[3] - slope * (agent[1] - unwilling[1]) / span(willing[1] - unwilling[1])
    return Signals(
        interest=(interested + 0.4 * prior_visits) / visits,
        sales=traffic.units / (visits * span(willing[2])),
        agents=unexplained / (visits * span(of_an_agent)),
    )


def observe(
    settings: Settings, catalogue: Catalogue, prices: jax.Array, records: Records, elapsed: jax.Array
) -> jax.Array:
    """float32 (observation_size,), in the order of `layout.py`."""
    width = jnp.log(catalogue.price_high / catalogue.price_low)
    position = jnp.log(prices / catalogue.price_low) / width
    visits = records.traffic.visits
    own = signals(settings, records.traffic, prior_visits=2.0)
    products = [
        position,
        width,
        jnp.maximum(1 - catalogue.unit_cost / prices, -1.0),
        *own.interest,
        *own.sales,
        *(records.offset / (visits + 0.1)),
        visits[-1] / (visits[-1] + 100),
        records.sold_offset / (records.sold + 0.5),
        records.sold / (records.sold + 15),
    ]
    totals = jax.tree.map(lambda sums: sums.sum(axis=-1), records)
    pooled = signals(settings, totals.traffic, prior_visits=10.0)
    shop = [
        jnp.stack([elapsed, position.mean()]),
        pooled.interest,
        pooled.sales,
        totals.offset / (totals.traffic.visits + 0.1),
        pooled.agents,
        jnp.stack([totals.sold_offset / (totals.sold + 0.5), totals.sold / (totals.sold + 40)]),
    ]
    return jnp.concatenate([jnp.stack(products, axis=-1).ravel(), *shop]).astype(jnp.float32)
