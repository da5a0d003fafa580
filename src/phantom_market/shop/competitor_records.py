"""Tracks a competitor's prices and estimates how they follow the shop's, in NumPy or JAX.

The competitor's log price is regressed on both sellers' log prices from the step before. The coefficients say how much
of a price change it follows at once, and how much in the long run.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.knowledge import News
from phantom_market.shop.observation_2 import squashed

_MEANS_KEEP, _SUMS_KEEP = 0.95, 0.99
# The prior: it does not follow, and its price keeps this share of a deviation. Each is give or take `_PRIOR_SD`.
_PRIOR_INERTIA, _PRIOR_SD = 0.5, 0.4
# The variance of what the regression cannot explain: at first, and at least.
_FIRST_NOISE, _LEAST_NOISE = 3e-4, 2e-5


class Pair(NamedTuple):
    """A figure (P,) for the shop's price and for its competitor's."""

    own: Array
    theirs: Array


class CompetitorRecords(NamedTuple):
    """Every array is (P,).

    is_seen: 1 once its price has been. price: its last log price. moves: the last changes in log price.
    deviations: the last log prices less the fading means of the causes. lead: the mean of the effect less that of the
    competitor's cause. count: the fading number of steps in those means.
    squares, both, products: the regression's fading sums. noise: the mean square of its errors.
    """

    is_seen: Array
    price: Array
    moves: Pair
    deviations: Pair
    lead: Array
    count: Array
    squares: Pair
    both: Array
    products: Pair
    noise: Array


class Response(NamedTuple):
    """Each (P,): the regression's two coefficients, and the share of the first that is evidence and not prior."""

    at_once: Array
    inertia: Array
    evidence: Array

    @property
    def lasting(self) -> Array:
        """The share of a lasting move that it follows in the end, from 0 to 1."""
        xp = namespace(self.at_once)
        return xp.clip(self.at_once / xp.clip(1 - self.inertia, 0.1, 1.2), 0.0, 1.0)


def start(news: News) -> CompetitorRecords:
    xp, is_seen = namespace(news.competitor_price), news.competitor_price > 0
    none, price = xp.zeros(is_seen.shape, np.float32), xp.log(xp.where(is_seen, news.competitor_price, 1.0))
    pair = Pair(none, none)
    return CompetitorRecords(
        is_seen.astype(np.float32), price, pair, pair, none, none, pair, none, pair, none + _FIRST_NOISE
    )


def add_step(records: CompetitorRecords, move: Array, price: Array) -> CompetitorRecords:
    """After a step whose log prices changed by `move`. The competitor's `price` is NaN where it was not seen."""
    xp, is_seen = namespace(move, price), price > 0
    log_price = xp.where(is_seen, xp.log(xp.where(is_seen, price, 1.0)), records.price)
    moves = Pair(move, records.is_seen * (log_price - records.price))
    seen = is_seen * records.is_seen
    count = (1 - seen * (1 - _MEANS_KEEP)) * records.count + seen
    # Welford's update of the means and the centred sums, so that a competitor need not start at rest.
    share = seen / xp.maximum(count, 1.0)
    weight, kept, fit = seen * (1 - share), 1 - seen * (1 - _SUMS_KEEP), response(records)
    causes = records.deviations
    effect = causes.theirs + moves.theirs - records.lead
    error = effect - fit.at_once * causes.own - fit.inertia * causes.theirs
    # An error that the prior can explain is no sign of noise.
    unlearnt = _PRIOR_SD**2 * (1 - fit.evidence) * causes.own**2 / (records.noise + _LEAST_NOISE)
    return CompetitorRecords(
        is_seen=xp.maximum(records.is_seen, is_seen),
        price=log_price,
        moves=moves,
        deviations=Pair(*((1 - share) * old + move for old, move in zip(causes, moves, strict=True))),
        lead=records.lead + share * (moves.theirs - records.lead),
        count=count,
        squares=Pair(*(kept * total + weight * cause**2 for total, cause in zip(records.squares, causes, strict=True))),
        both=kept * records.both + weight * causes.own * causes.theirs,
        products=Pair(
            *(kept * total + weight * cause * effect for total, cause in zip(records.products, causes, strict=True))
        ),
        noise=records.noise + 0.1 * weight * (error**2 / (1 + unlearnt) - records.noise),
    )


def without_following(records: CompetitorRecords) -> CompetitorRecords:
    """As if the competitor had never answered any of the shop's moves."""
    none = 0 * records.both
    return records._replace(both=none, products=records.products._replace(own=none))


def response(records: CompetitorRecords) -> Response:
    """Estimates how the competitor responds to the shop's prices, by ridge regression."""
    xp, precision = namespace(records.noise), _PRIOR_SD**2 / (records.noise + _LEAST_NOISE)
    own, theirs, both = (precision * total for total in (*records.squares, records.both))
    first, second = precision * records.products.own, precision * records.products.theirs + _PRIOR_INERTIA
    inverse = 1 / (1 + own + theirs + xp.maximum(own * theirs - both**2, 0.0))
    return Response(
        inverse * ((theirs + 1) * first - both * second),
        inverse * ((own + 1) * second - both * first),
        1 - (theirs + 1) * inverse,
    )


def features(records: CompetitorRecords, prices: Array) -> list[Array]:
    """Each (P,), in the order of `layout.COMPETITOR_FEATURES`. All are 0 until the competitor has been seen."""
    xp, fit = namespace(prices, records.price), response(records)
    found = [
        squashed(5 * (xp.log(prices) - records.price)),
        squashed(8 * records.moves.theirs),
        squashed(8 * records.deviations.theirs),
        squashed(2 * fit.at_once),
        2 * fit.lasting,
        fit.evidence,
        0.3 * xp.log((records.noise + _LEAST_NOISE) / _FIRST_NOISE),
    ]
    return [records.is_seen, *(records.is_seen * feature for feature in found)]


def shared_following(records: CompetitorRecords, listed: Array) -> Array:
    """(1,): the share that it follows in the end, over the products that have evidence of it."""
    fit = response(records)
    return (
        2
        * (listed * fit.lasting).sum(axis=-1, keepdims=True)
        / ((listed * fit.evidence).sum(axis=-1, keepdims=True) + 0.3)
    )
