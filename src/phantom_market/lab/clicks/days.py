"""Simulates the days behind an event log. Each day is one step of the market, at constant prices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from phantom_market.market import effects
from phantom_market.market.declarations import tells_buyers_apart
from phantom_market.market.demand import crowd_of, demand_at
from phantom_market.market.fields import Parts, without_own
from phantom_market.market.params import as_market
from phantom_market.market.runtime.programs import in_32_bits
from phantom_market.market.trade import mean_trade, rested
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.settings import Settings

PERSON, AGENT, WATCHER = range(3)


class Days(NamedTuple):
    """visits, chances: (days, actor, P), the relative visits and the chance of being willing.

    The actor `WATCHER` is any agent that buys for certain. limits: (days, P), the most that can be sold.
    """

    visits: NDArray
    chances: NDArray
    limits: NDArray


@in_32_bits
def play_days(
    settings: Settings,
    fields: Mapping[str, Any],
    prices: NDArray,
    parts: Parts,
    days: int,
    seed: int,
    wanted: NDArray | None = None,
) -> Days:
    """The parts see mean sales, unless the purchases that the log's visitors `wanted` (days, P) are given."""
    # Disguise is applied to each session, so that the log can say who was an agent.
    if "agent_stealth" in without_own(fields, parts):
        fields = {**fields, "agent_stealth": 0.0}
    market = as_market(fields, parts)
    held = jnp.asarray(prices, np.float32)
    unlimited = jnp.full_like(held, np.inf)

    def one_day(states: Any, day: tuple[jax.Array, Any]) -> tuple[Any, Days]:
        key, units = day
        demand = demand_at(effects.today(market, states), states, held)
        if not tells_buyers_apart(market.parts):
            crowd = crowd_of(demand, 1, demand.market.alpha)
            found: Any = jnp.stack(crowd[:2]), jnp.stack(crowd.willing), unlimited
            return effects.next_states(market, states, held, Traffic(*[0 * held] * 4), key), Days(*found)
        trade = mean_trade(settings, demand, held, demand.market.alpha)
        limit = unlimited if trade.limit is None else trade.limit
        traffic = trade.traffic if units is None else trade.traffic._replace(units=jnp.minimum(units, jnp.floor(limit)))
        states = effects.after_sales(demand.market, trade.states, held, trade.sales(traffic.units))
        willing = jnp.stack([trade.classes[1], trade.classes[3], sum(trade.classes[4:], 0 * held)])
        visits = willing + jnp.stack([trade.classes[0], trade.classes[2], 0 * held])
        found = visits, willing / jnp.maximum(visits, 1e-30), limit
        return effects.next_states(market, states, held, traffic, key), Days(*found)

    first, *_ = keys = jax.random.split(jax.random.PRNGKey(seed), days + 1)
    states = effects.start_states(market, held, first)
    states = rested(settings, demand_at(effects.today(market, states), states, held), held, market.alpha).states
    return Days(*(np.asarray(column, float) for column in jax.lax.scan(one_day, states, (keys[1:], wanted))[1]))
