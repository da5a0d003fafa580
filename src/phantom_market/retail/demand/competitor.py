"""Fills in a competitor's missing prices, and estimates how far the competitor follows the shop's moves.

The estimate comes from an autoregressive distributed lag model of the log prices, shrunk towards a prior.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phantom_market.retail.sales.table import Sales

_COMPETITOR_LAGS, _OWN_LAGS = 2, 3
# The competitor's response is averaged over this range of weeks after the shop's move.
_FROM_WEEK, _TO_WEEK = 3, 13
_FEWEST_ROWS = 20
# The prior standard deviation of the share that is followed within the same period.
_AT_ONCE = 0.1


class Following(NamedTuple):
    """The share of a lasting move that the competitor follows, and its standard error."""

    share: float
    error: float


USUAL_FOLLOWING = Following(0.4, 0.35)


def log_prices(sales: Sales) -> NDArray:
    """(n,): the competitor's, and 0 for a series that has none.

    A blank is predicted from the readings around it and from the shop's own prices. Were the last reading simply kept,
    a shop that follows its competitor would seem to have raised its price without losing a buyer.
    """
    theirs, series, every = np.log(sales.column("competitor_price", np.nan)), sales.series, np.arange(sales.rows.height)
    is_read = np.isfinite(theirs)
    if is_read.all():
        return theirs
    reads = np.bincount(series, is_read)[series]
    ours = np.log(sales.rows["price"].to_numpy())
    centre, own_centre = (np.bincount(series, np.where(is_read, x, 0))[series] / reads.clip(1) for x in (theirs, ours))
    before = np.roll(np.maximum.accumulate(np.where(is_read, every, 0)), 1)
    after = np.roll(np.minimum.accumulate(np.where(is_read, every, every[-1])[::-1])[::-1], -1)
    is_before, is_after = (
        (series[at] == series) & is_read[at] & (side * (at - every) > 0) for at, side in ((before, -1), (after, 1))
    )
    before, after = np.where(is_before, before, after), np.where(is_after, after, before)
    can_tell, is_listed = is_before | is_after, sales.column("is_listed", False)
    own = np.stack([ours[at] - own_centre for at in (before, every, after)])
    columns = np.where(
        can_tell, np.vstack([theirs[before] - centre, theirs[after] - centre, own * ~is_listed, own * is_listed]), 0
    )
    known, usual = columns[:, is_read & can_tell], np.array([0.5, 0.5, *[0] * 6])
    # With few readings, the prediction leans to the mean of the two beside it.
    weights = np.linalg.solve(
        known @ known.T + 0.005 * np.eye(8), known @ (theirs - centre)[is_read & can_tell] + 0.005 * usual
    )
    return np.where(is_read, theirs, centre + weights @ columns)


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
    columns, (_, series, counts) = (
        columns[:, is_whole],
        np.unique(series[is_whole], return_inverse=True, return_counts=True),
    )
    if len(series) - 2 * len(counts) < _FEWEST_ROWS:
        return USUAL_FOLLOWING
    mean, covariance = _regression(columns, series)
    # Taking out each series' mean biases an autoregression. Halving the series doubles that bias, which measures it.
    is_later = np.arange(len(series)) >= (counts.cumsum() - counts / 2)[series]
    mean = 2 * mean - _regression(columns, 2 * series + is_later)[0]
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 400).T
    low, middle, high = np.quantile(_response(draws, sales.calendar.days), [0.16, 0.5, 0.84])
    # The floor allows for conduct that so few lags cannot describe.
    weights = 1 / np.array([((high - low) / 2) ** 2 + 0.05**2, USUAL_FOLLOWING.error**2])
    share = weights @ [middle, USUAL_FOLLOWING.share] / weights.sum()
    return Following(float(np.clip(share, 0, 1)), float(weights.sum() ** -0.5))


def _regression(columns: NDArray, group: NDArray) -> tuple[NDArray, NDArray]:
    """The posterior mean and covariance for the last of the `columns` on the others, with an intercept by `group`."""
    counts = np.bincount(group)
    centred = np.stack([values - (np.bincount(group, values) / counts.clip(1))[group] for values in columns])
    gram, free = centred @ centred.T, len(group) - np.count_nonzero(counts) - len(columns)
    noise = (gram[-1, -1] - gram[-1, :-1] @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]) / free + 1e-6
    covariance = np.linalg.inv(gram[:-1, :-1] / noise + np.diag(np.array([*[1.0] * (len(gram) - 2), _AT_ONCE]) ** -2))
    return covariance @ gram[:-1, -1] / noise, (covariance + covariance.T) / 2


def _response(coefficients: NDArray, days: float) -> NDArray:
    """(draws,): the competitor's move, after the shop's log price has risen by 1 for good."""
    on_theirs, on_ours, at_once = np.split(coefficients, [_COMPETITOR_LAGS, -1])
    first, last = (max(1, round(7 * weeks / days)) for weeks in (_FROM_WEEK, _TO_WEEK))
    path = [0 * at_once[0]] * _COMPETITOR_LAGS + [at_once[0]]
    for step in range(1, last + 1):
        carried = sum(weight * path[-1 - lag] for lag, weight in enumerate(on_theirs))
        path.append((carried + on_ours[:step].sum(axis=0)).clip(-5, 5))
    return np.mean(path[first + _COMPETITOR_LAGS :], axis=0)
