"""The correction for buyers who switch between treated and control products.

Where the lists make a shelf more attractive by a factor A, each of its products sells A ** -substitution times what it
would have, and so the whole shelf A ** (1 - substitution) times. The comparison of the groups measures A, but cannot
see the factor that both share. The step in the whole shop's volume, when the lists began, shows that one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from phantom_market.experiment.baselines import TINY, Baseline, Past, Window
from phantom_market.experiment.outcomes import VOLUME
from phantom_market.market.parts.substitution import MOST_SUBSTITUTION

_GRID = np.linspace(0, MOST_SUBSTITUTION, 91)
# The shop's level is a random walk plus noise. These are the ratios of their variances that are averaged over.
_WALKS = np.geomspace(1e-3, 30, 12)
_PERIODS_BEFORE, _PERIODS_AFTER = 78, 52


class Spillover(NamedTuple):
    """Each (H,), for the trial so far. appeal: log A. substitution: its mean. low, high: what the sales allow."""

    appeal: NDArray
    substitution: NDArray
    low: NDArray
    high: NDArray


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

    found = np.zeros((3, n_periods))
    for seen in range(1, min(n_periods, _PERIODS_AFTER) + 1):
        step = by_lists[:seen] + appeal[seen - 1] - np.average(by_lists[:seen], weights=expected[:seen] + TINY)
        periods = slice(max(0, n_past - _PERIODS_BEFORE), n_past + seen)
        regressors = np.column_stack([np.pad(step, (n_past, 0))[periods], by_shop[periods]])
        found[:, seen - 1 :] = _substitution(volume[periods], regressors, own.periods[periods])[:, None]
    return Spillover(appeal, *found)


def _substitution(volume: NDArray, regressors: NDArray, periods: NDArray) -> NDArray:
    """(3,): its mean and its bounds, where 1 - substitution is the coefficient of the first of two `regressors`.

    The second is the appeal of the shop's own prices. Those came with advertising or followed demand, so they get a
    coefficient of their own and tell nothing of the substitution.
    """
    since = (periods - periods[0]).astype(float)
    walk, basis = np.linalg.eigh(np.minimum.outer(since, since))
    columns = basis.T @ np.column_stack([np.ones(len(volume)), regressors[:, 1], regressors[:, 0], volume])
    variances = 1 + _WALKS[:, None] * walk.clip(0)
    moments = np.einsum("ti,wt,tj->wij", columns, 1 / variances, columns) + 1e-10 * np.eye(4)
    # Generalised least squares: the level and the second coefficient are integrated out, and then the noise's scale.
    rest = moments[:, 2:, 2:] - moments[:, 2:, :2] @ np.linalg.solve(moments[:, :2, :2], moments[:, :2, 2:])
    slope = 1 - _GRID[:, None]
    squares = np.maximum(rest[:, 1, 1] - 2 * slope * rest[:, 0, 1] + slope**2 * rest[:, 0, 0], 1e-12)
    volumes = np.log(variances).sum(axis=1) + np.linalg.slogdet(moments[:, :2, :2])[1]
    log_likelihood = special.logsumexp(-0.5 * (volumes + (len(volume) - 2) * np.log(squares)), axis=1)
    likelihood = np.exp(log_likelihood - log_likelihood.max())
    allowed = _GRID[likelihood > np.exp(-2)]  # Within two standard errors.
    # Half of the prior is on none at all.
    mean = likelihood @ _GRID / (likelihood.sum() + likelihood[0] * len(_GRID))
    return np.array([mean.clip(allowed[0], allowed[-1]), allowed[0], allowed[-1]])
