"""These parts are PHANTOM's mechanism: quotes that vary by session, and buyers who send an agent to find a low one.

docs/quotes.md has the model. Its means are sums over a fixed number of points, however many sessions an agent opens.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.common.rules import SHARE, Number, count
from phantom_market.market.parts.base import BuiltIn, Field, Market, Mix, Quotes

# Below 1, so that every quote and every valuation stays above 0.
_RELATIVE_CHANGE = Number(0, 0.999)


def _even_points(n: int) -> tuple[Array, Array]:
    """Gauss-Legendre points from 0 to 1, and their weights."""
    points, weights = np.polynomial.legendre.leggauss(n)
    return np.float32((points + 1) / 2), np.float32(weights / 2)


_SIGNAL_POINTS, _SIGNAL_CHANCES = _even_points(8)
_SIGNALS = 2 * _SIGNAL_POINTS - 1
# For the lowest quote, on each side of the list price.
_QUOTE_POINTS, _QUOTE_WEIGHTS = _even_points(5)
_MOST_BENDING = 3


class Delegation(BuiltIn):
    """`market/buyers.py` turns these buyers' visits into those of agents."""

    fields: ClassVar = {
        "delegated_share": Field(0.0, SHARE, "share of would-be buyers who send an agent to buy for them")
    }
    default_observation: ClassVar[int] = 1


class SessionQuotes(BuiltIn):
    fields: ClassVar = {
        "quote_spread": Field(
            0.0, _RELATIVE_CHANGE, "largest share of the list price by which a session's quote is above or below it"
        ),
        "signal_value": Field(
            0.0, _RELATIVE_CHANGE, "largest share by which a session's signal raises or lowers what its buyer would pay"
        ),
        "agent_sessions": Field(
            1.0, count(1, 1_000_000), "number of sessions that an agent opens, to take the lowest of their quotes"
        ),
        "flag_rate": Field(0.0, SHARE, "share of people's sessions that are flagged, and so are quoted the list price"),
        "detector_power": Field(
            0.0,
            Number(0, 100),
            "standard deviations by which the shop's detector tells agents from people; it needs a flag_rate",
        ),
    }
    default_observation: ClassVar[int] = 1

    def prices_offered(self, market: Market, state: Any, prices: Array, quotes: Quotes) -> Quotes:
        xp, worth = namespace(prices), 1 + market.signal_value * _SIGNALS
        # A person is quoted for their own signal, or else is flagged.
        own = np.concatenate([_SIGNALS, 0 * _SIGNALS])
        flagged = market.flag_rate * _SIGNAL_CHANCES
        people = Mix(xp.concatenate([_SIGNAL_CHANCES - flagged, flagged]), xp.tile(worth, 2))
        # An agent's quote has nothing to do with its owner's signal, so every pair of them occurs.
        lowest, chances = _lowest_signals(market.agent_sessions, _hit_rate(market))
        agents = Mix(xp.outer(chances, _SIGNAL_CHANCES).ravel(), xp.tile(worth, len(lowest)))
        return Quotes(
            quotes.people * (1 + market.quote_spread * own[:, None]),
            quotes.agents * (1 + market.quote_spread * xp.repeat(lowest, len(worth))[:, None]),
            people,
            agents,
        )


def _hit_rate(market: Market) -> Array:
    """The chance that an agent's session is flagged."""
    from jax.scipy.special import ndtr, ndtri

    return ndtr(market.detector_power + ndtri(market.flag_rate))


def _lowest_signals(sessions: Array, hit_rate: Array) -> tuple[Array, Array]:
    """Values of the lowest signal in an agent's sessions, and their chances. A flagged session has the signal 0."""
    xp = namespace(sessions)
    # The chances that one session's signal is at least 0, and that it is above 0.
    not_below, above = (1 + hit_rate) / 2, (1 - hit_rate) / 2
    negative, negative_shares = _lowest_in_interval(sessions, not_below)
    positive, positive_shares = _lowest_in_interval(sessions, 0.0)
    none_below, all_above = not_below**sessions, above**sessions
    return (
        xp.concatenate([negative - 1, xp.zeros(1), positive]),
        xp.concatenate(
            [(1 - none_below) * negative_shares, (none_below - all_above)[None], all_above * positive_shares]
        ),
    )


def _lowest_in_interval(sessions: Array, beyond: Array) -> tuple[Array, Array]:
    """Points from 0 to 1 and their weights, for the lowest of several draws, given that it lies in that interval.

    A draw lies above the interval with the chance `beyond`, and is otherwise uniform in it.
    """
    xp = namespace(sessions)
    # Even steps in the chance of lying above a point would miss the long tail, so they are taken in a root of it.
    root = xp.minimum(sessions, _MOST_BENDING)
    first = beyond ** (sessions / root)
    roots = first + (1 - first) * _QUOTE_POINTS
    points = (1 - roots ** (root / sessions)) / xp.maximum(1 - beyond, 1e-6)
    weights = _QUOTE_WEIGHTS * roots ** (root - 1)
    return xp.clip(points, 0.0, 1.0), weights / weights.sum()
