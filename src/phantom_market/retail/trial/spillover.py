"""Corrects the gain for buyers who switch between treated and control products.

Where the lists make a shelf more attractive by a factor A, each of its products sells A ** -substitution times what it
would have, and so the whole shelf A ** (1 - substitution) times. The comparison of the groups measures A, but cannot
see the factor that both share. The step in the whole shop's volume, when the lists began, shows that one.

That step is not randomised, and a season can mimic it. So no substitution at all is never ruled out.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.common.demand import MOST_SUBSTITUTION
from phantom_market.retail.trial.baselines import TINY, Baseline, Past, Window
from phantom_market.retail.trial.outcomes import VOLUME

# The values at both ends are impossible. If one of them fits so much better than any other, the model does not hold.
_GRID, _IMPLAUSIBLE = np.r_[-0.3, np.linspace(0, MOST_SUBSTITUTION, 91), 1.1], 0.2
# The shop's level is a random walk plus noise. These are the ratios of their variances that are averaged over.
_WALKS = np.geomspace(1e-3, 30, 12)
_PERIODS_BEFORE, _PERIODS_AFTER = 78, 52


class Spillover(NamedTuple):
    """Each (H,), for the trial so far. appeal: log A. substitution: its mean. most: what the sales allow."""

    appeal: NDArray
    substitution: NDArray
    most: NDArray


def spillover_of(past: Past, baseline: Baseline, trial: Window, is_control: NDArray) -> Spillover:
    own, n_past, n_periods = past.outcomes, past.outcomes.n_past, trial.load.shape[1]
    actual, expected = trial.actual[VOLUME].sum(axis=0), trial.expected[VOLUME].sum(axis=0)
    appeal = np.log((actual.cumsum() + TINY) / (expected.cumsum() + TINY)).clip(-3, 3)

    # The elasticities say when the appeal changed. How far it changed is taken from the comparison.
    due = own.is_present * (baseline.units * own.shelf_price)[:, None] * past.response(past.log_price)
    usual = baseline.usual[VOLUME] @ own.is_present + TINY
    volume, by_prices = (np.log((total.sum(axis=0) + TINY) / usual) for total in (own.values[VOLUME], due))
    by_unit, fair = own.by_unit(due[:, n_past:]) + TINY, trial.baseline[VOLUME] + TINY
    by_lists = np.log(by_unit.sum(axis=0) / fair.sum(axis=0) * fair[is_control].sum(0) / by_unit[is_control].sum(0))
    by_shop = by_prices - np.pad(by_lists, (n_past, 0))
    a_year_ago = own.periods - round(365.25 / 7 * own.periods_per_week)
    last_year = np.interp(a_year_ago, own.periods[:n_past], (volume - by_prices)[:n_past])

    found = np.zeros((2, n_periods))
    for seen in range(1, min(n_periods, _PERIODS_AFTER) + 1):
        step = by_lists[:seen] + appeal[seen - 1] - np.average(by_lists[:seen], weights=expected[:seen] + TINY)
        periods = slice(max(0, n_past - _PERIODS_BEFORE), n_past + seen)
        regressors = np.column_stack([last_year - last_year[0], by_shop, np.pad(step, (n_past, n_periods - seen))])[
            periods
        ]
        found[:, seen - 1 :] = _substitution(volume[periods], regressors, own.periods[periods])[:, None]
    return Spillover(appeal, *found)


def _substitution(volume: NDArray, regressors: NDArray, periods: NDArray) -> NDArray:
    """(2,): its mean and its upper bound, where 1 - substitution is the coefficient of the last of three `regressors`.

    The first is last year's volume. The second is the appeal of the shop's own prices, which came with advertising or
    followed demand, and so get a coefficient of their own.
    """
    since = (periods - periods[0]).astype(float)
    walk, basis = np.linalg.eigh(np.minimum.outer(since, since))
    columns = basis.T @ np.column_stack([np.ones(len(volume)), regressors, volume])
    variances = 1 + _WALKS[:, None] * walk.clip(0)
    moments = np.einsum("ti,wt,tj->wij", columns, 1 / variances, columns) + 1e-10 * np.eye(5)
    # Generalised least squares: the level and two coefficients are integrated out, and then the noise's scale.
    rest = moments[:, 3:, 3:] - moments[:, 3:, :3] @ np.linalg.solve(moments[:, :3, :3], moments[:, :3, 3:])
    slope = 1 - _GRID[:, None]
    squares = np.maximum(rest[:, 1, 1] - 2 * slope * rest[:, 0, 1] + slope**2 * rest[:, 0, 0], 1e-12)
    volumes = np.log(variances).sum(axis=1) + np.linalg.slogdet(moments[:, :3, :3])[1]
    log_likelihood = special.logsumexp(-0.5 * (volumes + (len(volume) - 3) * np.log(squares)), axis=1)
    likelihood = np.exp(log_likelihood - log_likelihood.max())[1:-1]
    if likelihood.max() < _IMPLAUSIBLE:  # Something else moved the volume, so it tells nothing.
        likelihood = np.ones(len(likelihood))
    likelihood, grid = likelihood / likelihood.max(), _GRID[1:-1]
    most = grid[likelihood > np.exp(-2)][-1]  # Within two standard errors.
    # Half of the prior is on none at all.
    return np.array([min(likelihood @ grid / (likelihood.sum() + likelihood[0] * len(grid)), most), most])
