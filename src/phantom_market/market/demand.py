"""Computes the probability that a visitor would buy at given prices, in NumPy or JAX.

It applies the market's demand curve, then the rival quotes that agents compare, and then the market's parts. Where
parts ask buyers other prices than the listed ones, it does so for each kind of session, which needs JAX.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from phantom_market.common.arrays import Array, namespace
from phantom_market.market import effects
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Crowd, Mix, Part, Willing, overrides
from phantom_market.market.parts.core import on_curve


class ByBuyer(NamedTuple):
    """Something for each kind of buyer. Delegates are the agents that people send, and browsers are all others."""

    people: Any
    delegates: Any
    browsers: Any


class Deals(NamedTuple):
    """The K kinds of session of one kind of buyer.

    price: (K, P). worth: (K, 1), the factor on what the buyer would pay. willing: (K, P), the chance of having such
    a session and being willing to buy in it.
    """

    price: Array
    worth: Array
    willing: Array

    @property
    def share(self) -> Array:
        """(K, P): of the purchases."""
        return self.willing / jnp.maximum(self.willing.sum(axis=0), 1e-12)

    def paid(self, prices: Array) -> Array:
        """(P,): the mean price of a purchase. Where nobody buys, it is the list price."""
        return prices + jnp.sum(self.share * (self.price - prices), axis=0)


class Demand(NamedTuple):
    """All that a step's traffic depends on but the adversary: today's market, its parts' states, and who would buy.

    deals: the `Deals` of each kind of buyer, or None if all pay the list price.
    """

    market: Market
    states: States
    willing: Willing
    deals: ByBuyer | None = None

    def as_delegated(self) -> Demand:
        """With people as willing as they are at the prices that their agents find."""
        if self.deals is None:
            return self
        return self._replace(willing=self.willing._replace(person=self.deals.delegates.willing.sum(axis=0)))


def willingness(market: Market, prices: Array, worth: Array = 1.0) -> Willing:
    """At `prices` (P,), by the curve and the agents' quotes alone, for buyers who would pay `worth` times the usual."""
    xp, felt = namespace(prices, market.price_high), prices / worth
    beats_one_quote = xp.clip((market.price_high - prices) / (market.price_high - market.price_low), 0.0, 1.0)
    # exp(q log x) is much cheaper than a power, and with the floor 0^0 is 1.
    beats_all = xp.exp(market.agent_quotes * xp.log(xp.maximum(beats_one_quote, 1e-37)))
    beats_all = xp.where((beats_one_quote == 0) & (market.agent_quotes > 0), 0.0, beats_all)
    return Willing(on_curve(market, "people", felt), on_curve(market, "agents", felt) * beats_all)


def demand_at(today: Market, states: States, prices: Array, swayed_by: type[Part] = Part) -> Demand:
    """At the list `prices` (P,). Only the parts of the class `swayed_by` change who is willing."""

    def willing_at(asked: Array, worth: Array = 1.0) -> Willing:
        willing = willingness(today, asked, worth)
        for part, state in zip(today.parts, states, strict=True):
            if overrides(part, "willing") and isinstance(part, swayed_by):
                changed = effects.call(part, "willing", today, state, asked, willing, like=willing)
                willing = Willing(*(namespace(chance).clip(chance, 0.0, 1.0) for chance in changed))
        return willing

    def deals_at(asked: Array, mix: Mix) -> list[Deals]:
        return [Deals(asked, mix.worth, mix.chance * chance) for chance in jax.vmap(willing_at)(asked, mix.worth)]

    if (quotes := effects.prices_offered(today, states, prices)) is None:
        return Demand(today, states, willing_at(prices))
    deals = ByBuyer(deals_at(quotes.people, quotes.people_mix)[0], *deals_at(quotes.agents, quotes.agent_mix))
    return Demand(today, states, Willing(deals.people.willing.sum(axis=0), deals.browsers.willing.sum(axis=0)), deals)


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
