"""Estimates the treated group's gain after each period of a trial.

The intervals form a confidence sequence, so they hold however often one looks.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.retail.trial.baselines import (
    TINY,
    Baseline,
    Past,
    Window,
    movement,
    past_of,
    window,
    window_at_known_prices,
)
from phantom_market.retail.trial.noise import Noise, effective_count, noise_of
from phantom_market.retail.trial.outcomes import REVENUE, Outcomes
from phantom_market.retail.trial.spillover import Spillover, spillover_of

ALPHA, POWER = 0.05, 0.8
# The boundary is at its lowest after about eight times this many weeks.
_MIXTURE_WEEKS = 1.2
# In logs. A detectable gain beyond this says nothing, and would overflow.
_WIDEST = 10.0
# The share of a price move's effect on log units that the estimated elasticities are expected to miss.
_UNEXPLAINED = 0.3


class Gains(NamedTuple):
    """Each (4, H), for the trial so far. mean, low, high: shares, or NaN where no positive total was expected.

    actual, expected: the treated group's totals, with the lists and without them. error: the relative standard error.
    """

    mean: NDArray
    low: NDArray
    high: NDArray
    actual: NDArray
    expected: NDArray
    error: NDArray


class Calibration(NamedTuple):
    """Each (4, H). control: its variance over that of the past, with so many degrees of `freedom`.

    treated: the same for that group. It is at least 1, and raises what the past says where few units are held out.
    """

    control: Any
    freedom: Any
    treated: Any


def _variance_ratio(trial: Window, variance: NDArray, side: NDArray) -> tuple[NDArray, NDArray]:
    """Each (4, H): the variance of the units on one `side` over `variance`, and its degrees of freedom."""
    variance, expected = variance[:, side], trial.expected.cumsum(axis=2)[:, side]
    share = np.abs(expected) / (np.abs(expected).sum(axis=1, keepdims=True) + TINY)
    # A residual is smaller than the unit's noise, for the level of trade was fitted to these same units.
    spread = np.sqrt((variance * (1 - 2 * share) + share**2 * variance.sum(axis=1, keepdims=True)).clip(TINY))
    squares = (trial.actual.cumsum(axis=2)[:, side] - expected) ** 2
    return (squares / spread).sum(axis=1) / spread.sum(axis=1), effective_count(spread, axis=1) - 1


def boundary(n_periods: int, periods_per_week: float) -> NDArray:
    """(H,): how many standard errors a running mean ever strays, but for a chance of `ALPHA`.

    This is Robbins' normal mixture. It is valid for independent periods, and cautious for noise that lasts.
    """
    time = np.arange(1, n_periods + 1) / (_MIXTURE_WEEKS * max(periods_per_week, 0.5))
    return np.sqrt((1 + 1 / time) * np.log((1 + time) / ALPHA**2))


@dataclasses.dataclass(frozen=True)
class Trial:
    """is_control: bool (U,). is_mixed: whether products of both groups share a shelf, and so buyers."""

    past: Past
    noise: Noise
    is_control: NDArray
    is_mixed: bool

    @functools.cached_property
    def baseline(self) -> Baseline:
        return self.past.baseline(self.past.outcomes.n_past, self.noise.half_life)

    @functools.cached_property
    def window(self) -> Window:
        return window(self.past, self.baseline, slice(self.past.outcomes.n_past, None), self.is_control)

    @functools.cached_property
    def spillover(self) -> Spillover:
        if not self.is_mixed:
            return Spillover(*np.zeros((3, self.window.load.shape[1])))
        return spillover_of(self.past, self.baseline, self.window, self.is_control)

    @functools.cached_property
    def _restlessness(self) -> NDArray:
        """(H,): how far the shop still moves the control group's prices, as a share of how far it used to."""
        own, usual = self.past.outcomes, self.noise.usual_movement
        moved = movement(self.past, self.baseline, slice(own.n_past, None), self.is_control)
        share = moved / (usual[np.arange(len(moved)).clip(max=len(usual) - 1)] + TINY)
        # A few prices may stand still by chance.
        seen = effective_count(self.baseline.usual[REVENUE, self.is_control[own.unit]]) * np.arange(1, len(moved) + 1)
        return ((share * seen + 4) / (seen + 4)).clip(0, 1)

    @functools.cached_property
    def _calibration(self) -> Calibration:
        """The trial's own evidence on whether these periods are noisier than the past, as a peak season can be."""
        own, trial, is_control = self.past.outcomes, self.window, self.is_control
        variance, periods = self.noise.variance(trial, self._restlessness), slice(own.n_past, None)
        # The lists do not do the same for each treated unit. Its prices explain most of that, and the rest is allowed.
        priced = window_at_known_prices(self.past, self.baseline, periods, ~is_control)
        response = np.abs(
            self.past.elasticity[:, None] * (self.past.log_price[:, periods].T - self.baseline.standing_price).T
        )
        size = self.baseline.usual[REVENUE][:, None]
        unexplained = _UNEXPLAINED * own.by_unit(size * response) / (own.by_unit(size) + TINY) * np.abs(priced.expected)
        held = self.noise.held.of(priced)
        treated, _ = _variance_ratio(priced, held + unexplained.cumsum(axis=2) ** 2, ~is_control)
        excess = (treated - 1).clip(0) * (held.sum(axis=1) / (variance.sum(axis=1) + TINY)).clip(max=1)
        return Calibration(*_variance_ratio(trial, variance, is_control), 1 + excess)

    def _errors(self, trial: Window, restlessness: Any, seen: Calibration) -> tuple[NDArray, NDArray]:
        """Each (4, H): the gain's relative standard error, and the multiple of it that an interval reaches."""
        expected, is_control, n_periods = trial.expected, self.is_control, trial.load.shape[1]
        treated, control = (np.abs(trial.baseline[:, side]).sum(axis=1) for side in (~is_control, is_control))
        # Each control unit stands for so many treated ones, and for more in periods that others miss.
        stands_for = (trial.load * (treated / (control + TINY))[:, None]).cumsum(axis=2) / (trial.load.cumsum(1) + TINY)
        weight = np.where(is_control[:, None], stands_for, 1)
        variance = (self.noise.variance(trial, restlessness) * weight**2).sum(axis=1)
        prior = self.noise.freedom(n_periods)
        variance *= (prior * seen.treated + seen.freedom * seen.control) / (prior + seen.freedom)
        total = expected[:, ~is_control].sum(axis=1).cumsum(axis=1)
        tail = special.ndtr(-boundary(n_periods, self.past.outcomes.periods_per_week))
        return np.sqrt(variance) / np.where(total > 0, total, np.nan), -special.stdtrit(prior + seen.freedom, tail)

    def _uneven_absence(self) -> NDArray:
        """(4, H): the further share of the treated group that was off sale, which the lists may have caused."""
        own, trial = self.past.outcomes, slice(self.past.outcomes.n_past, None)
        cells = own.is_open[:, trial] & ~own.is_present[:, trial], own.is_open[:, trial]
        treated, control = (
            np.divide(*(((np.abs(self.baseline.usual) * side) @ values).cumsum(axis=1) + TINY for values in cells))
            for side in (~self.is_control[own.unit], self.is_control[own.unit])
        )
        return (treated - control).clip(0, 1)

    @functools.cached_property
    def comparison(self) -> Gains:
        """The gains as they would be if no buyer switched between the groups."""
        trial, is_control = self.window, self.is_control
        error, reach = self._errors(trial, self._restlessness, self._calibration)
        actual, expected = (own[:, ~is_control].sum(axis=1).cumsum(axis=1) for own in (trial.actual, trial.expected))
        # A share of a total means nothing if that is not clearly positive.
        ratio, width = actual / np.where(error < 1, expected, np.nan), reach * error
        # Each end is the wider of those in logs and by Fieller's method. A small total must not hide the noise.
        spread = np.array([np.expm1(-width), 1 / np.maximum(1 - width, 0.01) - 1]) * np.maximum(ratio, 0.5)
        low, high = ratio - 1 + spread
        low -= self._uneven_absence() * (1 + low).clip(0)
        return Gains(ratio - 1, low, high, actual, expected, error)

    @functools.cached_property
    def gains(self) -> Gains:
        """The intervals are the widest of those for every substitution from none to the most that the sales allow."""
        found, spillover = self.comparison, self.spillover
        crowding, *extremes = np.exp(
            -spillover.appeal * np.array([spillover.substitution, 0 * spillover.most, spillover.most])
        )
        low, high = (np.array([(1 + end) * factor - 1 for factor in extremes]) for end in (found.low, found.high))
        mean = (1 + found.mean) * crowding - 1
        return Gains(mean, low.min(axis=0), high.max(axis=0), found.actual, found.expected / crowding, found.error)

    def _ahead(self, n_periods: int) -> Window:
        """A trial of so many usual periods."""
        usual = self.past.outcomes.by_unit(self.baseline.usual[..., None]).repeat(n_periods, axis=2)
        return Window(usual, usual, usual, 1.0 * (usual[REVENUE] > 0), self.baseline.memory)

    def detectable(self, n_periods: int, restlessness: float) -> NDArray:
        """(4, H): by the past alone, the smallest gain that is proven by each period with a chance of `POWER`."""
        n_units = effective_count(np.sqrt(self.noise.moving.single[:, self.is_control]), axis=1)
        error, reach = self._errors(self._ahead(n_periods), restlessness, Calibration(1.0, n_units[:, None] - 1, 1.0))
        return np.expm1(np.minimum.accumulate(np.minimum((reach + special.ndtri(POWER)) * error, _WIDEST), axis=1))

    def periods_left(self, measure: int, most: int) -> int | None:
        """Until the interval would leave out 0 if the gain stayed as it is, or None if that is over `most`."""
        gains, spillover, seen = self.gains, self.spillover, self.window.load.shape[1]
        so_far = Calibration(*(values[:, -1:] for values in self._calibration))
        error, reach = self._errors(self._ahead(seen + most), self._restlessness[-1], so_far)
        widths = (error * reach)[measure, seen - 1 :]
        mean, low, high = (np.log1p(max(own[measure, -1], -0.999)) for own in gains[:3])
        lasting = np.abs(spillover.appeal[-1]) * spillover.most[-1]
        # Today's interval narrows as the usual one would, but what the substitution leaves open stays.
        width, nearest = (high - low - lasting) / 2, low if mean > 0 else -high
        is_decided = nearest + width * (1 - widths / (widths[0] + TINY)) > 0
        return max(int(is_decided.argmax()), 1) if is_decided.any() else None

    def with_outcomes(self, outcomes: Outcomes) -> Trial:
        """For outcomes that differ only in the trial's own periods."""
        return dataclasses.replace(self, past=dataclasses.replace(self.past, outcomes=outcomes))


def trial_of(outcomes: Outcomes, is_control: NDArray) -> Trial:
    """`is_control`: bool (S,), the same within each unit."""
    past, held = past_of(outcomes), np.bincount(outcomes.shelf, is_control)
    is_mixed = bool(((held > 0) & (held < np.bincount(outcomes.shelf))).any())
    return Trial(past, noise_of(past), np.bincount(outcomes.unit, is_control) > 0, is_mixed)
