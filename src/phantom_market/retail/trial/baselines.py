"""Predicts what each unit would have earned without the lists, from its own past and the control group's sales.

A unit is what was randomised: a store, a category or a product. This is a difference in differences, in ratios. The
baselines only take noise out of the comparison, for the randomisation keeps it fair even where they are wrong.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.trial.outcomes import PROFIT, REVENUE, UNITS, Outcomes

# In log price: rows this far from a series' median count for little, as promotions do, and no forecast goes further.
_NEAR, _FARTHEST = 0.2, 0.4
_USUAL_ELASTICITY, _ELASTICITY_SD, _STEEPEST = -2.3, 1.0, -15.0
TINY = 1e-30


class Baseline(NamedTuple):
    """Each series' measures in a period of average trade. usual, standing: (4, S), at its past prices and at the last.

    units: (S,), at the median price. usual_price, standing_price: (S,), in logs over the median.
    memory: (U,), how many periods a unit's mean is worth.
    """

    usual: NDArray
    standing: NDArray
    units: NDArray
    usual_price: NDArray
    standing_price: NDArray
    memory: NDArray


class Window(NamedTuple):
    """U units in H periods. actual, baseline: (4, U, H), of the series that were on sale.

    expected: (4, U, H), the baseline at the reference units' level of trade.
    load: (U, H), trade as a multiple of a usual period.
    """

    actual: NDArray
    baseline: NDArray
    expected: NDArray
    load: NDArray
    memory: NDArray


@dataclasses.dataclass(frozen=True)
class Past:
    """trade: (n_past,), the shop's level in each period. elasticity: (S,). log_price: (S, T), over the past median."""

    outcomes: Outcomes
    trade: NDArray
    elasticity: NDArray
    log_price: NDArray

    @functools.cached_property
    def _exposures(self) -> tuple[NDArray, NDArray, NDArray]:
        """Each (S, n_past): the trade that a series met, a row's weight by its price, and the units due at that."""
        n_past = self.outcomes.n_past
        trade, log_price = self.outcomes.is_present[:, :n_past] * self.trade, self.log_price[:, :n_past]
        return trade, _nearness(log_price), trade * self.response(log_price)

    def response(self, log_price: NDArray) -> NDArray:
        """Units at `log_price` (S, K) over those at the median."""
        return np.exp(self.elasticity[:, None] * log_price.clip(-_FARTHEST, _FARTHEST))

    def baseline(self, origin: int, half_life: float) -> Baseline:
        """From the periods before `origin`, whose weight halves every `half_life` weeks."""
        own, last = self.outcomes, origin - 1
        weight = 0.5 ** (np.arange(origin)[::-1] / (half_life * own.periods_per_week))
        trade, nearness, due = (values[:, :origin] for values in self._exposures)
        price, cost = own.standing_price if origin == own.n_past else own.price[:, last], own.cost[:, last]
        log_price = self.log_price[:, last] + np.log(price / own.price[:, last])
        level = (np.nan_to_num(own.units[:, :origin]) * nearness) @ weight / ((due * nearness) @ weight + TINY)
        standing = own.measures(level[:, None] * self.response(log_price[:, None]), price[:, None], cost[:, None])
        met, was_there = trade @ weight + TINY, own.by_unit(trade) > 0
        return Baseline(
            own.values[..., :origin] @ weight / met,
            standing[..., 0],
            level,
            (trade * self.log_price[:, :origin]) @ weight / met,
            log_price,
            np.maximum((was_there @ weight) ** 2 / (was_there @ weight**2 + TINY), 1.0),
        )


def _nearness(log_price: NDArray) -> NDArray:
    return np.exp(-0.5 * (log_price / _NEAR) ** 2) + 1e-3


