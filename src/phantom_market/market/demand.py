"""Computes the probability that a visitor would buy at given prices, in NumPy or JAX.

It applies the market's demand curve, then the rival quotes that agents compare, and then the market's parts.
"""

from __future__ import annotations

from typing import NamedTuple

from phantom_market.common.arrays import Array, namespace
from phantom_market.market import effects
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Crowd, Willing, overrides
from phantom_market.market.parts.core import on_curve


class Demand(NamedTuple):
    """All that a step's traffic depends on but the adversary: today's market, its parts' states, and who would buy."""

    market: Market
    states: States
    willing: Willing


def willingness(market: Market, prices: Array) -> Willing:
    """At `prices` (P,), by the curve and the agents' quotes alone."""
    xp = namespace(prices, market.price_high)
    beats_one_quote = xp.clip((market.price_high - prices) / (market.price_high - market.price_low), 0.0, 1.0)
    # exp(q log x) is much cheaper than a power, and with the floor 0^0 is 1.
    beats_all = xp.exp(market.agent_quotes * xp.log(xp.maximum(beats_one_quote, 1e-37)))
    beats_all = xp.where((beats_one_quote == 0) & (market.agent_quotes > 0), 0.0, beats_all)
    return Willing(on_curve(market, "people", prices), on_curve(market, "agents", prices) * beats_all)


def demand_at(today: Market, states: States, prices: Array) -> Demand:
    willing = willingness(today, prices)
    for part, state in zip(today.parts, states, strict=True):
        if overrides(part, "willing"):
            changed = effects.call(part, "willing", today, state, prices, willing, like=willing)
            willing = Willing(*(namespace(chance).clip(chance, 0.0, 1.0) for chance in changed))
    return Demand(today, states, willing)


def at_rest(market: Market, prices: Array) -> Demand:
    """The demand in the steady state ("at rest"), once `prices` (P,) have been held for ever."""
    states = effects.rest_states(market, prices)
    return demand_at(effects.today(market, states), states, prices)


def crowd_of(demand: Demand, n_sessions: int, share: Array) -> Crowd:
    """The mean visits when agents make `share` of the usual ones."""
    visits = n_sessions * demand.market.popularity
    return effects.crowd(demand.market, demand.states, Crowd((1 - share) * visits, share * visits, demand.willing))


def class_visits(crowd: Crowd) -> list[Array]:
    """The mean visits (P,) of each class, 2 * is_agent + willing."""
    people, agents = crowd.people * crowd.willing.person, crowd.agents * crowd.willing.agent
    return [crowd.people - people, people, crowd.agents - agents, agents]


def over_classes(of_one: Array, classes: list[Array]) -> Array:
    """The total of a figure, from each class's value for one visit."""
    return sum(value * visits for value, visits in zip(of_one, classes, strict=True))
