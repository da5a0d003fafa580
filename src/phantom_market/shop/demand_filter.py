"""Tracks each product's log demand with a Kalman filter that resists outliers, in NumPy or JAX.

Log demand is a drifting level plus a linear function of the log price and its square, the price's gaps from two
remembered prices, the absolute size of their mean, the competitor's log price, and the mean log price of the other
products. The level and the elasticity are always those at the latest prices, so that float32 is precise enough however
far prices move.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop import count_update
from phantom_market.shop.count_update import Noise
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.observation_2 import squashed

LEVEL, ELASTICITY, CURVATURE, FAST_GAP, SLOW_GAP, ASYMMETRY, COMPETITOR, OTHERS = range(8)
# What the fast and the slow remembered price keep in a step.
_MEMORY_KEEPS = 0.5, 0.88
# In each step, this share of what is known about a coefficient gives way to its prior.
_FORGETTING = 0.0006
# The chances in a step that sales stop for a reason other than price, and that they stay stopped.
_OUTAGE_BEGINS, _OUTAGE_LASTS = 0.003, 0.9


class DemandFilter(NamedTuple):
    """mean (8, P) and covariance (8, 8, P) are the coefficients'. The others are (P,).

    prior_size: the size of the elasticity at which the starting price would have been the best.
    gaps: the last log price less each remembered one. log_visits: the last that were recorded, or 0 before any.
    log_noise, noise_evidence: the variance beyond Poisson's, and the information behind it.
    error, bias: the last forecast error in standard deviations, and its moving average.
    outage: the chance that sales have stopped for a reason other than price. has_record: 0 or 1.
    """

    mean: Array
    covariance: Array
    prior_size: Array
    gaps: tuple[Array, ...]
    log_visits: Array
    log_noise: Array
    noise_evidence: Array
    error: Array
    bias: Array
    outage: Array
    has_record: Array

    @property
    def noise(self) -> Noise:
        return Noise(self.log_noise, self.noise_evidence, self.bias)


def start(margin: Array, has_stock: Array) -> DemandFilter:
    """`margin` (P,) is at the starting prices. With limited stock, a wide one says little about the elasticity."""
    xp = namespace(margin, has_stock)
    size = 1 / xp.clip(margin, 0.15, 1 - 0.55 * has_stock).astype(np.float32)
    none = xp.zeros_like(size)
    mean, variances = xp.stack([none, -size, -size, *[none] * 5]), _prior_variances(size)
    covariance = _diagonal(variances) + 4 * _only_level(size)
    return DemandFilter(mean, covariance, size, (none, none), none, Noise.prior(none).log_variance, *[none] * 5)


def elasticity_spread(size: Array) -> Array:
    """The prior's standard deviation of an elasticity that is expected to have this `size`."""
    return 0.6 * size + 0.5


def _prior_variances(size: Array) -> Array:
    """(8, P), with 0 for the level."""
    one = 1 + 0 * size
    own = 0 * size, elasticity_spread(size), size * (0.7 + 0.2 * size), one, one, 0.7 * one
    spreads = *own, 0.5 * size + 0.7, 0.3 * size
    return namespace(size).stack(spreads) ** 2


def _diagonal(values: Array) -> Array:
    return np.eye(8, dtype=np.float32).reshape(8, 8, *[1] * (values.ndim - 1)) * values


def _only_level(like: Array) -> Array:
    return (np.arange(64) == 0).astype(np.float32).reshape(8, 8, *[1] * like.ndim)


def add_step(state: DemandFilter, traffic: Traffic, move: Array, competitor_move: Array, shares: Array) -> DemandFilter:
    """After a step whose log prices changed by `move` (P,). `shares` (P,) weigh the products in a mean."""
    xp = namespace(move, traffic.units, state.mean)
    others_move = ((shares * move).sum(axis=-1, keepdims=True) - shares * move) / xp.maximum(1 - shares, 0.01)
    state = _at_new_prices(state, move, competitor_move, others_move)

    # Visits are a regressor whose coefficient is known to be 1. They take out seasons and promotions.
    log_visits = latest_log_visits(state, traffic)
    jump = visits_change(state, log_visits)
    state = state._replace(covariance=state.covariance + doubt_from(jump) * _only_level(jump), log_visits=log_visits)
    return _updated(state, state.mean[LEVEL] + jump, traffic.units)


