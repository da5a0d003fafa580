"""Computes the probability that a visitor would buy at given prices, in NumPy or JAX.

It applies the market's demand curve, then the rival quotes that agents compare, and then the market's parts. Where
parts ask buyers other prices than the listed ones, or buyers choose among sellers, it does so for each kind of
session, which needs JAX.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.market import effects
from phantom_market.market.effects import States
from phantom_market.market.params import Market
from phantom_market.market.parts.base import Crowd, Mix, Part, Quotes, Willing, any_overrides, overrides
from phantom_market.market.parts.core import on_curve
from phantom_market.market.parts.sellers import choice, others_in


class ByBuyer(NamedTuple):
    """Something for each kind of buyer. Delegates are the agents that people send, and browsers are all others."""

    people: Any
    delegates: Any
    browsers: Any


class Deals(NamedTuple):
    """The K kinds of session of one kind of buyer.

    price: (K, P). worth: (K, 1), the factor on what the buyer would pay. willing: (K, P), the chance of having such
    a session and being willing to buy in it. It passes 1 where a seller wins more buyers than its own visitors.
    felt: (K, P), the price by which the buyer decides whether to buy. Among sellers, that is their price index.
    """

    price: Array
    worth: Array
    willing: Array
    felt: Array

    @property
    def share(self) -> Array:
        """(K, P): of the purchases."""
        return self.willing / jnp.maximum(self.willing.sum(axis=0), 1e-12)

    def paid(self, prices: Array) -> Array:
        """(P,): the mean price of a purchase. Where nobody buys, it is the list price."""
        return prices + jnp.sum(self.share * (self.price - prices), axis=0)


class Demand(NamedTuple):
    """All that a step's traffic depends on but the adversary: today's market, its parts' states, and who would buy.

    deals: the `Deals` of each kind of buyer, or None if all go by the list price alone.
    delegating: (P,), with `deals`, the chance that a person would buy at the prices that their agent finds.
    """

    market: Market
    states: States
    willing: Willing
    deals: ByBuyer | None = None
    delegating: Array = None

    @property
    def has_quotes(self) -> bool:
        """Whether some buyers may pay another price than the listed one."""
        return any_overrides(self.market.parts, "prices_offered")

    def as_delegated(self) -> Demand:
        """With people as willing as they are at the prices that their agents find."""
        if self.deals is None:
            return self
        return self._replace(willing=self.willing._replace(person=self.delegating))


def willingness(market: Market, prices: Array, felt: Array = None) -> Willing:
    """At `prices` (P,), by the curve and the agents' quotes alone. Buyers hold `felt` against their valuations."""
    xp, felt = namespace(prices, market.price_high), prices if felt is None else felt
    beats_one_quote = xp.clip((market.price_high - prices) / (market.price_high - market.price_low), 0.0, 1.0)
    # exp(q log x) is much cheaper than a power, and with the floor 0^0 is 1.
    beats_all = xp.exp(market.agent_quotes * xp.log(xp.maximum(beats_one_quote, 1e-37)))
    beats_all = xp.where((beats_one_quote == 0) & (market.agent_quotes > 0), 0.0, beats_all)
    return Willing(on_curve(market, "people", felt), on_curve(market, "agents", felt) * beats_all)


def demand_at(today: Market, states: States, prices: Array, swayed_by: Any = Part) -> Demand:
    """At the list `prices` (P,). Only the parts of the classes `swayed_by` change who is willing."""

    def willing_at(asked: Array, felt: Array = None) -> Willing:
        willing = willingness(today, asked, felt)
        for part, state in zip(today.parts, states, strict=True):
            if overrides(part, "willing") and isinstance(part, swayed_by):
                changed = effects.call(part, "willing", today, state, asked, willing, like=willing)
                willing = Willing(*(namespace(chance).clip(chance, 0.0, 1.0) for chance in changed))
        return willing

    def deals_of(sessions: _Sessions) -> list[Deals]:
        asked, worth, chance, felt = sessions
        return [Deals(asked, worth, chance * willing, felt) for willing in jax.vmap(willing_at)(asked, felt / worth)]

    quotes, others = effects.prices_offered(today, states, prices), others_in(today, states)
    if quotes is None and others is None:
        return Demand(today, states, willing_at(prices))
    quotes = quotes or Quotes(prices[None], prices[None], *[Mix(*np.ones((2, 1, 1), np.float32))] * 2)
    people = _Sessions(quotes.people, quotes.people_mix.worth, quotes.people_mix.chance, quotes.people)
    agents = [_Sessions(quotes.agents, quotes.agent_mix.worth, quotes.agent_mix.chance, quotes.agents)]
    if others is not None:
        people, first = people.comparing(today, others.for_people, today.people_sensitivity), today.first_offer_share
        comparing = agents[0].comparing(today, others.for_agents, today.agent_sensitivity)
        agents = [comparing.times(1 - first), agents[0].times(first)]
    by_way = ByBuyer([deals_of(people)[0]], *zip(*map(deals_of, agents), strict=True))
    # Each way of buying is summed by itself, since XLA makes slow code of a sum over arrays that were joined.
    person, delegate, agent = (sum(deals.willing.sum(axis=0) for deals in ways) for ways in by_way)
    deals = ByBuyer(*(Deals(*map(jnp.concatenate, zip(*ways, strict=True))) for ways in by_way))
    return Demand(today, states, Willing(person, agent), deals, delegate)


class _Sessions(NamedTuple):
    """As `Deals`, with each session's `chance` in place of who is willing."""

    asked: Array
    worth: Array
    chance: Array
    felt: Array

    def times(self, factor: Array) -> _Sessions:
        return self._replace(chance=self.chance * factor)

    def comparing(self, market: Market, theirs: Array, sensitivity: Array) -> _Sessions:
        index, pull = choice(market, theirs, self.asked, sensitivity)
        return self._replace(felt=index).times(pull)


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
    xp = namespace(people)
    # Buyers whom a seller wins beyond its own visitors are further visits.
    return [xp.maximum(crowd.people - people, 0.0), people, xp.maximum(crowd.agents - agents, 0.0), agents]


def over_classes(of_one: Array, classes: list[Array]) -> Array:
    """The total of a figure, from each class's value for one visit."""
    return sum(value * visits for value, visits in zip(of_one, classes, strict=True))
