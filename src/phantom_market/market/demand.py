"""Who would buy: the market's curve, the agents' quotes, and then its parts. For NumPy and JAX alike."""

from __future__ import annotations

from phantom_market.core.arrays import Array, namespace
from phantom_market.market import effects
from phantom_market.market.effects import States
from phantom_market.market.fields import curves_of
from phantom_market.market.params import Market
from phantom_market.market.parts import DEFAULT_CURVE
from phantom_market.market.parts.base import Willing


def willingness(market: Market, prices: Array, states: States = ()) -> Willing:
    """At `prices` (P,), in today's `market` with its parts in `states`."""
    xp = namespace(prices, market.price_high)
    beats_one_quote = xp.clip((market.price_high - prices) / (market.price_high - market.price_low), 0.0, 1.0)
    # exp(q log x) is much cheaper than a power, and with the floor 0^0 is 1.
    beats_all = xp.exp(market.agent_quotes * xp.log(xp.maximum(beats_one_quote, 1e-37)))
    beats_all = xp.where((beats_one_quote == 0) & (market.agent_quotes > 0), 0.0, beats_all)

    people, agents = DEFAULT_CURVE.people(market, prices), DEFAULT_CURVE.agents(market, prices)
    for index, curve in enumerate(curves_of(market.parts)[1:], start=1):
        follows_it = market.demand == index
        people = xp.where(follows_it, effects.call(curve, "people", market, prices, like=people), people)
        agents = xp.where(follows_it, effects.call(curve, "agents", market, prices, like=agents), agents)
    willing = Willing(people, agents * beats_all)
    for part, state in zip(market.parts, states, strict=True):
        changed = effects.call(part, "willing", market, state, prices, willing, like=willing)
        willing = Willing(*(xp.clip(chance, 0.0, 1.0) for chance in changed))
    return willing


def at_rest(market: Market, prices: Array) -> tuple[Market, Willing]:
    """The market, and who would buy in it, once `prices` (P,) have held for ever."""
    states = effects.rest_states(market, prices)
    market = effects.today(market, states)
    return market, willingness(market, prices, states)