def past_of(outcomes: Outcomes) -> Past:
    """A quasi-Poisson regression of units on log price, with an effect for each series and for each period.

    Each series' elasticity is shrunk towards the shop's.
    """
    past = slice(outcomes.n_past)
    log_price = np.log(outcomes.price / np.median(outcomes.price[:, past], axis=1, keepdims=True))
    x, units = log_price[:, past].clip(-_FARTHEST, _FARTHEST), np.nan_to_num(outcomes.units[:, past])
    weight, worth = outcomes.is_present[:, past] * _nearness(x), outcomes.standing_price
    trade, elasticity = np.ones(outcomes.n_past), np.full(len(units), _USUAL_ELASTICITY)

    def mean_of(values: NDArray, weights: NDArray) -> NDArray:
        return (values * weights).sum(axis=1, keepdims=True) / (weights.sum(axis=1, keepdims=True) + TINY)

    for _ in range(5):
        curve = np.exp(elasticity[:, None] * x)
        mean = curve * mean_of(units, weight) / (mean_of(curve * trade, weight) + TINY)
        trade = (worth @ (units * weight) + TINY) / (worth @ (mean * weight) + TINY)
        mean *= trade
        centred, residual = x - mean_of(x, mean * weight), units - mean
        dispersion = (mean_of(residual**2, weight) / (mean_of(mean, weight) + TINY))[:, 0] + 1e-9
        precision = (weight * mean * centred**2).sum(axis=1) / dispersion + TINY
        own = elasticity + (weight * residual * centred).sum(axis=1) / dispersion / precision
        pull = precision / (1 + precision * _ELASTICITY_SD**2)
        shop = (pull @ own + 0.5 * _USUAL_ELASTICITY) / (pull.sum() + 0.5)
        elasticity = (shop + pull * _ELASTICITY_SD**2 * (own - shop)).clip(_STEEPEST, 0)
    return Past(outcomes, trade / trade.mean(), elasticity, log_price)


def _reference_weights(past: Past, baseline: Baseline, periods: slice, is_reference: NDArray) -> NDArray:
    """(S, H)."""
    own = past.outcomes
    return own.is_present[:, periods] * (baseline.usual[REVENUE] * is_reference[own.unit])[:, None]


def movement(past: Past, baseline: Baseline, periods: slice, is_reference: NDArray) -> NDArray:
    """(H,): the mean squared change in the reference units' log prices since the baseline, over the periods so far."""
    weight = _reference_weights(past, baseline, periods, is_reference)
    squares = (past.log_price[:, periods] - baseline.standing_price[:, None]) ** 2
    return (weight * squares).sum(axis=0).cumsum() / (weight.sum(axis=0).cumsum() + TINY)


def window(past: Past, baseline: Baseline, periods: slice, is_reference: NDArray) -> Window:
    """`is_reference`: bool (U,), the units that show the level of trade. A period without any of them counts as 0.

    Their prices also show what the others' would have been: still the standing ones, or back at the usual ones.
    """
    weight = _reference_weights(past, baseline, periods, is_reference)
    stood, now = baseline.standing_price - baseline.usual_price, past.log_price[:, periods].T - baseline.usual_price
    slack = 1e-6 * weight.sum(axis=0) + TINY
    held = (((now * weight.T) @ stood + slack) / (stood**2 @ weight + slack)).clip(0, 1)
    standing = baseline.standing[..., None].repeat(len(held), axis=2)
    # Costs are no doing of the lists, so the standing prices would have met the real ones.
    standing[PROFIT] = np.nan_to_num(standing[REVENUE] - standing[UNITS] * past.outcomes.cost[:, periods])
    due = held * standing + (1 - held) * baseline.usual[..., None]
    return _window(past.outcomes, baseline, due, periods, is_reference)


def usual_window(past: Past, baseline: Baseline, periods: slice, is_reference: NDArray) -> Window:
    """As `window`, but at each series' usual prices and costs throughout."""
    return _window(past.outcomes, baseline, baseline.usual[..., None], periods, is_reference)


def window_at_known_prices(past: Past, baseline: Baseline, periods: slice, is_reference: NDArray) -> Window:
    """As `window`, but told the prices and costs. Its errors are those of a shop that holds its prices."""
    own, units = past.outcomes, baseline.units[:, None] * past.response(past.log_price[:, periods])
    return _window(
        own, baseline, own.measures(units, own.price[:, periods], own.cost[:, periods]), periods, is_reference
    )


def _window(own: Outcomes, baseline: Baseline, due: NDArray, periods: slice, is_reference: NDArray) -> Window:
    is_known = own.is_present[:, periods] & (baseline.usual[REVENUE] > 0)[:, None]
    is_known &= is_known[is_reference[own.unit]].any(axis=0)
    due, actual = own.by_unit(due * is_known), own.by_unit(own.values[..., periods] * is_known)
    # This is the reference units' actual over their baseline, in a form that also holds where some make a loss.
    size, met, fair = (values[:, is_reference].sum(axis=1, keepdims=True) for values in (np.abs(due), actual, due))
    level = met[REVENUE] / (fair[REVENUE] + TINY)
    expected = level * due + np.abs(due) * (met - level * fair) / (size + TINY)
    trade = actual[REVENUE].sum(axis=0) / (due[REVENUE].sum(axis=0) + TINY)
    load = due[REVENUE] * trade / (own.by_unit(baseline.usual[REVENUE][:, None]) + TINY)
    return Window(actual, due, expected, load, baseline.memory)
