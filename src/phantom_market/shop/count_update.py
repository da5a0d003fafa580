"""Updates a Kalman filter of log demand with one count of units, in NumPy or JAX.

It is the gamma-Poisson update of West and Harrison's dynamic generalised linear model. It also resists outliers, and
learns how noisy the counts are.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from phantom_market.common.arrays import Array, namespace
from phantom_market.shop.observation_2 import squashed

# The variance of log demand beyond Poisson's: at first, and at least.
_FIRST_NOISE, _LEAST_NOISE = 0.02, 0.0005
# A forecast error beyond this many standard deviations counts as noise of that record alone.
_OUTLIER = 2.0


class Noise(NamedTuple):
    """log_variance: beyond Poisson's. evidence: the information behind that. bias: the errors' moving average."""

    log_variance: Array
    evidence: Array
    bias: Array

    @classmethod
    def prior(cls, none: Array) -> Noise:
        return cls(none + np.float32(np.log(_FIRST_NOISE)), none, none)

    @property
    def variance(self) -> Array:
        return namespace(self.log_variance).exp(self.log_variance) + _LEAST_NOISE


class Update(NamedTuple):
    """With c the coefficients' covariance with the level, their mean gains `gain` c, and their covariance loses
    `shrinking` c c'.

    drift: what the level's variance gains. error: the forecast's, in standard deviations. usual: that error's variance.
    """

    gain: Array
    shrinking: Array
    drift: Array
    error: Array
    usual: Array
    noise: Noise

    @property
    def bounded_error(self) -> Array:
        return _bounded(self.error)


def _bounded(error: Array) -> Array:
    return squashed(error, 2.5)


def forecast(level: Array, has_record: Array, units: Array) -> Array:
    """The log of the units to expect. Before any record, it is that of the `units` themselves."""
    xp = namespace(level, units)
    return xp.clip(xp.where(has_record > 0, level, xp.log(units + 0.5)), -8.0, 25.0)


def update(level: Array, level_variance: Array, noise: Noise, units: Array, weight: Array) -> Update:
    """From the `forecast` and its variance. `weight`, from 0 to 1, is how far the `units` count as a record."""
    xp = namespace(level, units)
    rate, variance = xp.exp(level), xp.maximum(level_variance, 0.0) + noise.variance

    # Errors are taken in log(1 + units), so that a slow seller's rare sale is no outlier.
    miss, busy = xp.log(units + 1) - xp.log(rate + 1), rate / (rate + 1)
    usual = busy**2 * variance + (busy + 0.3 / (rate + 1)) / (rate + 1)
    error = miss / xp.sqrt(usual)

    widened = variance + xp.maximum((miss / _OUTLIER) ** 2 - usual, 0.0)
    change = xp.log((1 + widened * units) / (1 + widened * rate))
    gain, shrinking = weight * change / widened, weight * units / (1 + widened * units)

    # Fisher scoring for the log of the noise, by the share of the error's variance that it makes up.
    share, bounded = weight * busy**2 * noise.variance / usual, _bounded(error)
    evidence = (1 - 0.03 * weight) * noise.evidence + share**2
    log_variance = noise.log_variance + share * (1.4 * bounded**2 - 1) / (evidence + 1.5)
    # Errors of one sign mean that the level has shifted.
    bias = noise.bias + 0.3 * weight * (bounded - noise.bias)
    drift = 0.03 * noise.variance + 5e-5 + weight * xp.maximum(bias**2 - 0.3, 0.0) * xp.minimum(usual, 1.0)
    return Update(gain, shrinking, drift, error, usual, Noise(xp.clip(log_variance, -9.0, 1.0), evidence, bias))
