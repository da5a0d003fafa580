"""Estimates how far a unit strays from its baseline by chance.

It does so from placebo trials, which are stretches of the shop's past that are analysed as if a trial had begun there.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from phantom_market.retail.trial.baselines import (
    TINY,
    Past,
    Window,
    movement,
    usual_window,
    window,
    window_at_known_prices,
)
from phantom_market.retail.trial.outcomes import REVENUE

# In weeks. The baselines take the one that forecast the placebo trials best.
_HALF_LIVES = 4.0, 13.0, 52.0
_PLACEBOS, _LONGEST_PLACEBO_WEEKS, _JUDGED_WEEKS = 6, 26, 8
# The future is never quite like the past, so however long that is, it counts for at most so many degrees of freedom.
_MOST_FREEDOM = 15.0


class Variances(NamedTuple):
    """single: (4, U), of a usual period, and independent of the next. drift: (4, 3), coefficients of `_drift_terms`."""

    single: NDArray
    drift: NDArray

    def of(self, trial: Window) -> NDArray:
        drift = self.drift @ _drift_terms(trial.load.shape[1])
        return _passing_variance(self.single, trial) + drift[:, None] * trial.expected.cumsum(axis=2) ** 2


@dataclasses.dataclass(frozen=True)
class Noise:
    """held, moving: if the shop holds its own prices, and if it moves them as far as `usual_movement` (H,) says it did.

    span: the periods that the placebo trials cover. n_units: how many equal units they are worth.
    """

    half_life: float
    held: Variances
    moving: Variances
    usual_movement: NDArray
    span: int
    n_units: float

    def variance(self, trial: Window, restlessness: NDArray | float) -> NDArray:
        """(4, U, H): of each unit's total so far. `restlessness` runs from 0 for `held` to 1 for `moving`."""
        return (1 - restlessness) * self.held.of(trial) + restlessness * self.moving.of(trial)

    def freedom(self, n_periods: int) -> NDArray:
        """(H,): the degrees of freedom that the past's variance is worth, for a trial of each length."""
        trials = self.span / np.arange(1, n_periods + 1)
        return 1 / (1 / ((self.n_units - 1) * trials.clip(1)) + 1 / _MOST_FREEDOM) * trials.clip(0.25, 1)


def _drift_terms(n_periods: int) -> NDArray:
    """(3, H): a shock that fades, a wrong baseline, and a random walk, each in a mean over 1 to H periods."""
    return np.arange(1.0, n_periods + 1) ** np.arange(-1, 2)[:, None]


def _exposure(load: NDArray) -> NDArray:
    """Quiet periods vary as counts do, and busy ones in proportion to their size."""
    return np.maximum(load, load**2)


def _passing_variance(single: NDArray, trial: Window) -> NDArray:
    """From the periods' own noise, and from the noise of those that the baseline is a mean of."""
    periods = _exposure(trial.load).cumsum(axis=1) + trial.load.cumsum(axis=1) ** 2 / trial.memory[:, None]
    return single[..., None] * periods


def _residuals(placebo: Window) -> NDArray:
    """(4, U, H): each unit against the level of the others alone, since a large one would hide its own noise."""
    size = np.abs(placebo.baseline)
    return (placebo.actual - placebo.expected) / np.maximum(1 - size / (size.sum(axis=1, keepdims=True) + TINY), 0.1)


def noise_of(past: Past) -> Noise:
    own, n_past = past.outcomes, past.outcomes.n_past
    everyone, longest = np.ones(own.unit.max() + 1, bool), round(_LONGEST_PLACEBO_WEEKS * max(own.periods_per_week, 1))
    origins = np.unique(np.linspace(max(2, n_past // 3), n_past - 2, _PLACEBOS).round().astype(int))

    def placebos(half_life: float, length: int, make: Any = window_at_known_prices) -> list[Any]:
        spans = (slice(origin, min(origin + length, n_past)) for origin in origins)
        return [make(past, baseline(span.start, half_life), span, everyone) for span in spans]

    def error(half_life: float) -> float:
        judged = placebos(half_life, round(_JUDGED_WEEKS * own.periods_per_week))
        return sum(float(np.abs(_residuals(placebo)[REVENUE].sum(axis=1)).sum()) for placebo in judged)

    def variances(make: Any, make_whole: Any) -> Variances:
        single = _single_variance(make_whole(past, whole, slice(n_past), everyone))
        return Variances(single, _drift(single, placebos(half_life, longest, make)))

    baseline = functools.cache(past.baseline)
    half_life, whole = min(_HALF_LIVES, key=error), baseline(n_past, _HALF_LIVES[-1])
    held, moved = variances(window_at_known_prices, window_at_known_prices), placebos(half_life, longest, movement)
    usual = np.array([np.mean([own[h] for own in moved if h < len(own)]) for h in range(len(moved[0]))])
    n_units = max(float(effective_count(np.sqrt(held.single[REVENUE]))), 2.0)
    return Noise(half_life, held, variances(window, usual_window), usual, n_past - origins[0], n_units)


def effective_count(weights: NDArray, axis: int = 0) -> NDArray:
    """Kish's effective sample size."""
    return (weights + TINY).sum(axis=axis) ** 2 / ((weights + TINY) ** 2).sum(axis=axis)


def _single_variance(past: Window) -> NDArray:
    """(4, U): from the changes between periods, which drift hardly enters. A short past leans on units of its size."""
    exposure = _exposure(past.load)
    is_pair = (exposure[:, 1:] > 0) & (exposure[:, :-1] > 0)
    squares = (np.diff(_residuals(past), axis=2) ** 2 * is_pair).sum(axis=2)
    periods = ((exposure[:, 1:] + exposure[:, :-1]) * is_pair).sum(axis=1)
    size = np.abs(past.expected).sum(axis=2) / (past.load.sum(axis=1) + TINY)
    scale = (size + 0.02 * size.mean(axis=1, keepdims=True)) ** 1.5
    usual = scale * squares.sum(axis=1, keepdims=True) / ((scale @ periods)[:, None] + TINY)
    return (squares + 8 * usual) / (periods + 8)


def _drift(single: NDArray, placebos: list[Window]) -> NDArray:
    """(4, 3): fitted to the variance that the periods' own noise leaves unexplained, at each length of a trial."""
    excess, scale = np.zeros((2, len(single), max(placebo.load.shape[1] for placebo in placebos)))
    for placebo in placebos:
        squares, size = _residuals(placebo).cumsum(axis=2) ** 2, np.abs(placebo.expected.cumsum(axis=2))
        passing, reach = _passing_variance(single, placebo), slice(size.shape[2])
        # As in the trial itself, larger units count for more, though not for so much that one decides alone.
        weight = 1 / (size + size.mean(axis=1, keepdims=True) + TINY) / np.arange(1, reach.stop + 1)
        excess[:, reach] += (weight * (squares - passing)).sum(axis=1)
        scale[:, reach] += (weight * size**2).sum(axis=1)
    terms, trust = _drift_terms(excess.shape[1]).T, np.sqrt(scale / (scale.max(axis=1, keepdims=True) + TINY))
    relative = excess / (scale + TINY)
    return np.stack([optimize.nnls(terms * w[:, None], own * w)[0] for own, w in zip(relative, trust, strict=True)])
