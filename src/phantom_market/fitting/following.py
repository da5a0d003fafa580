"""How far a competitor follows the shop's prices."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.sales.table import Sales

_COMPETITOR_LAGS, _OWN_LAGS = 2, 3
# The response counts as it stands, on average, between these many weeks after a move.
_FROM_WEEK, _TO_WEEK = 3, 13
_FEWEST_ROWS = 20


class Following(NamedTuple):
    """The share of a lasting move that the competitor follows, and its standard error."""

    share: float
    error: float


USUAL_FOLLOWING = Following(0.4, 0.35)


def following(sales: Sales) -> Following:
    """From one regression for the whole shop, of the competitor's log price on its own lags and on the shop's.

    The shop's price in the same period may itself be a reaction, so it counts only where our own list set it.
    """
    if not sales.has_competitor or not sales.calendar:
        return USUAL_FOLLOWING
    theirs = np.log(sales.column("competitor_price", np.nan))
    ours = np.log(np.where(sales.is_price_known, sales.rows["price"].to_numpy(), np.nan))
    series, period = sales.series, sales.rows["period"].to_numpy()

    def lagged(values: NDArray, lag: int) -> NDArray:
        return np.where(
            (np.roll(series, lag) == series) & (np.roll(period, lag) == period - lag), np.roll(values, lag), np.nan
        )

    columns = np.stack(
        [
            *(lagged(theirs, lag + 1) for lag in range(_COMPETITOR_LAGS)),
            *(lagged(ours, lag + 1) for lag in range(_OWN_LAGS)),
            (ours - lagged(ours, 1)) * sales.column("is_listed", False),
            theirs,
        ]
    )
    is_whole = ~np.isnan(columns).any(axis=0)
    _, series, counts = np.unique(series[is_whole], return_inverse=True, return_counts=True)
    if (free := is_whole.sum() - len(counts) - len(columns)) < _FEWEST_ROWS:
        return USUAL_FOLLOWING
    centred = np.stack([values - (np.bincount(series, values) / counts)[series] for values in columns[:, is_whole]])
    gram = centred @ centred.T
    noise = (gram[-1, -1] - gram[-1, :-1] @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]) / free + 1e-6
    covariance = np.linalg.inv(gram[:-1, :-1] / noise + np.eye(len(gram) - 1))
    draws = np.random.default_rng(0).multivariate_normal(covariance @ gram[:-1, -1] / noise, covariance, 400).T
    low, middle, high = np.quantile(_response(draws, sales.calendar.days), [0.16, 0.5, 0.84])
    # The floor allows for conduct that so few lags cannot describe.
    weights = 1 / np.array([((high - low) / 2) ** 2 + 0.05**2, USUAL_FOLLOWING.error**2])
    share = weights @ [middle, USUAL_FOLLOWING.share] / weights.sum()
    return Following(float(np.clip(share, 0, 1)), float(weights.sum() ** -0.5))


def _response(coefficients: NDArray, days: float) -> NDArray:
    """(draws,): the competitor's move, after the shop's log price has risen by 1 for good."""
    on_theirs, on_ours, at_once = np.split(coefficients, [_COMPETITOR_LAGS, -1])
    first, last = (max(1, round(7 * weeks / days)) for weeks in (_FROM_WEEK, _TO_WEEK))
    path = [0 * at_once[0]] * _COMPETITOR_LAGS + [at_once[0]]
    for step in range(1, last + 1):
        carried = sum(weight * path[-1 - lag] for lag, weight in enumerate(on_theirs))
        path.append((carried + on_ours[:step].sum(axis=0)).clip(-5, 5))
    return np.mean(path[first + _COMPETITOR_LAGS :], axis=0)