def latest_log_visits(state: DemandFilter, traffic: Traffic) -> Array:
    xp = namespace(traffic.units, state.mean)
    has_visits = ~xp.isnan(traffic.visits) & ~xp.isnan(traffic.units)
    return xp.where(has_visits, xp.log(xp.where(has_visits, traffic.visits, 0.0) + 0.5), state.log_visits)


def outage_chance(state: DemandFilter, level: Array, units: Array) -> Array:
    """(P,): the chance that these `units` are those of an outage, given the forecast `level` of their log."""
    xp = namespace(units, level)
    before = _OUTAGE_BEGINS + (_OUTAGE_LASTS - _OUTAGE_BEGINS) * state.outage
    variance = xp.maximum(state.covariance[LEVEL, LEVEL], 0.0) + state.noise.variance
    chance_of_none = xp.exp(-xp.log(1 + xp.exp(level) * variance) / variance)
    return (units <= 0) * before / (before + (1 - before) * chance_of_none)


def visits_change(state: DemandFilter, log_visits: Array) -> Array:
    return (state.log_visits != 0) * (log_visits - state.log_visits)


def doubt_from(visits_change: Array) -> Array:
    """What the level's variance gains. A large change may be a wave of agents, who buy little."""
    return 0.2 * visits_change**4 / (1 + visits_change**4)


def _at_new_prices(state: DemandFilter, move: Array, competitor_move: Array, others_move: Array) -> DemandFilter:
    xp = namespace(move, state.mean)
    gaps = tuple(keep * gap + move for keep, gap in zip(_MEMORY_KEEPS, state.gaps, strict=True))

    def felt(gaps: tuple[Array, ...]) -> list[Array]:
        fast, slow = (squashed(gap, 0.4) for gap in gaps)
        return [fast, slow, xp.sqrt(0.25 * (fast + slow) ** 2 + 1e-4)]

    gap_changes = (now - before for now, before in zip(felt(gaps), felt(state.gaps), strict=True))
    changes = move, 0.5 * move**2, *gap_changes, competitor_move, others_move

    def carried(rows: Array) -> Array:
        level = rows[LEVEL] + sum(change * rows[index] for index, change in enumerate(changes, ELASTICITY))
        return xp.concatenate([level[None], (rows[ELASTICITY] + move * rows[CURVATURE])[None], rows[CURVATURE:]])

    covariance = carried(xp.swapaxes(carried(state.covariance), 0, 1))
    # A parabola fits log demand only nearby, so what was learnt at other prices holds less as prices travel.
    size, none = 0.7 * state.prior_size + 1, 0 * move
    travel = (size**2 * squashed(gaps[1], 0.5)) ** 2
    covariance += _diagonal(xp.stack([none, 0.1 * travel * gaps[1] ** 2, 0.25 * travel, *[none] * 5]))
    return state._replace(mean=carried(state.mean), covariance=covariance, gaps=gaps)


def _updated(state: DemandFilter, level: Array, units: Array) -> DemandFilter:
    """With one record of `units` (P,), which may be NaN, against the forecast `level` of their log."""
    xp, is_known = namespace(units, level), ~namespace(units).isnan(units)
    units, doubt = xp.where(is_known, units, 0.0), state.covariance[LEVEL]
    level = count_update.forecast(level, state.has_record, units)
    outage = outage_chance(state, level, units)
    update = count_update.update(level, doubt[LEVEL], state.noise, units, is_known * (1 - outage))

    covariance = (1 - _FORGETTING) * (state.covariance - (update.shrinking * doubt)[:, None] * doubt)
    covariance += _diagonal(_FORGETTING * _prior_variances(state.prior_size)) + update.drift * _only_level(level)
    return state._replace(
        mean=xp.concatenate([level[None], state.mean[ELASTICITY:]]) + update.gain * doubt,
        covariance=covariance,
        log_noise=update.noise.log_variance,
        noise_evidence=update.noise.evidence,
        error=is_known * update.bounded_error,
        bias=update.noise.bias,
        outage=xp.where(is_known, outage, state.outage),
        has_record=xp.maximum(state.has_record, is_known),
    )


