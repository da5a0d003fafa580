"""Infers from sales how what buyers will pay is moving, in NumPy or JAX.

A shop sees its costs change, but not whether its buyers' money changed with them. So each product has six small Kalman
filters of its log demand, one for each hypothesis, and the shop weighs them by how well they have forecast its sales.
Valuations ignore costs, or follow the change that all products' costs share, or follow each product's own. And demand
is steady, or it swings for reasons of its own, which gives its level a trend.

Arrays have an axis of the H hypotheses first, and of the P products last.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop import count_update, demand_filter
from phantom_market.shop.count_update import Noise
from phantom_market.shop.demand_filter import DemandFilter
from phantom_market.shop.knowledge import Traffic
from phantom_market.shop.observation_2 import squashed

# Whether each holds under each hypothesis.
_FOLLOWS_SHARED = np.array([0, 1, 0, 0, 1, 0], np.float32)
_FOLLOWS_OWN = np.array([0, 0, 1, 0, 0, 1], np.float32)
_SWINGS = np.array([0, 0, 0, 1, 1, 1], np.float32)
_LOG_PRIOR = np.log(np.outer([0.8, 0.2], [0.5, 0.4, 0.1]).ravel(), dtype=np.float32)
# Evidence fades, and never rules a hypothesis out by more than this in the log, so that a shop can change.
_EVIDENCE_KEEPS, _MOST_EVIDENCE = 0.992, 7.0
# The degrees of freedom of a forecast's error, so that one wild record decides nothing.
_DEGREES = 4.0
# Where demand swings: what a trend keeps in a step, and the least variance that it gains.
_TREND_KEEPS, _TREND_NOISE = 0.9, 6e-4
# In each step, this share of what is known about the elasticity gives way to its prior.
_FORGETTING = 0.002
# In the log. A larger change in a cost is more likely a slip, or a salvage value, than a change in money.
_LARGEST_COST_MOVE = 0.7
# What the sums of recent changes keep in a step: those of the level, and those of the cost.
_SHIFT_KEEPS, _COST_KEEPS = (0.7, 0.95, 0.995), 0.9


class Beliefs(NamedTuple):
    """The filters' means, variances and covariances, each (H, P). The level and the elasticity are today's."""

    level: Array
    trend: Array
    elasticity: Array
    level_variance: Array
    trend_variance: Array
    elasticity_variance: Array
    level_trend: Array
    level_elasticity: Array
    trend_elasticity: Array


class MoneyFilter(NamedTuple):
    """evidence: (H, 1), each hypothesis's log likelihood less the best one's. Beyond `noise`, the others are (P,).

    cost: the last, or 0 if it is unknown. index: the sum of the moves in log money that were inferred.
    shifts: fading sums of the changes in log demand that neither prices nor visits explain.
    cost_offset, index_offset: fading sums of the moves in log cost that were not general, and of those that were.
    """

    beliefs: Beliefs
    noise: Noise
    evidence: Array
    cost: Array
    index: Array
    shifts: tuple[Array, ...]
    cost_offset: Array
    index_offset: Array


class CostMove(NamedTuple):
    """cost: (P,), the new one, or 0 if it is unknown. own: (P,), its move in the log.

    by_hypothesis: (H, P), what that does to log valuations. general: (P,), their mean.
    """

    cost: Array
    own: Array
    by_hypothesis: Array
    general: Array


def start(prior_size: Array) -> MoneyFilter:
    """`prior_size` (P,) is the size of the elasticity to expect."""
    none = 0 * prior_size
    each = _by_hypothesis(0 * _SWINGS, none) + none
    beliefs = Beliefs(each, each, each - prior_size, each + 4, each, each + _prior_variance(prior_size), *[each] * 3)
    return MoneyFilter(beliefs, Noise.prior(each), each[..., :1], none, none, (none,) * len(_SHIFT_KEEPS), none, none)


def _prior_variance(size: Array) -> Array:
    return demand_filter.elasticity_spread(size) ** 2


def _by_hypothesis(values: Array, like: Array) -> Array:
    return values.reshape(-1, *[1] * like.ndim)


def _chances(state: MoneyFilter) -> Array:
    """(H, 1)."""
    odds = namespace(state.evidence).exp(state.evidence + _by_hypothesis(_LOG_PRIOR, state.cost))
    return odds / odds.sum(axis=0)


def _expected(state: MoneyFilter, values: Array) -> Array:
    """The mean of `values` (H, P) over the hypotheses, by their chances."""
    return (_chances(state) * values).sum(axis=0)


def cost_move(state: MoneyFilter, cost: Array, listed: Array) -> CostMove:
    """From the last cost to this `cost` (P,). One that is 0 or NaN has not moved."""
    xp = namespace(cost, state.cost)
    is_known = (cost > 0) & (state.cost > 0) & listed
    own = xp.log(xp.where(is_known, cost, 1.0) / xp.where(is_known, state.cost, 1.0))
    may_be_money = is_known & (xp.abs(own) <= _LARGEST_COST_MOVE)
    credible, own = may_be_money * own, xp.clip(own, -_LARGEST_COST_MOVE, _LARGEST_COST_MOVE)
    count = xp.maximum(may_be_money.sum(axis=-1, keepdims=True), 1).astype(np.float32)
    mean, mean_square = (values.sum(axis=-1, keepdims=True) / count for values in (credible, credible**2))
    # The mean counts in full only if all costs moved alike.
    shared = mean * mean**2 / (mean_square + 1e-12)
    each = _by_hypothesis(_FOLLOWS_SHARED, own) * shared + _by_hypothesis(_FOLLOWS_OWN, own) * credible
    return CostMove(xp.where(cost > 0, cost, 0.0), own, each, _expected(state, each))


def add_step(
    state: MoneyFilter, traffic: Traffic, move: Array, cost: Array, listed: Array, before: DemandFilter
) -> MoneyFilter:
    """After a step at this unit `cost`, whose log prices changed by `move`, each (P,). Its units may be NaN.

    The demand filter from `before` the step has the last visits, and the chance that an outage is going on.
    """
    xp, moved = namespace(traffic.units, move, state.cost), cost_move(state, cost, listed)
    is_known = ~xp.isnan(traffic.units) & listed
    units = xp.where(is_known, traffic.units, 0.0)
    visits_change = demand_filter.visits_change(before, demand_filter.latest_log_visits(before, traffic))
    ahead = _at_new_prices(state.beliefs, move - moved.by_hypothesis, visits_change, before.prior_size)
    level = count_update.forecast(ahead.level, before.has_record, units)
    weight = is_known * (1 - demand_filter.outage_chance(before, _expected(state, level), units))
    update = count_update.update(level, ahead.level_variance, state.noise, units, weight)

    fit = -0.5 * xp.log(update.usual) - 0.5 * (_DEGREES + 1) * xp.log(1 + update.error**2 / _DEGREES)
    # Products share shocks, so many of them count as fewer.
    evidence = (weight * fit).sum(axis=-1, keepdims=True) / xp.sqrt(xp.maximum(weight.sum(axis=-1, keepdims=True), 1.0))
    evidence += _EVIDENCE_KEEPS * state.evidence
    shift = _expected(state, state.beliefs.trend + update.gain * ahead.level_variance)
    evidence = xp.maximum(evidence - evidence.max(axis=0), -_MOST_EVIDENCE)
    # The step's own sales settle most of the doubt about a large move, and the index would keep a wrong guess for ever.
    general = _expected(state._replace(evidence=evidence), moved.by_hypothesis)
    return MoneyFilter(
        beliefs=_corrected(ahead._replace(level=level), update),
        noise=update.noise,
        evidence=evidence,
        cost=moved.cost,
        index=state.index + general,
        shifts=tuple(
            keep * old + before.has_record * shift for keep, old in zip(_SHIFT_KEEPS, state.shifts, strict=True)
        ),
        cost_offset=_COST_KEEPS * state.cost_offset + moved.own - general,
        index_offset=_COST_KEEPS * state.index_offset + general,
    )


def _at_new_prices(old: Beliefs, move: Array, visits_change: Array, prior_size: Array) -> Beliefs:
    """One step on. `move` (H, P) is that of the log price in each hypothesis's money."""
    xp, swings = namespace(move, old.level), _by_hypothesis(_SWINGS, prior_size)
    level_trend = old.level_trend + old.trend_variance + move * old.trend_elasticity
    level_elasticity = old.level_elasticity + old.trend_elasticity + move * old.elasticity_variance
    level_variance = old.level_variance + old.level_trend + level_trend
    level_variance += move * (old.level_elasticity + level_elasticity) + demand_filter.doubt_from(visits_change)
    # Demand is taken to be exponential, give or take, so it grows more elastic as the price rises.
    bend = xp.maximum(-old.elasticity, 1.0) * (xp.exp(squashed(move, 0.5)) - 1)
    # A swing may be one of valuations, which changes the elasticity too.
    doubt = _FORGETTING * (_prior_variance(prior_size) - old.elasticity_variance) + 0.2 * bend**2 + 0.3 * old.trend**2
    return Beliefs(
        level=old.level + old.trend + move * (old.elasticity - 0.5 * bend) + visits_change,
        trend=_TREND_KEEPS * old.trend,
        elasticity=old.elasticity - bend,
        level_variance=level_variance,
        trend_variance=_TREND_KEEPS**2 * old.trend_variance + swings * (_TREND_NOISE + 0.1 * old.trend**2),
        elasticity_variance=old.elasticity_variance + doubt,
        level_trend=_TREND_KEEPS * level_trend,
        level_elasticity=(1 - _FORGETTING) * level_elasticity,
        trend_elasticity=(1 - _FORGETTING) * _TREND_KEEPS * old.trend_elasticity,
    )


