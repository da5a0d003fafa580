"""The treated group's gain after each period of a trial, with intervals that hold however often one looks."""

from __future__ import annotations

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.experiment.baselines import TINY, Baseline, Past, Window, past_of, window
from phantom_market.experiment.noise import Noise, noise_of
from phantom_market.experiment.outcomes import REVENUE, Outcomes
from phantom_market.experiment.spillover import Spillover, spillover_of

ALPHA, POWER = 0.05, 0.8
# The boundary is at its lowest after about eight times this many weeks.
_MIXTURE_WEEKS = 1.2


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


def boundary(n_periods: int, periods_per_week: float) -> NDArray:
    """(H,): how many standard errors a running mean ever strays, but for a chance of `ALPHA`.

    This is Robbins' normal mixture. It is exact for independent periods, and cautious for noise that lasts.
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
            return Spillover(*np.zeros((4, self.window.load.shape[1])))
        return spillover_of(self.past, self.baseline, self.window, self.is_control)

    @functools.cached_property
    def _calibration(self) -> tuple[NDArray, NDArray]:
        """Each (4, H): the control group's variance over that of the past, and its degrees of freedom.

        The treated units cannot tell it, since the lists do not do the same for each.
        """
        trial, is_control = self.window, self.is_control
        variance, size = self.noise.variance(trial)[:, is_control], trial.expected.cumsum(axis=2)[:, is_control]
        share = np.abs(size) / (np.abs(size).sum(axis=1, keepdims=True) + TINY)
        # A residual is smaller than the unit's noise, for the level of trade was fitted to these same units.
        spread = np.sqrt(variance * (1 - 2 * share) + share**2 * variance.sum(axis=1, keepdims=True) + TINY)
        squares = (trial.actual.cumsum(axis=2)[:, is_control] - size) ** 2
        n_units = spread.sum(axis=1) ** 2 / (spread**2).sum(axis=1)
        return (squares / spread).sum(axis=1) / spread.sum(axis=1), n_units - 1

    def _errors(self, trial: Window, ratio: NDArray | float, freedom: NDArray | float) -> tuple[NDArray, NDArray]:
        """Each (4, H): the gain's relative standard error, and the multiple of it that an interval reaches."""
        expected, is_control, n_periods = trial.expected, self.is_control, trial.load.shape[1]
        treated, control = (np.abs(trial.baseline[:, side].sum(axis=1)) for side in (~is_control, is_control))
        # Each control unit stands for so many treated ones, and for more in periods that others miss.
        stands_for = (trial.load * (treated / (control + TINY))[:, None]).cumsum(axis=2) / (trial.load.cumsum(1) + TINY)
        variance = (self.noise.variance(trial) * np.where(is_control[:, None], stands_for, 1) ** 2).sum(axis=1)
        prior = self.noise.freedom(n_periods)
        variance *= (prior + ratio * freedom) / (prior + freedom)
        total = expected[:, ~is_control].sum(axis=1).cumsum(axis=1)
        tail = special.ndtr(-boundary(n_periods, self.past.outcomes.periods_per_week))
        return np.sqrt(variance) / np.where(total > 0, total, np.nan), -special.stdtrit(prior + freedom, tail)

    @functools.cached_property
    def gains(self) -> Gains:
        trial, spillover = self.window, self.spillover
        error, reach = self._errors(trial, *self._calibration)
        actual, expected = (
            own[:, ~self.is_control].sum(axis=1).cumsum(axis=1) for own in (trial.actual, trial.expected)
        )
        is_positive = (expected > 0) & (trial.baseline[:, self.is_control].sum(axis=1).cumsum(axis=1) > 0)
        ratio = actual / np.where(is_positive, expected, np.nan)
        shared = -spillover.appeal * np.array([spillover.low, spillover.high])
        width = np.minimum(reach * error, 10.0)
        ends = ratio * np.exp([shared.min(axis=0) - width, shared.max(axis=0) + width])
        crowding = np.exp(-spillover.appeal * spillover.substitution)
        return Gains(
            ratio * crowding - 1, ends.min(axis=0) - 1, ends.max(axis=0) - 1, actual, expected / crowding, error
        )

    def outlook(self, n_periods: int) -> tuple[NDArray, NDArray]:
        """`_errors` for `n_periods` usual ones, with what the control group has shown so far."""
        usual = self.past.outcomes.by_unit(self.baseline.usual[..., None]).repeat(n_periods, axis=2)
        ahead = Window(usual, usual, np.ones((4, n_periods)), 1.0 * (usual[REVENUE] > 0), self.baseline.memory)
        if len(self.past.outcomes.periods) > self.past.outcomes.n_past:
            ratio, freedom = self._calibration
            return self._errors(ahead, ratio[:, -1:], freedom[:, -1:])
        spread = np.sqrt(self.noise.single[:, self.is_control] + TINY)
        return self._errors(ahead, 1.0, (spread.sum(axis=1) ** 2 / (spread**2).sum(axis=1) - 1)[:, None])

    def detectable(self, n_periods: int) -> NDArray:
        """(4, H): the smallest gain that a look after each period would prove, with a chance of `POWER`."""
        error, reach = self.outlook(n_periods)
        return np.expm1(np.minimum((reach + special.ndtri(POWER)) * error, 10.0))

    def periods_left(self, measure: int, most: int) -> int | None:
        """Until the interval would leave out 0 if the gain stayed as it is, or None if that is over `most`."""
        gains, spillover, seen = self.gains, self.spillover, self.window.load.shape[1]
        error, reach = self.outlook(seen + most)
        widths = (error * reach)[measure, seen - 1 :]
        mean, low, high = (np.log1p(max(own[measure, -1], -0.999)) for own in gains[:3])
        lasting = np.abs(spillover.appeal[-1]) * (spillover.high - spillover.low)[-1]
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
