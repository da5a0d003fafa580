"""Models the demand that changes with time and not with price.

Each series has a drifting level of its own, and all series share another. Both are Gaussian processes on log demand,
and their variances are estimated from the data by empirical Bayes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from phantom_market.retail.demand.panel import Block, Clock

# The correlation time of a series' own level, in years.
MEMORY = 0.25
_STRIDE = 32
# The shared level may always have this many values. Beyond that, each needs enough rows to pay for it.
_FREE_VALUES, _WORK_PER_ROW = 160, 5000


class Drift(NamedTuple):
    """The posterior of the own levels of a block's series. They are autoregressions, so its precision is tridiagonal.

    weights, variance: (rows,). pivots and links: the precision's L D L' factors.
    """

    weights: NDArray
    variance: NDArray
    pivots: NDArray
    links: NDArray

    @classmethod
    def of(cls, block: Block, years: NDArray, sizes: NDArray, weights: NDArray) -> Drift:
        """`years` (rows,) is the time, and `sizes` (series,) the variance of each level."""
        kept = np.exp(-np.abs(np.diff(years, append=0.0)) / MEMORY)
        kept[block.starts - 1] = 0.0
        sizes = block.spread(sizes)
        link = -kept / ((1 - kept**2) * sizes)
        diagonal = weights + 1 / sizes - kept * link - np.roll(kept * link, 1)
        # LAPACK's wrapper wants a link even where there is one row.
        n = max(len(link) - 1, 1)
        pivots, links, _ = lapack.dpttrf(diagonal, link[:n])
        backwards = lapack.dpttrf(diagonal[::-1], link[:n][::-1])[0][::-1]
        return cls(weights, 1 / (pivots + backwards - diagonal), pivots, links)

    def smooth(self, values: NDArray) -> NDArray:
        """(k, rows): the part of `values` that the level would explain."""
        return lapack.dpttrs(self.pivots, self.links, (self.weights * values).T)[0].T

    def information(self, block: Block, period: NDArray, n_periods: int) -> NDArray:
        """(T, T): what these series say about a shared level, once their own are allowed for."""

        def laid_out(values: NDArray) -> NDArray:
            return by_period(block, period, n_periods, values)

        # The covariance of two rows is the later one's variance times the links between them, so the sum over series is
        # a matrix product. It goes in strides, within which those factors cannot overflow.
        steps = np.log(np.maximum(-np.roll(np.resize(self.links, len(period)), 1), 1e-8))
        decay, weights, later = laid_out(steps).cumsum(axis=1), laid_out(self.weights), laid_out(self.variance)
        later *= weights
        upper = np.zeros((n_periods, n_periods))
        for first in range(0, n_periods, _STRIDE):
            faded = np.exp(np.maximum(decay[:, first:] - decay[:, first, None], -600.0))
            own = slice(first, first + _STRIDE)
            upper[own, first:] = (weights[:, own] / faded[:, :_STRIDE]).T @ (later[:, first:] * faded)
        return np.diag(weights.sum(axis=0)) - np.triu(upper) - np.triu(upper, 1).T


def by_period(block: Block, period: NDArray, width: int, values: NDArray) -> NDArray:
    """(..., rows) as (..., series, width), with 0 where a series has no row."""
    table = np.zeros((*values.shape[:-1], len(block.starts) * width))
    table[..., block.spread(np.arange(len(block.starts)) * width) + period] = values
    return table.reshape(*values.shape[:-1], -1, width)


def cycles(clock: Clock) -> list[float]:
    """The lengths, in periods, of the week and the year, where the data has room for them to repeat."""
    lengths = [length for length, shortest in ((7.0, 300), (clock.year, 2)) if clock.year > shortest]
    return [length for length in lengths if np.ptp(clock.periods) > 1.2 * length]


def shared_kernels(clock: Clock) -> NDArray:
    """(kinds, T, T): passing shocks, quick and slow swings, a trend, and the cycles."""
    apart = np.abs(clock.periods[:, None] - clock.periods)
    years = apart / clock.year
    swings = [np.exp(-0.5 * (years / length) ** 2) for length in (0.05, 0.15)]
    repeating = [
        apart % 7 == 0 if length == 7 else np.exp(-2 * np.sin(np.pi * apart / length) ** 2) for length in cycles(clock)
    ]
    return np.stack([apart == 0, *swings, np.exp(-years), *repeating])


def shared_basis(clock: Clock, n_rows: int) -> tuple[NDArray | None, NDArray]:
    """The columns (periods, T) that the shared level is a sum of, or None for one a period; and their kernels.

    Solving for T values takes T^3 steps. So in a long history with few rows, the level is constant over runs of
    periods, such as weeks, apart from each day of the week's own.
    """
    most = max(_FREE_VALUES, (_WORK_PER_ROW * n_rows) ** (1 / 3))
    if len(clock.periods) <= most:
        return None, shared_kernels(clock)
    week = 7 if clock.year > 300 else 1
    length = week * int(np.ceil((np.ptp(clock.periods) + 1) / (week * most)))
    # Counted from the end, so that the last run is a whole one.
    runs, run = np.unique((clock.periods - clock.periods[-1] - 1) // length, return_inverse=True)
    basis, kernels = np.eye(len(runs))[run], shared_kernels(Clock(runs, clock.year / length))
    if week == 1:
        return basis, kernels
    weekly = np.diag(np.arange(len(runs) + week) >= len(runs))
    kernels = np.concatenate([np.pad(kernels, ((0, 0), (0, week), (0, week))), weekly[None]])
    return np.hstack([basis, np.eye(week)[clock.periods % week]]), kernels


def next_sizes(
    kernels: NDArray, sizes: NDArray, prior: NDArray, information: NDArray, score: NDArray, penalty: float
) -> NDArray:
    """Better variances for the `kernels` of the shared level, by a few steps of MacKay's fixed point.

    The level is the first T of G values, with a `prior` covariance and a log likelihood of `score` @ x - x @
    `information` @ x / 2. A kernel that explains fewer than about `penalty` independent values fades away.
    """
    n, prior = kernels.shape[1], prior.copy()
    for _ in range(3):
        prior[:n, :n] = np.tensordot(sizes, kernels, 1)
        solved = np.linalg.solve(np.eye(len(prior)) + information @ prior, np.column_stack([information, score]))
        informed, pull = solved[:n, :n], solved[:n, -1]
        found = sizes**2 * (kernels @ pull @ pull) + (0.0 if penalty else 1e-5)
        sizes = found / (sizes * np.tensordot(kernels, informed) + max(penalty, 0.1)) + 1e-9
    return sizes