def _corrected(ahead: Beliefs, update: count_update.Update) -> Beliefs:
    xp, gain, shrinking = namespace(ahead.level), update.gain, update.shrinking
    level, trend, elasticity = ahead.level_variance, ahead.level_trend, ahead.level_elasticity
    return Beliefs(
        level=ahead.level + gain * level,
        trend=xp.clip(ahead.trend + gain * trend, -1.0, 1.0),
        elasticity=xp.clip(ahead.elasticity + gain * elasticity, -50.0, 10.0),
        level_variance=ahead.level_variance - shrinking * level**2 + update.drift,
        trend_variance=ahead.trend_variance - shrinking * trend**2,
        elasticity_variance=ahead.elasticity_variance - shrinking * elasticity**2,
        level_trend=ahead.level_trend - shrinking * level * trend,
        level_elasticity=ahead.level_elasticity - shrinking * level * elasticity,
        trend_elasticity=ahead.trend_elasticity - shrinking * trend * elasticity,
    )


def features(state: MoneyFilter, coming: CostMove, margin: Array, listed: Array) -> tuple[list[Array], list[Array]]:
    """The products', each (P,), and the shop's, each (1,), in the order of `layout.MONEY_FEATURES`."""
    xp, chances, beliefs = namespace(margin, state.cost), _chances(state), state.beliefs

    def mean(values: Array) -> Array:
        return (chances * values).sum(axis=0)

    def over_shop(values: Array) -> Array:
        return (listed * values).sum(axis=-1, keepdims=True)

    elasticity = mean(beliefs.elasticity)
    variance = xp.maximum(mean(beliefs.elasticity_variance + (beliefs.elasticity - elasticity) ** 2), 0.0)
    gradient, gradient_variance = 1 + margin * elasticity, (margin**2 + 0.003) * variance + 1e-3
    products = [
        squashed(10 * coming.general, 3.0),
        squashed(10 * (coming.own - coming.general), 3.0),
        squashed(6 * state.index_offset),
        squashed(8 * state.cost_offset),
        squashed(2 * gradient),
        0.3 * xp.log(gradient_variance) + 0.5,
        squashed(4 * gradient * margin),
        squashed(8 * mean(beliefs.trend)),
        *(squashed(2 * shift, 3.0) for shift in state.shifts),
    ]
    swings, follows = (_by_hypothesis(flags, margin) for flags in (_SWINGS, _FOLLOWS_SHARED + _FOLLOWS_OWN))
    shop = [
        4 * mean(follows) - 2,
        2 * mean(swings),
        squashed(2 * over_shop(gradient / gradient_variance) / over_shop(1 / gradient_variance)),
        squashed(10 * over_shop(coming.general) / over_shop(1 + 0 * margin), 3.0),
    ]
    return products, shop