def log_forecast(state: DemandFilter, usual_visits: Array) -> Array:
    """(P,): the log of the units that are forecast for one step at the last prices."""
    xp = namespace(state.mean)
    return state.mean[LEVEL] + (state.log_visits != 0) * (xp.log(usual_visits + 0.5) - state.log_visits)


def features(state: DemandFilter, margin: Array, following: Array, listed: Array) -> tuple[list[Array], list[Array]]:
    """The products', each (P,), and the shop's, each (1,), in the order of `layout.FILTER_FEATURES`.

    following: the share of a lasting move that the competitor follows. listed: the products that are sold.
    A gradient is that of profit by log price, over revenue: 1 + margin * elasticity.
    """
    xp, mean, covariance = namespace(margin, state.mean), state.mean, state.covariance
    prior = _prior_variances(state.prior_size)

    def over_shop(values: Array) -> Array:
        return values.sum(axis=-1, keepdims=True)

    def doubt(variance: Array) -> Array:
        return 0.3 * xp.log((margin**2 + 0.003) * xp.maximum(variance, 0.0) + 1e-3) + 0.5

    def pooled(index: int) -> Array:
        """The products' estimates are each shrunk to their prior. This undoes that, as far as they agree."""
        learnt = listed * (1 - covariance[index, index] / prior[index])
        return over_shop(listed * margin * mean[index]) / (over_shop(xp.maximum(learnt, 0.0)) + 0.7)

    others = pooled(OTHERS)
    unfollowed = 1 + margin * mean[ELASTICITY] + others
    immediate = unfollowed + margin * (mean[FAST_GAP] + mean[SLOW_GAP])
    lasting = unfollowed + following * margin * mean[COMPETITOR]
    lasting_variance = covariance[ELASTICITY, ELASTICITY] + following * (
        2 * covariance[ELASTICITY, COMPETITOR] + following * covariance[COMPETITOR, COMPETITOR]
    )
    at_once = covariance[ELASTICITY] + covariance[FAST_GAP] + covariance[SLOW_GAP]
    # One step of Newton's method on log profit.
    best_move = lasting * margin / (1.05 - margin - margin**2 * xp.minimum(mean[CURVATURE], -0.5))
    products = [
        *(squashed(2 * found) for found in (lasting, unfollowed, immediate)),
        doubt(lasting_variance),
        doubt(at_once[ELASTICITY] + at_once[FAST_GAP] + at_once[SLOW_GAP]),
        squashed(8 * best_move),
        *(squashed(2 * margin * mean[index]) for index in (FAST_GAP, SLOW_GAP, ASYMMETRY, COMPETITOR, OTHERS)),
        *(1 - covariance[index, index] / prior[index] for index in (FAST_GAP, COMPETITOR)),
        0.4 * state.log_noise + 1.6,
        0.5 * state.error,
        state.bias,
        state.outage,
    ]
    shop = [squashed(2 * pooled(index)) for index in (FAST_GAP, SLOW_GAP, ASYMMETRY, COMPETITOR)]
    shop_doubt = doubt(1 / over_shop(listed / (xp.maximum(lasting_variance, 0.0) + 1e-3)))
    return products, [*shop, squashed(2 * others), over_shop(listed * shop_doubt) / over_shop(listed)]


def elasticity_for_stock(state: DemandFilter) -> Array:
    """(P,): the response over the next several steps. It is at most -0.5, so that it can be divided by."""
    return namespace(state.mean).minimum(state.mean[ELASTICITY] + 0.5 * state.mean[SLOW_GAP], -0.5)
